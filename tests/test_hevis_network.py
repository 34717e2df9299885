"""The network and its losses."""

import math
from dataclasses import replace

import pytest
import timm
import torch

from masklet.trackers.hevis import Architecture, Backbone, losses
from masklet.trackers.hevis.decoder import ClipConv, Decoder
from masklet.trackers.hevis.encoder import FrozenNorm, ResNet, find_resnet
from masklet.trackers.hevis.network import Maps, Network, mix, precision
from masklet.training import RECIPES
from masklet.training.hevis.task import Objective
from tests.toy_models import ARCHITECTURE, FLOWS


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


@pytest.mark.parametrize(
    ("name", "layout"),
    [
        ("resnet18", Backbone((2, 2, 2, 2), False)),
        ("resnet50", Backbone()),
        ("resnet101", Backbone((3, 4, 23, 3))),
    ],
)
def test_our_resnet_is_timms(name, layout):
    theirs, x = timm.create_model(name, zero_init_last=False), torch.randn(2, 3, 64, 64)
    with torch.no_grad():
        for _ in range(20):  # so that the running statistics mean something
            theirs(x)
        backbone, weights = find_resnet({f"model.backbone.{k}": v for k, v in theirs.state_dict().items()})
        ours = ResNet(backbone, 3, FrozenNorm)
        ours.load_state_dict(weights)
        assert backbone == layout
        assert torch.allclose(ours(x)[-1], theirs.eval().forward_features(x), atol=1e-4)


@pytest.mark.parametrize(
    ("frames", "left"), [(2, [2, 2, 2, 2]), (4, [4, 2, 2, 2]), (8, [8, 4, 2, 2]), (16, [16, 8, 4, 2])]
)
def test_a_decoder_squeezes_time_as_stem_segs_does(frames, left):
    decoder = Decoder(replace(ARCHITECTURE, frames=frames), 5)
    levels = [torch.randn(1, 8, frames, 32 >> level, 24 >> level) for level in range(4)]
    assert [branch(level).shape[2] for branch, level in zip(decoder.branches, levels, strict=True)] == left
    assert decoder(levels).shape == (5, frames, 32, 24)
    changed = [level.clone() for level in levels]
    changed[0][:, :, 0, 5, 5] += 5
    assert (decoder(changed) - decoder(levels))[:, 1, 5, 5].abs().max() > 0.01  # a frame hears of the last


def test_the_quick_way_to_convolve_a_clip_is_exact():
    conv, clip = ClipConv(3, 5), torch.randn(1, 3, 4, 6, 7)
    assert torch.allclose(conv(clip), torch.conv3d(clip, conv.weight, padding=1), atol=1e-6)


def test_the_papers_recipe_has_the_published_settings():
    paper = RECIPES["paper"]
    assert paper.architecture == Architecture(appearance=3, frames=8)
    assert (paper.flows.steps, paper.flows.levels, paper.size, paper.batch) == (32, 4, 352, 32)
    assert (round(paper.steps * paper.flows_first), paper.steps) == (2_000, 2_000 + 24_000)


def test_mixing_adds_the_coordinates_and_the_appearance():
    offsets, appearance = torch.full((5, 3, 4, 8), 0.5), torch.rand(2, 3, 4, 8)
    mixed = mix(offsets, appearance)
    assert mixed[:3, 0, 0, 0].tolist() == [-0.5, -0.5, -1.5]
    assert mixed[:3, -1, -1, -1].tolist() == [1.5, 1.5, 2.5]
    assert torch.equal(mixed[3:], appearance + 0.5)
    assert torch.equal(mix(offsets[:3], appearance[:0]), mixed[:3])


def test_membership_is_an_unnormalised_gaussian_about_the_objects_mean():
    embedding, inside = torch.tensor([[0.0, 2, 4], [1, 1, 1]]), torch.tensor([[True, True, False]])
    found = losses.gaussians(embedding, torch.tensor([[1.0, 3, 99], [5, 5, 5]]), inside)
    assert found[0].tolist() == pytest.approx([math.exp(-1), math.exp(-1), math.exp(-9)])


def test_the_lovasz_hinge_of_a_hard_mask_is_twice_what_its_iou_lacks():
    inside, said = torch.rand(2, 3, 200) < 0.3
    ious = (inside & said).sum(1) / (inside | said).sum(1)
    assert losses.lovasz_hinge(2 * said.float() - 1, inside).item() == pytest.approx(
        2 * (1 - ious.mean().item())
    )


def test_the_spike_is_drawn_to_the_membership_and_the_background_to_nothing():
    inside, membership = torch.tensor([[True, True, False]]), torch.tensor([[0.9, 0.4, 0.7]])
    logits = torch.tensor([0.9, 0.4, 1e-6]).logit().requires_grad_()
    losses.spike_loss(logits, membership, inside).backward()
    assert logits.grad.abs().max() < 1e-5


def test_smoothness_is_measured_within_each_object():
    inside = torch.tensor([[True, True, False, False], [False, False, True, True]])
    assert losses.smoothness_loss(torch.tensor([[1.0, 1, 7, 7]]), inside) == 0
    assert losses.smoothness_loss(torch.tensor([[0.0, 2, 7, 7]]), inside) == 0.5


def clip():
    ids = torch.zeros(4, 64, 96, dtype=torch.int16)
    ids[:, 8:32, 8:40], ids[:, 32:56, 48:80], ids[:, :16, 80:] = 1, 2, -1
    return torch.randint(256, (4, 64, 96, 3)).byte(), ids, torch.tensor([1, 0])


def test_nothing_is_learned_from_an_ignored_region_or_an_unknown_class():
    maps = Maps(*(torch.randn(n, 4, 16, 24, requires_grad=True) for n in (6, 3, 1, 1, 2, 3)))
    sum(losses.segmentation_losses(maps, clip()[1], torch.tensor([1, -1])).values()).backward()
    for field in maps[:5]:
        assert field.grad[:, :, 2:8, 2:10].any()
        assert not field.grad[:, :, :3, 21:].any()
    assert not maps.classes.grad[:, :, 8:].any()
    assert precision(maps)[3:].unique().item() == pytest.approx(1 / 0.09)


def test_an_empty_clip_and_a_speck_give_a_finite_loss():
    images, ids, classes = clip()
    ids[:], ids[0, 0, 0] = 0, 1
    for objects in (classes[:0], classes[:1]):
        assert sum(
            losses.segmentation_losses(Network(ARCHITECTURE, 2)(images), ids, objects).values()
        ).isfinite()


@pytest.mark.parametrize("appearance", [0, 1, 3])
def test_every_parameter_gets_a_gradient_but_at_first_only_the_flows(appearance):
    architecture = replace(ARCHITECTURE, appearance=appearance)
    recipe = replace(RECIPES["small"], flows=replace(FLOWS, levels=4, conditioned=4))
    objective = Objective(Network(architecture, 2), architecture, recipe)
    optimiser = torch.optim.SGD(objective.parameters(), 0.01)
    sum(objective(*clip(), done=0.0)[0].values()).backward()
    assert all(parameter.grad is None for parameter in objective.network.parameters()) == bool(appearance)
    optimiser.step()  # the condition has no say until the flows' last layers have left 0
    sum(objective(*clip(), done=0.5)[0].values()).backward()
    assert [name for name, p in objective.named_parameters() if p.grad is None or not p.grad.any()] == []
