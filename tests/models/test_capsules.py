import math

import pytest
import torch

from pseudosal.models.capsules import ConvCapsules, Stream, route_em


def route_reference(votes, activations, beta_u, beta_a):
    """Run the M, E and M steps at one position; `votes` is indexed [parent][pose][child]."""
    parents, poses, children = (range(size) for size in (len(votes), 16, len(activations)))
    assignment = [[1 / len(parents)] * len(parents) for _ in children]
    for _ in range(2):
        means, outputs, scores = [], [], [[] for _ in children]
        for j in parents:
            r = [assignment[i][j] * activations[i] for i in children]
            c = [value / (sum(r) + 1e-8) for value in r]
            mean = [sum(c[i] * votes[j][h][i] for i in children) for h in poses]
            var = [
                sum(c[i] * (votes[j][h][i] - mean[h]) ** 2 for i in children) + 1e-8 for h in poses
            ]
            cost = sum(r) * sum(beta_u[j] + 0.5 * math.log(v) for v in var)
            means.append(mean)
            outputs.append(1 / (1 + math.exp(-0.001 * (beta_a[j] - cost))))
            for i in children:
                neg_log_likelihood = sum(
                    (votes[j][h][i] - mean[h]) ** 2 / (2 * var[h]) + 0.5 * math.log(var[h])
                    for h in poses
                )
                scores[i].append(math.exp(math.log(outputs[j]) - neg_log_likelihood))
        assignment = [[score / sum(row) for score in row] for row in scores]
    return means, outputs


def test_routing_matches_reference_loop():
    torch.manual_seed(0)
    votes, activations = torch.randn(2, 3, 16, 18).double(), torch.rand(2, 18).double()
    betas = torch.randn(2, 3).double()
    routed = route_em(votes.permute(3, 1, 2, 0), activations.T, *betas)
    for position in range(2):
        expected = route_reference(
            votes[position].tolist(), activations[position].tolist(), *betas.tolist()
        )
        for actual, reference in zip(routed, expected, strict=True):
            torch.testing.assert_close(
                actual[..., position], torch.tensor(reference, dtype=torch.float64)
            )


def test_votes_equal_pose_times_transform():
    torch.manual_seed(0)
    layer, poses, activations = ConvCapsules(2, 3), torch.randn(1, 32, 3, 3), torch.rand(1, 2, 3, 3)
    matrices = poses[0].permute(1, 2, 0).reshape(18, 1, 4, 4)
    votes = (matrices @ layer.transforms).flatten(2)
    inputs = activations[0].permute(1, 2, 0).reshape(18, 1)
    _, expected = route_em(votes[..., None], inputs, layer.beta_u, layer.beta_a)
    torch.testing.assert_close(layer(poses, activations)[:, :, 1, 1], expected.T)


@pytest.mark.parametrize(("y", "x"), [(0, 0), (2, 4), (4, 1)])
def test_output_depends_only_on_local_window(y, x):
    torch.manual_seed(0)
    inputs = (
        torch.randn(2, 32, 5, 6, requires_grad=True),
        torch.rand(2, 2, 5, 6, requires_grad=True),
    )
    window = torch.zeros(2, 5, 6, dtype=torch.bool)
    window[1, max(y - 1, 0) : y + 2, max(x - 1, 0) : x + 2] = True
    for gradient in torch.autograd.grad(ConvCapsules(2, 3)(*inputs)[1, :, y, x].sum(), inputs):
        assert torch.equal(gradient.abs().sum(1) > 0, window)


def test_stream_has_published_parameter_count():
    omitted_biases = 8  # The batch normalization that follows would cancel them.
    parameters = Stream(128, 44, 8, False, "none").parameters()
    assert sum(p.numel() for p in parameters) == 36_098 - omitted_biases
    assert Stream(128, 44, 8, False, "sigmoid").judge.numel() == 247_808


@pytest.mark.skipif(not torch.cuda.is_available(), reason="routing is compiled on a GPU alone")
def test_compiled_routing_matches_eager_outputs_and_gradients():
    torch.manual_seed(0)
    layer, results = ConvCapsules(8, 8).cuda(), []
    poses = torch.randn(20, 128, 22, 22, device="cuda", requires_grad=True)
    activations = torch.rand(20, 8, 22, 22, device="cuda", requires_grad=True)
    for compiled in True, False:
        parents = layer.train(compiled)(poses, activations)
        inputs = poses, activations, *layer.parameters()
        results.append([parents, *torch.autograd.grad(parents.square().sum(), inputs)])
    for actual, eager in zip(*results, strict=True):
        assert (actual - eager).norm() < 1e-3 * eager.norm()
