"""What the memory tracker holds on to, what it lets go of, and the masks that it leaves."""

from dataclasses import asdict, replace
from unittest.mock import Mock

import cv2
import numpy as np
import pytest

import masklet
from masklet import Detections, Mask, MaskletError, Origin
from masklet.config import PRESETS, TrackingConfig
from masklet.store import Store
from masklet.structures.frames import DecodedFrame
from masklet.trackers.memory.encoding import FrameEncoder
from tests import toys
from tests.builders import block
from tests.scenes import save, scene, walk

each_preset = pytest.mark.parametrize("preset", PRESETS)


def extents(tracks):
    return [(track.first_frame, track.last_frame) for track in tracks]


def pacing(count, is_blind=lambda _: False):
    return [scene(("red", 20 + abs(step % 200 - 100), 40), blind=is_blind(step)) for step in range(count)]


@each_preset
def test_memory_holds_what_the_detector_loses_for_a_while_but_not_for_ever(preset):
    tracks = toys.run(pacing(130, lambda step: 50 < step < 85), preset=preset)
    assert [track.num_frames for track in tracks] == [130]
    assert (Origin.FILLED,) in {frame.origins for frame in tracks.frames()}
    ((_, last),) = extents(toys.run(pacing(160, lambda step: step > 50), preset=preset))
    assert 50 + 24 < last < 50 + 3 * 24


@each_preset
def test_an_object_that_the_detector_sees_once_and_then_misses_is_dropped(preset):
    assert not toys.run(pacing(60, lambda step: step != 47), preset=preset)


@each_preset
def test_an_object_that_arrives_in_the_last_half_second_is_kept(preset):
    assert extents(toys.run([scene()] * 38 + walk("red", range(50, 60)), preset=preset)) == [(38, 47)]


@each_preset
def test_a_flash_changes_no_id(preset):
    frames = pacing(40)
    frames[18:21] = [cv2.add(frame, (150,) * 4) for frame in frames[18:21]]
    assert extents(toys.run(frames, preset=preset, remember=0)) == [(0, 39)]


class Speckled(toys.VideoEmbedding):
    def _logits(self, pixels, iou, presence=10):
        rows, columns = np.nonzero(pixels)
        pixels = pixels.copy()
        pixels[int(rows.mean()), int(columns.mean())], pixels[0, 0] = False, True
        return super()._logits(pixels, iou, presence)


class Doubtful(toys.VideoEmbedding):
    def _logits(self, pixels, iou, presence=10):
        return super()._logits(pixels, 0.4, presence)


def segmenter_of(kind):
    def encode_regions(image, regions, shapes):
        return [kind(image, np.array(region, float)) for region in regions]

    return Mock(wraps=toys.Segmenter(), identity="toy", encode_regions=encode_regions)


@each_preset
@pytest.mark.parametrize("boxes", [(), ["0:120,40,150,80:ant"]])
def test_no_mask_has_specks_or_pinholes(preset, boxes):
    tracks = toys.run(pacing(20), preset=preset, boxes=boxes, segmenter=segmenter_of(Speckled))
    for frame in tracks.frames():
        pixels = frame.masks[0].to_array()
        assert [cv2.connectedComponents(each.view(np.uint8))[0] for each in (pixels, ~pixels)] == [2, 2]


def test_cleaning_keeps_a_true_hole_and_a_part_beyond_an_occluder():
    pixels = block(0, 0, 20, 30) & ~block(5, 5, 12, 12) | block(24, 0, 30, 30)
    dirty = pixels & ~block(15, 20, 16, 21) | block(35, 2, 37, 4)
    assert np.array_equal(Mask.from_array(dirty).cleaned(0.02).to_array(), pixels)


@pytest.mark.parametrize(("boxes", "detector"), [((), 0.9), (["0:120,40,150,80:ant"], 1)])
def test_a_confidence_says_how_well_the_object_was_held(boxes, detector):
    (sure,), (doubtful,) = (
        toys.run(pacing(20), boxes=boxes, segmenter=segmenter_of(kind))
        for kind in (toys.VideoEmbedding, Doubtful)
    )
    assert (sure.confidence, doubtful.confidence) == pytest.approx((0.95 * detector, 0.7 * detector))


def test_links_on_grey_footage_go_by_the_embedding_alone():
    class ByCorner(toys.Embedder):
        def __call__(self, image, mask):
            return np.eye(2, dtype=np.float32)[int(image[-1, -1, 0] > 0)]

    class Tracker:
        identity, labels = "1", ("fly",)

        def track(self, window, state, advance):
            mask = Mask.from_array(block(50, 40, 80, 80, (120, 200)))
            seen = [masklet.Observation(f.index, mask, 0.9, class_scores=np.ones(1)) for f in window.frames]
            return {0: seen[:5], 1: seen[8:]}, {}

    def count(convert):
        frames = [convert(scene(("red", 50, 40))) for _ in range(13)]
        for index, frame in enumerate(frames):
            frame[-1, -1] = index > 5
        return len(toys.run(frames, tracker=Tracker(), reid=ByCorner(), tuning={"colour_weight": 0.8}))

    assert (count(np.copy), count(lambda image: image[..., [1, 1, 1]])) == (1, 2)


