"""Clustering, sampling and stitching, on maps that a perfect network would give."""

import json
from functools import partial

import cv2
import numpy as np
import pytest
import safetensors.torch
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy.ndimage import maximum_filter

import masklet
from masklet.trackers.hevis import Config, HevisTracker, sampling
from masklet.trackers.hevis.clustering import MAX_OBJECTS, ClipMaps, cluster
from masklet.trackers.hevis.network import Network
from masklet.video import open_video, split_windows
from tests import scenes, toys
from tests.toy_models import ARCHITECTURE

COLOURS = ("red", "green", "blue")


def maps_of(ids, coverage=None, spread=0.0):
    """Each object's embedding is its id, and its class that id's parity."""
    noise = np.random.default_rng(0).uniform(-1, 1, ids.shape)
    embedding = np.stack([ids + spread * noise, 0 * ids]).astype(np.float32)
    spike = np.exp(-50 * (spread * noise) ** 2) * 0.9 * (ids > 0)
    foreground = 8 * ((ids > 0 if coverage is None else coverage) - 0.5)
    classes = 5 * np.stack([ids % 2, 1 - ids % 2])
    return ClipMaps(
        *(np.float32(x) for x in (embedding, 0 * embedding + 100, spike[None], foreground[None], classes))
    )


def two_objects():
    ids = np.zeros((2, 12, 20), int)
    ids[:, 2:8, 2:9], ids[:, 4:10, 9:15] = 1, 2
    return ids


def test_objects_that_touch_are_told_apart_and_stragglers_join_the_nearer():
    ids = two_objects()
    clusters = cluster(maps_of(ids, spread=0.2))
    assert clusters.count == 2
    pairs = set(zip(ids.ravel().tolist(), clusters.labels.ravel().tolist(), strict=True))
    assert pairs in ({(0, -1), (1, 0), (2, 1)}, {(0, -1), (1, 1), (2, 0)})


def test_masks_come_out_at_the_frames_size_with_their_class():
    ids = two_objects()
    clusters = cluster(maps_of(ids))
    masks = [clusters.mask(1, found, (120, 200)) for found in (0, 1)]
    assert [*masks[0].box, *masks[1].box] == pytest.approx([20, 20, 90, 80, 90, 40, 150, 100], abs=2)
    assert not masks[0].intersection(masks[1])
    assert min(mask.area for mask in masks) > 0.97 * 3600
    assert [clusters.scores(1, found)[1].argmax() for found in (0, 1)] == [0, 1]


def test_a_speck_on_an_objects_rim_is_part_of_it_but_one_far_off_is_not():
    for distance, count in ((0.2, 2), (0.4, 3)):
        maps = maps_of(two_objects())
        maps.embedding[0, :, 2:4, 2:4] -= distance
        maps.spike[0, :, 2:4, 2:4] = 0.6
        assert cluster(maps).count == count


