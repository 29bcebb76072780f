import numpy as np
import pytest
import torch
from helpers import generate_scene, measure_iou

from pseudosal.models.losses import compute_cross_entropy_loss
from pseudosal.models.networks.rmmdf import RMMDF
from pseudosal.pipeline.config.params import Schedule
from pseudosal.training.augmentation import warp_images
from pseudosal.training.loop import TrainingTask, compute_rate_factor, train_network

PIXELS, MASKS = (
    np.array(part)
    for part in zip(*(generate_scene(seed, 32, 32) for seed in range(5)), strict=True)
)


def run_training(optimizer, checkpoint=None, stop_epoch=None):
    def record_or_interrupt(epoch, rows, logits):
        if epoch == stop_epoch:
            raise KeyboardInterrupt
        visited_rows.extend(rows)

    torch.manual_seed(0)
    network, visited_rows = RMMDF("test_resnet", "test_resnet", 32, 4, variant="C1"), []
    task = TrainingTask(
        np.arange(5),
        lambda rows: (PIXELS[rows], MASKS[rows, None]),
        compute_cross_entropy_loss,
        warp_images,
    )
    schedule = Schedule(epochs=3, batch=2, optimiser=optimizer)
    losses = train_network(
        network,
        task,
        schedule,
        torch.device("cpu"),
        checkpoint=checkpoint,
        after_step=record_or_interrupt,
    )
    return network.state_dict(), losses, np.bincount(visited_rows).tolist()


@pytest.mark.parametrize("optimizer", ["adam", "sgd"])
def test_resumed_training_matches_uninterrupted_training(tmp_path, optimizer):
    weights, losses, visit_counts = run_training(optimizer)
    assert visit_counts == [3] * 5
    with pytest.raises(KeyboardInterrupt):
        run_training(optimizer, tmp_path / "checkpoint", stop_epoch=2)
    resumed_weights, resumed_losses, visit_counts = run_training(optimizer, tmp_path / "checkpoint")
    assert (resumed_losses, visit_counts) == (losses, [1] * 5)
    torch.testing.assert_close(resumed_weights, weights, rtol=0, atol=0)


@pytest.mark.parametrize(
    ("decay", "factor"), [("epoch", 0.2**0.9), ("step", 0.15**0.9), ("late", 0.1)]
)
def test_rate_factor_follows_decay_schedule(decay, factor):
    assert compute_rate_factor(Schedule(epochs=10, decay=decay), 8, 0.5) == pytest.approx(factor)


def test_small_dataset_trains_for_min_steps():
    steps, network = [], RMMDF("test_resnet", "test_resnet", 32, 4, variant="C1")
    task = TrainingTask(
        np.arange(5), lambda r: (PIXELS[r], MASKS[r, None]), compute_cross_entropy_loss
    )
    schedule = Schedule(epochs=2, batch=5, least_steps=7)
    train_network(
        network, task, schedule, torch.device("cpu"), after_step=lambda *_: steps.append(1)
    )
    assert len(steps) == 8


def test_warp_transforms_images_and_labels_identically():
    masks = torch.from_numpy(np.array([generate_scene(seed, 96, 96)[1] for seed in range(8)]))
    pixels, small_masks = masks[..., None].repeat(1, 1, 1, 3) // 2, masks[:, None, ::2, ::2]
    pixels, labels = warp_images(pixels, small_masks, np.random.default_rng(0))
    assert measure_iou(pixels[:, ::2, ::2, 0].numpy() * 2, labels[:, 0].numpy()) > 0.9
    assert measure_iou(small_masks.numpy(), labels.numpy()) < 0.8
