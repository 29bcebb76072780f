from functools import partial

import numpy as np
import pytest
import torch
from helpers import generate_scene, measure_iou

from pseudosal.models.backbones import FrozenViT
from pseudosal.models.losses import compute_cross_entropy_loss, compute_f_measure_loss
from pseudosal.models.networks.bcnet import BCNet, compute_loss
from pseudosal.models.networks.rmmdf import RMMDF
from pseudosal.pipeline.config.params import Bcnet, Schedule
from pseudosal.training.loop import TrainingTask, train_network

PIXELS, MASKS = (
    np.array(part)
    for part in zip(*(generate_scene(seed, 64, 64) for seed in range(4)), strict=True)
)
F_LOSS = partial(compute_f_measure_loss, beta_squared=2)


def find_missing_gradients(network, inputs, loss):
    loss(network(inputs), torch.from_numpy(MASKS[:2, None]) / 255).backward()
    trainable = {name: p for name, p in network.named_parameters() if p.requires_grad}
    return [
        name
        for name, p in trainable.items()
        if p.grad is None or not p.grad.isfinite().all() or not p.grad.any()
    ]


def reset_norm_scales(network):
    """Set BatchNorm scales to 1: timm zeroes each block's last one, unlike pretrained weights."""
    for module in network.modules():
        if isinstance(module, torch.nn.BatchNorm2d):
            torch.nn.init.ones_(module.weight)
    return network.train()


def test_f_measure_loss_matches_reference_value():
    predicted, label = torch.tensor([[0.9, 0.6, 0.3, 0.1], [0.8, 0.7, 0.2, 0.4]]).view(
        2, 1, 1, 1, 4
    )
    assert compute_f_measure_loss(predicted.logit(), label, 2).item() == pytest.approx(
        0.18645, abs=1e-5
    )


def test_bcnet_loss_has_gradient_at_saturated_logits():
    logits, label = torch.full((1, 1, 2, 2), 50.0, requires_grad=True), torch.eye(2)[None, None]
    [gradient] = torch.autograd.grad(compute_loss(logits, label, 1, Bcnet().cross_entropy), logits)
    assert (gradient[label == 0] > 0.01).all()


def test_empty_label_gives_unit_loss_and_zero_gradient():
    logits = torch.randn(1, 1, 4, 4, requires_grad=True)
    loss = F_LOSS(logits, torch.zeros(1, 1, 4, 4))
    assert loss == 1
    assert not torch.autograd.grad(loss, logits)[0].any()


@pytest.mark.parametrize("backbone", [None, "test_resnet"])
@pytest.mark.parametrize(
    "options",
    [{"streams": n} for n in (0, 1, 3, 4, 8)]
    + [
        {"streams": 4, **s}
        for s in ({"two_types": True}, {"confidence": "none"}, {"confidence": "linear"})
    ],
    ids=str,
)
def test_bcnet_parameters_all_receive_gradients(backbone, options):
    torch.manual_seed(0)
    network = reset_norm_scales(BCNet(backbone, 64 if backbone else 6, 10, **options))
    inputs = torch.from_numpy(PIXELS[:2]) if backbone else torch.randn(2, 6, 6, 10)
    missing = find_missing_gradients(network, inputs, F_LOSS)
    assert [name for name in missing if not name.startswith("decoder.")] == []  # A separate step.


@pytest.mark.parametrize(
    "options",
    [{"variant": f"C{n}"} for n in range(1, 6)]
    + [{"stages": 1}, {"stages": 2}, {"light_vgg": True}, {"light_resnet": True, "halve": True}],
    ids=str,
)
def test_rmmdf_parameters_all_receive_gradients(options):
    torch.manual_seed(0)
    network = reset_norm_scales(RMMDF("test_resnet", "vgg11", 64, 8, **options))
    assert (
        find_missing_gradients(network, torch.from_numpy(PIXELS[:2]), compute_cross_entropy_loss)
        == []
    )


