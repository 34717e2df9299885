"""AC-flows: invertible, with the right determinant, and of use to the appearance decoder."""

import math
from dataclasses import replace

import pytest
import torch

from masklet.trackers.hevis import flows
from masklet.trackers.hevis.network import Network
from tests.toy_models import ARCHITECTURE, BACKBONE, FLOWS


def shaken(module):
    """As they start, most layers are the identity, which any code would invert."""
    torch.manual_seed(0)
    with torch.no_grad():
        for parameter in module.double().parameters():
            parameter += 0.1 * torch.randn_like(parameter)
    return module


def jacobian_log_det(function, x):
    jacobian = torch.autograd.functional.jacobian(function, x, vectorize=True)
    return jacobian.reshape(x.numel(), x.numel()).slogdet().logabsdet.item()


@pytest.mark.parametrize(
    ("layer", "conditioned"),
    [
        (flows.ActNorm(4), False),
        (flows.InvertibleConv1x1(4), False),
        (flows.Injector(4, 3), True),
        (flows.Coupling(4, 3), True),
        (flows.Coupling(4, 0), False),
        (flows.Level(4, 3, steps=2), True),
    ],
    ids=lambda value: type(value).__name__,
)
def test_each_layer_inverts_and_knows_its_determinant(layer, conditioned):
    layer = shaken(layer)
    u, condition = 3 * torch.randn(1, 4, 2, 4).double() + 1, torch.randn(1, 3, 2, 4).double()
    v, log_det = layer(u, condition) if conditioned else layer(u, condition := None)
    assert torch.allclose(layer.inverse(v, condition), u)
    assert abs(log_det.item()) > 0.01
    assert log_det.item() == pytest.approx(jacobian_log_det(lambda x: layer(x, condition)[0], u))
    if conditioned:
        assert not torch.allclose(layer(u, condition + 1)[0], v)


@pytest.mark.parametrize(("channels", "levels", "conditioned"), [(3, 3, 3), (1, 4, 2), (2, 1, 0)])
def test_the_whole_flow_inverts_and_knows_its_determinant(channels, levels, conditioned):
    flow = shaken(flows.Flow(channels, replace(FLOWS, steps=2, levels=levels, conditioned=conditioned)))
    side = 2**levels
    a = torch.randn(2, channels, side, side).double()
    conditions = [
        torch.randn(2, FLOWS.pyramid, side >> level, side >> level).double() if level < conditioned else None
        for level in range(levels)
    ]
    latents, log_det = flow(a, conditions)
    assert sum(latent.numel() for latent in latents) == a.numel()
    assert torch.allclose(flow.inverse(latents, conditions), a)

    def second_frame(x):
        return torch.cat([latent[1].flatten() for latent in flow(torch.stack([a[0], x]), conditions)[0]])

    assert log_det[1].item() == pytest.approx(jacobian_log_det(second_frame, a[1]))


def test_actnorm_starts_from_its_first_input_only():
    layer, u = flows.ActNorm(2), 20 * torch.randn(4, 2, 8, 8) + 5
    v, _ = layer(u, None)
    assert (v.mean().item(), v.std().item()) == pytest.approx((0, 1), abs=0.02)
    assert layer(u + 20, None)[0].mean() > 0.5


def squares():
    ids = torch.zeros(4, 64, 96, dtype=torch.int16)
    ids[:, 8:40, 8:40], ids[:, 24:56, 40:80] = 1, 2
    return ids


def test_the_loss_is_a_likelihood_that_shrinking_cannot_improve():
    torch.manual_seed(0)
    loss, noise = flows.AppearanceFlows(3, BACKBONE, FLOWS), torch.randn(3, 4, 16, 24)
    entropy = math.log(2 * math.pi * math.e * (1 + flows._NOISE**2)) / 2
    assert loss(noise, squares()).item() == pytest.approx(entropy, abs=0.05)
    assert loss(noise / 100, squares()).item() == pytest.approx(entropy, abs=0.05)


def test_the_pull_on_an_appearance_does_not_grow_as_it_shrinks():
    """If it did, a faint A would be deaf to the other losses, and stay faint."""
    loss, pulls = shaken(flows.AppearanceFlows(3, BACKBONE, FLOWS)).float(), []
    for spread in (1, 0.01):
        torch.manual_seed(0)
        appearance = (spread * torch.randn(3, 4, 16, 24)).requires_grad_()
        loss(appearance, squares()).backward()
        pulls.append(appearance.grad.norm().item())
    assert pulls[1] == pytest.approx(pulls[0], rel=0.01)
    assert pulls[0] > 0


def test_the_masks_make_an_appearance_that_follows_them_likelier():
    torch.manual_seed(0)
    cells = torch.randint(2, (4, 16, 24))  # at random, so that no neighbour tells what the masks do
    ids, appearance = (
        cells.repeat_interleave(4, 1).repeat_interleave(4, 2),
        cells.expand(3, -1, -1, -1).float(),
    )
    final = {}
    for conditioned in (0, 2):
        loss = flows.AppearanceFlows(3, BACKBONE, replace(FLOWS, conditioned=conditioned))
        optimiser = torch.optim.Adam(loss.parameters(), 0.02)
        for _ in range(100):
            optimiser.zero_grad()
            (value := loss(appearance, ids)).backward()
            optimiser.step()
        final[conditioned] = value.item()
    assert final[2] < final[0] - 0.1


def test_the_order_of_the_objects_plays_no_part():
    loss, values = shaken(flows.AppearanceFlows(3, BACKBONE, FLOWS)).float(), []
    for ids in (squares(), (3 - squares()) % 3, squares().clamp(max=1)):
        torch.manual_seed(0)
        values.append(loss(torch.randn(3, 4, 16, 24), ids).item())
    assert values[0] == values[1] != values[2]


def test_the_loss_trains_the_appearance_decoder_without_collapsing_it():
    """With no other loss to hold it up, A is free to shrink to a constant if that would help."""
    torch.manual_seed(0)
    network, loss, ids = Network(ARCHITECTURE, 1), flows.AppearanceFlows(3, BACKBONE, FLOWS), squares()
    images = (80 * ids[..., None] + torch.randint(60, (4, 64, 96, 3))).byte()
    optimiser = torch.optim.Adam([*network.parameters(), *loss.parameters()], 0.01)
    history = []
    for _ in range(50):
        optimiser.zero_grad()
        appearance = network(images).appearance
        (value := loss(appearance, ids)).backward()
        optimiser.step()
        history.append((value.item(), appearance.std((1, 2, 3)).min().item()))
    assert all(parameter.grad.any() for parameter in network.appearance.parameters())
    assert all(parameter.grad is None for parameter in network.position.parameters())
    (first_loss, first_spread), (last_loss, last_spread) = history[0], history[-1]
    assert last_loss < first_loss - 0.6
    assert last_spread > first_spread / 2