def encoded(boxes, **changes):
    """Returns the regions and shapes that windows around these boxes of a 1080p frame need."""
    segmenter = Mock(wraps=toys.Segmenter())
    frame = DecodedFrame(0, 0, np.zeros((1080, 1920, 3), np.uint8))
    encoder, boxes = (
        FrameEncoder(segmenter, frame, replace(TrackingConfig(), **changes)),
        np.array(boxes, float),
    )
    encoder.share_budget(boxes)
    for window, box in zip(encoder.windows(boxes), boxes, strict=True):
        assert (window.region[:2] <= box[:2]).all()
        assert (window.region[2:] >= box[2:]).all()
    encoder.windows(boxes[:1])
    (((_, regions, shapes), _),) = segmenter.encode_regions.call_args_list
    return regions, shapes


def test_neighbours_share_a_region_and_distant_objects_do_not():
    assert len(encoded([(500, 300, 700, 800), (600, 300, 800, 800)])[0]) == 1
    assert len(encoded([(100, 300, 300, 800), (1500, 300, 1700, 800)])[0]) == 2


def test_a_tiny_object_is_enlarged_and_a_huge_one_keeps_to_the_budget():
    ((x0, _, x1, _),), ((_, width),) = encoded([(500, 500, 530, 530)])
    assert width > 2 * (x1 - x0)
    _, ((height, width),) = encoded([(100, 100, 1800, 1000)], keyframe_cells=400)  # one may have half
    assert 200 <= height * width / 16**2 < 280


class Shortsighted(toys.Detector):
    """Sees no object that is under a twentieth of the image's height."""

    def __init__(self):
        self.shapes = []

    def __call__(self, image):
        self.shapes.append(image.shape[:2])
        image = image.copy()
        image[1, 1] = 255
        found = super().__call__(image)
        return found[found.boxes[:, 3] - found.boxes[:, 1] >= len(image) / 20]


def wide(step, height):
    image = cv2.resize(scene(), (height * 5 // 3, height))
    image[20:38, 100 + 2 * step : 116 + 2 * step] = 220, 30, 30
    image[height - 110 : height - 10, 300 + step : 400 + step] = 30, 30, 220
    return image


def test_small_objects_in_a_large_frame_are_found_on_the_tiles_that_hold_them():
    detector, frames = Shortsighted(), [wide(step, 400) for step in range(25)]
    tracks = toys.run(frames, detector=detector, size=128)
    assert sorted((track.label, track.num_frames) for track in tracks) == [("car", 25), ("person", 25)]
    assert (detector.shapes.count((400, 666)), len(detector.shapes)) == (3, 3 + 9 + 2)
    assert len(toys.run(frames, detector=detector, size=128, tuning={"max_tile_zoom": 1})) == 1


def test_size_reaches_a_detector_of_the_users_own():
    frames = [wide(step, 400) for step in range(3)]
    assert [len(toys.run(frames, detector=Shortsighted(), size=size)) for size in (None, 800)] == [1, 2]


def test_an_object_on_the_seam_of_two_tiles_is_found_once_with_its_mask():
    class WithMasks(Shortsighted):
        def __call__(self, image):
            found = super().__call__(image)
            masks = [block(*box, image.shape[:2]) for box in found.boxes.astype(int).tolist()]
            return Detections(found.boxes, found.confidences, found.class_scores, masks)

    frame = cv2.resize(scene(), (666, 400))
    frame[191:209, 325:341] = 220, 30, 30
    (shown,) = toys.run([frame], detector=WithMasks(), size=800).frames()
    assert shown.boxes.tolist() == [[325, 191, 341, 209]]


def test_a_result_records_every_tuned_number_and_is_not_reused_with_another(cli, folder):
    clip = save(folder / "clip.mp4", pacing(4))
    assert cli("run", clip, "-o", "out", "--preset", "fast", "--tune", "num_memories=5")[0] == 0
    recorded = Store.open(folder / "out/clip/tracks.sqlite").meta["config"]
    assert recorded == asdict(PRESETS["fast"]) | {"num_memories": 5}
    toys.run(clip, "out", preset="fast", tracker="memory", tuning={"num_memories": 5})
    with pytest.raises(MaskletError, match=r"other settings \(tuning\)"):
        toys.run(clip, "out", preset="fast")


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        (["--tune", "num_memorys=5"], "num_memories"),
        (["--tune", "num_memories=2.5"], "a whole number from 2 to 7, not 2.5"),
        (["--tune", "match_iou=nan"], "a number from 0 to 1"),
        (["--tune", "match_iou"], "--tune must be NAME=NUMBER"),
        (["--tracker", "sort"], "unovost"),
        (["--tracker", "unovost", "--box", "0:1,1,9,9:ant"], "--tracker has no use with --box"),
    ],
)
def test_a_wrong_tracker_or_number_is_one_line(cli, folder, options, cause):
    status, _, messages = cli("run", save(folder / "clip.mp4", pacing(2)), "-o", "out", *options)
    assert (status, messages.count("\n")) == (1, 1)
    assert cause in messages


def test_a_segmenter_without_memory_is_run_on_every_frame_unless_memory_is_asked_for(caplog):
    class Plain:
        identity, encode = "plain", toys.Segmenter().encode

    tracks = toys.run(pacing(10), segmenter=Plain())
    assert {frame.origins for frame in tracks.frames()} == {(Origin.DETECTED,)}
    assert "no video memory" in caplog.text
    with pytest.raises(MaskletError, match="has its video memory"):
        toys.run(pacing(10), segmenter=Plain(), tracker="memory")