def test_light_rmmdf_trains_last_two_levels_and_halves_output():
    network = RMMDF("test_resnet", "vgg11", 64, 8, light_resnet=True, halve=True)
    trainable_layers = {
        name[:6] for name, p in network.resnet.model.named_parameters() if p.requires_grad
    }
    assert trainable_layers == {"layer3", "layer4"}
    assert network(torch.from_numpy(PIXELS)).shape == (4, 3, 32, 32)


@pytest.mark.parametrize("levels", [3, 4])
def test_dilated_resnet_keeps_stride_8(levels):
    trunk = BCNet("test_resnet", 64, levels=levels).trunk
    assert [*trunk.model][-1] == f"layer{levels}"
    assert trunk(torch.from_numpy(PIXELS)).shape[-2:] == (8, 8)


def test_backbone_uses_scaled_learning_rate():
    network = reset_norm_scales(BCNet("test_resnet", 64, levels=3))
    tracked_weights = network.trunk.model.layer3[0].conv1.weight, network.trunk.closing[0][0].weight
    before = [weight.detach().clone() for weight in tracked_weights]
    task = TrainingTask(np.arange(4), lambda rows: (PIXELS[rows], MASKS[rows, None]), F_LOSS)
    train_network(network, task, Schedule(epochs=1, backbone_rate=0.25), torch.device("cpu"))
    # The size of Adam's first step equals the learning rate.
    steps = [
        (weight - old).abs().max().item()
        for weight, old in zip(tracked_weights, before, strict=True)
    ]
    assert steps == pytest.approx([0.0005, 0.002], rel=0.01)


@pytest.mark.parametrize(
    ("build_network", "loss", "rate"),
    [
        (partial(BCNet, "test_resnet", 64, streams=4), F_LOSS, 2e-4),
        (
            partial(RMMDF, "test_resnet", "vgg11", 32, 8, light_vgg=True),
            compute_cross_entropy_loss,
            1e-2,
        ),
    ],
    ids=["bcnet", "rmmdf"],
)
def test_network_overfits_small_dataset(build_network, loss, rate):
    torch.manual_seed(0)
    network = build_network()
    task = TrainingTask(np.arange(4), lambda rows: (PIXELS[rows], MASKS[rows, None]), loss)
    losses = train_network(
        network, task, Schedule(epochs=40, learning_rate=rate), torch.device("cpu")
    )
    assert losses[-1] < losses[0] / 4
    logits = torch.nn.functional.interpolate(network(torch.from_numpy(PIXELS)), 64, mode="bilinear")
    assert measure_iou(logits[:, 0].sigmoid().detach().numpy() * 255, MASKS) > 0.8


def test_bfloat16_outputs_match_float32():
    torch.manual_seed(0)
    pixels, features = torch.from_numpy(PIXELS[:2]), torch.randn(2, 6, 6, 10)
    for network, inputs in (
        (BCNet(None, 6, 10, streams=4), features),
        (RMMDF("test_resnet", "test_resnet", 32, 4, variant="C1"), pixels),
    ):
        with torch.autocast("cpu", torch.bfloat16):
            bfloat16_output = network.eval()(inputs)
        F_LOSS(bfloat16_output, torch.ones(2, 1, 4, 4)).backward()
        torch.testing.assert_close(bfloat16_output, network(inputs), atol=0.05, rtol=0.05)


def test_class_token_attention_matches_last_block():
    torch.manual_seed(0)
    network, weights = FrozenViT("test_vit", False, 64, [1]), []
    layer = network.model.blocks[-1].attn
    for parameter in network.parameters():
        parameter.normal_(0, 0.2)
    pixels = torch.from_numpy(PIXELS)
    attention = network(pixels)[1].flatten(1)
    layer.fused_attn = False
    layer.attn_drop.register_forward_hook(lambda _, inputs, output: weights.append(output))
    network.model.forward_features(network.preprocess_pixels(pixels))
    patch_attention = weights[0][:, :, 0, 1:]
    torch.testing.assert_close(attention, (patch_attention / patch_attention.sum(-1, True)).mean(1))