def test_clustering_stops_at_a_low_spike_and_at_the_limit():
    maps = maps_of(ids := two_objects())
    maps.spike[0][ids == 2] = 0.45
    assert cluster(maps).count == 1
    assert (cluster(maps).labels[ids == 2] == -1).all()
    assert cluster(maps_of(0 * ids)).count == 0
    assert cluster(maps_of(np.arange(600).reshape(1, 150, 4) // 4 + 1)).count == MAX_OBJECTS


@given(st.integers(1, 49), st.sampled_from([2, 4, 8, 16]), st.data())
def test_clips_cover_the_window_and_each_can_be_stitched_to_those_before(count, length, data):
    overlap = data.draw(st.integers(1, length - 1))
    frames = range(count)
    for clips, reach in ((sampling.dense(frames, length, overlap), 0), (sampling.sparse(frames, length), 1)):
        done = {0}
        for clip in clips:
            assert len(clip) == length
            assert clip == sorted(clip)
            assert any(abs(frame - other) <= reach for frame in clip for other in done)
            done |= set(clip)
        assert done == set(range(count))


def test_dense_clips_are_runs_and_sparse_ones_take_a_frame_of_each_segment():
    assert list(sampling.dense(range(9), 4, 2)) == [[0, 1, 2, 3], [2, 3, 4, 5], [4, 5, 6, 7], [5, 6, 7, 8]]
    assert list(sampling.sparse(range(8), 4)) == [[0, 2, 4, 6], [1, 3, 5, 7]]


def perfect_graphs(shape):
    def coverage(image, colour):
        pixels = np.float32(scenes.pixels_of(image, colour))
        return cv2.resize(pixels, (shape[1] // 4, shape[0] // 4), interpolation=cv2.INTER_AREA)

    def encode(images):
        return (np.array([[coverage(image, colour) for colour in COLOURS] for image in images]),)

    def decode(*frames):
        shares = np.concatenate(frames)
        return maps_of(maximum_filter(shares, (1, 1, 3, 3)).argmax(1) + 1, shares.sum(1))

    return encode, decode


def config(**changes):
    fields = {"size": 128, "overlap": 1, "sampling": "dense", "multi_scale": False, "training": {}}
    return Config(("ant", "bee"), ARCHITECTURE, **fields | changes)


def perfect_tracker(**changes):
    return HevisTracker(config(**changes), perfect_graphs, identity=f"perfect with {changes}")


@pytest.mark.parametrize(
    "changes",
    [{}, {"overlap": 2}, {"sampling": "sparse"}, {"sampling": "keyframes"}, {"multi_scale": True}],
    ids=str,
)
def test_a_tracklet_lasts_through_clips_and_windows(changes):
    frames = [
        scenes.scene(("red", 10 + 5 * i, 10), *[("green", 150 - 3 * i, 60)] * (i >= 6)) for i in range(23)
    ]
    tracker, state, tracklets, ticks = perfect_tracker(**changes), None, {}, []
    for window in split_windows(open_video(frames).frames(), max_frames=11):
        observed, state = tracker.track(window, state, lambda: ticks.append(1))
        state = json.loads(json.dumps(state))
        for id, observations in observed().items():
            tracklets.setdefault(id, []).extend(observations)
    assert len(ticks) == 23
    assert [[s.frame for s in tracklets[id]] for id in sorted(tracklets)] == [
        list(range(23)),
        list(range(6, 23)),
    ]
    for colour, id in zip(COLOURS, sorted(tracklets), strict=False):
        for observation in tracklets[id]:
            assert (
                observation.mask.to_array() ^ scenes.pixels_of(frames[observation.frame], colour)
            ).sum() < 120


def test_what_never_shows_in_two_frames_running_is_dropped():
    frames = [
        scenes.scene(*[("red", 10, 10)] * (i in (3, 7)), *[("green", 90, 60)] * (i in (3, 4)))
        for i in range(12)
    ]
    (window,) = split_windows(open_video(frames).frames())
    tracklets, _ = perfect_tracker(sampling="sparse").track(window, None, lambda: None)
    assert [[observation.frame for observation in observations] for observations in tracklets().values()] == [
        [3, 4]
    ]


@pytest.mark.parametrize("strategy", ["dense", "sparse", "keyframes"])
def test_an_object_that_comes_back_gets_its_id_back_and_a_cut_parts_strangers(strategy):
    frames = scenes.walk("red", [*range(40, -40, -5), *[-40] * 16, *range(-40, 40, 5)])
    frames += scenes.walk("green", [35] * 5, shot=3)
    tracks = toys.run(frames, tracker=perfect_tracker(sampling=strategy))
    assert [(t.label, t.first_frame, t.last_frame) for t in tracks] == [("ant", 0, 47), ("bee", 48, 52)]
    assert tracks.classes == ("ant", "bee")
    assert tracks[1].scores["ant"] > 0.8 > 0.1 > tracks[1].scores["bee"]


@pytest.mark.parametrize(("step", "expected"), [(3, 7), (0, 2)])
def test_with_keyframes_the_network_sees_every_fourth_frame_and_skips_a_still_scene(step, expected):
    tracks = toys.run(
        scenes.walk("red", 10 + step * np.arange(25)), tracker=perfect_tracker(sampling="keyframes")
    )
    origins = [origin for frame in tracks.frames() for origin in frame.origins]
    assert (len(origins), origins.count(masklet.Origin.DETECTED)) == (25, expected)


def test_classes_select_among_a_trackers_own():
    frames = [scenes.scene(("red", 20, 10), ("green", 90, 60))] * 3
    tracks = toys.run(frames, tracker=perfect_tracker(), classes=["Bee"])
    assert [(track.label, track.num_frames) for track in tracks] == [("bee", 3)]


@pytest.fixture
def model(tmp_path, monkeypatch):
    """The folder of a tiny network that takes each whole frame for a bee."""
    monkeypatch.setenv("MASKLET_BACKEND", "torch")
    network = Network(ARCHITECTURE, num_classes=2)
    weights = {name: torch.zeros_like(weight) for name, weight in network.state_dict().items()}
    weights["spike.head.bias"][:] = 3
    weights["position.head.bias"][-3:] = -10  # log-precisions so low that one Gaussian spans the clip
    weights["semantic.head.bias"][:] = torch.tensor([5, 0, 5])  # foreground, ant, bee
    config().write(tmp_path / "model")
    safetensors.torch.save_file(weights, tmp_path / "model/model.safetensors")
    return tmp_path / "model"


def test_a_result_records_its_models_settings(model, real_cli, cli, tmp_path):
    clip = scenes.save(tmp_path / "clip.mp4", [scenes.scene()] * 3)
    command = partial(real_cli, "run", clip, "-o", tmp_path, "--model", model, reid=toys.Embedder())
    status, out, _ = command("--classes", "Bee")
    assert (status, "1 bee in 3 frames" in out) == (0, True)
    assert "sampling" in command("--sampling", "sparse")[2]
    assert "preset" in cli("run", clip, "-o", tmp_path)[2]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"model": None, "sampling": "dense"}, "`sampling` needs `model`"),
        ({"preset": "fast"}, "`preset` has no use with `model`"),
        ({"sampling": "random"}, "choose from dense, sparse"),
        ({"classes": ["person"]}, "choose from ant, bee"),
        ({"model": "nowhere"}, "nowhere is not a model: no such folder"),
    ],
)
def test_a_wrong_option_is_refused(model, options, message):
    with pytest.raises(masklet.MaskletError, match=message):
        toys.run([scenes.scene()], **{"model": model} | options)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"version": 3}, "newer masklet"),
        ({"format": None}, "not of a model that masklet"),
        ({"overlap": 4}, "overlap"),
        ({"sampling": "Dense"}, "choose from dense"),
        ({"multi_scale": "false"}, "true or false"),
    ],
)
def test_a_config_that_we_cannot_follow_is_refused(model, change, message):
    path = model / "config.json"
    assert Config.read(model) == config()
    path.write_text(json.dumps(json.loads(path.read_text()) | change))
    with pytest.raises(masklet.MaskletError, match=message):
        Config.read(model)
