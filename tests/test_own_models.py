"""A pipeline with the user's own models and tracker, and with settings that belong to one video."""

from dataclasses import replace

import numpy as np
import pytest

import masklet
from masklet import Detections, Mask, MaskletError, Observation
from tests import scenes, toys
from tests.builders import contents

FRAMES = scenes.walk("red", range(20, 68, 4))
BOX = [[20, 40, 50, 80]]


@pytest.fixture
def clip(folder):
    return scenes.save(folder / "clip.mp4", FRAMES)


class RedTracker:
    identity = "1"
    labels = ("ant", "bee")

    def track(self, window, state, advance):
        return {7: [self.observe(frame) for frame in window.frames]}, {}

    def observe(self, frame):
        mask = Mask.from_array(scenes.pixels_of(frame.image, "red"))
        return Observation(frame.index, mask, 0.9, class_scores=np.array([0.1, 0.8]))


@pytest.mark.parametrize("role", [*toys.models(), "tracker"])
def test_a_result_is_reused_only_for_the_same_class_and_identity(clip, role, caplog):
    kind = RedTracker if role == "tracker" else type(toys.models()[role])
    toys.run(clip, "out", overlay=False, **{role: kind()})
    caplog.set_level("INFO")
    toys.run(clip, "out", overlay=False, **{role: kind()})
    assert "finished already" in caplog.text
    retrained, subclass = kind(), type("Subclass", (kind,), {})
    retrained.identity = "new weights"
    for other in (retrained, subclass()):
        with pytest.raises(MaskletError, match=rf"other settings \({role}\); give `overwrite=True`"):
            toys.run(clip, "out", **{role: other})


@pytest.mark.parametrize("role", [*toys.models(), "tracker"])
def test_an_object_that_lacks_a_member_is_refused_by_name(role):
    with pytest.raises(MaskletError, match=rf"`{role}` takes an object .* has no identity"):
        toys.run(FRAMES, **{role: object()})


@pytest.mark.parametrize("tracker", ["memory", "unovost"])
def test_a_detectors_masks_take_the_place_of_the_segmenters(tracker):
    class TopHalves(toys.Detector):
        def __call__(self, image):
            found, mask = super().__call__(image), scenes.pixels_of(image, "red")
            mask[60:] = False
            return Detections(found.boxes, found.confidences, found.class_scores, [mask])

    every_frame = {"keyframe_gap_seconds": 0, "detection_gap_seconds": 0.01}
    tracks = toys.run(FRAMES, detector=TopHalves(), tracker=tracker, tuning=every_frame)
    assert [[mask.area for mask in frame.masks] for frame in tracks.frames()] == [[30 * 20]] * len(FRAMES)


def test_detections_may_come_in_any_order_and_reach_past_the_frame():
    found = Detections.from_class_ids([[0, 0, 0.5, 9], [-5, 40, 50, 500], *BOX], [1, 0.6, 0.9], [0, 1, 2], 3)
    normalized = found.normalized(120, 200)
    assert normalized.boxes.tolist() == [*BOX, [0, 40, 50, 120]]
    assert normalized.class_scores.argmax(1).tolist() == [2, 1]


@pytest.mark.parametrize(
    ("detections", "cause"),
    [
        (BOX, "masklet.Detections or supervision.Detections, not list"),
        (Detections(BOX, [0.9], [[0.9]]), "has 4 labels, but gave scores for 1"),
        (Detections(BOX, [90], [[0.9, 0, 0, 0]]), "confidences must be from 0 to 1"),
        (Detections(BOX, [0.9], [[0.9, 0, 0, 0]], [np.ones((28, 28), bool)]), "size of the image"),
    ],
)
def test_faulty_detections_are_refused_with_the_cause(detections, cause):
    with pytest.raises(MaskletError, match=cause):
        toys.run(FRAMES, detector=toys.FixedDetector(detections))


def test_columns_of_unequal_length_are_refused():
    with pytest.raises(MaskletError, match="shapes"):
        Detections(BOX, [0.9, 0.8], [[0.9], [0.8]])
    with pytest.raises(MaskletError, match="cannot have 0 masks"):
        Detections(BOX, [0.9], [[0.9]], [])


def test_a_detector_may_find_nothing():
    assert not toys.run(FRAMES, detector=toys.FixedDetector(Detections([], [], [])))


def test_a_tracker_gets_linking_labels_and_a_store(clip):
    toys.run(clip, "out", tracker=RedTracker())
    assert [(t.id, t.label, t.num_frames) for t in masklet.load("out/clip")] == [(1, "bee", len(FRAMES))]


def test_a_tracklet_with_no_detection_is_dropped():
    class Unsure(RedTracker):
        def observe(self, frame):
            return Observation(frame.index, super().observe(frame).mask, 0.9, masklet.Origin.PROPAGATED)

    assert not toys.run(FRAMES, tracker=Unsure(), min_confidence=0)


def test_numpys_numbers_serve_as_ids_and_the_state_is_as_a_resumed_run_sees_it():
    class Numpy(RedTracker):
        def track(self, window, state, advance):
            assert state in (None, {"3": [1, 2]})
            seen = [replace(self.observe(frame), frame=np.int32(frame.index)) for frame in window.frames]
            return {np.int64(7): seen}, {3: (1, 2)}

    assert [track.num_frames for track in toys.run(FRAMES[:1] * 60, tracker=Numpy())] == [60]


def test_a_detection_without_class_scores_or_a_state_that_cannot_be_stored_is_refused():
    class Classless(RedTracker):
        def observe(self, frame):
            return replace(super().observe(frame), class_scores=None)

    class Stateful(RedTracker):
        def track(self, window, state, advance):
            return {}, {"box": np.zeros(4)}

    for tracker, cause in ((Classless(), "class_scores"), (Stateful(), "JSON's types")):
        with pytest.raises(MaskletError, match=cause):
            toys.run(FRAMES, tracker=tracker)


def test_a_detector_of_dogs_is_never_made_to_say_cat():
    class Tabby(toys.Classifier):
        def __call__(self, image, mask):
            return np.eye(1000, dtype=np.float32)[281]

    detector = toys.FixedDetector(Detections(BOX, [0.9], [[0.9]]))
    detector.labels = {0: "dog"}
    with pytest.raises(MaskletError, match="a list of names"):
        toys.run(FRAMES, detector=detector)
    detector.labels = ["dog"]
    assert [track.label for track in toys.run(FRAMES[:1] * 3, detector=detector, classifier=Tabby())] == [
        "dog"
    ]


def test_a_tracker_that_breaks_its_contract_is_refused():
    class Stuck(RedTracker):
        def observe(self, frame):
            return Observation(0, super().observe(frame).mask, 0.9)

    with pytest.raises(MaskletError, match="tracklet 7 needs observations in rising frames"):
        toys.run(FRAMES, tracker=Stuck())


def test_one_pipeline_takes_each_videos_own_boxes_and_times(clip):
    pipeline, boxes = toys.pipeline(), [(0, BOX[0], "mouse")]
    assert contents(pipeline.run(clip, boxes=boxes)) == contents(toys.run(clip, boxes=boxes))
    assert pipeline.run(clip, start=0.1, end=0.3).video.num_frames == 5
    assert pipeline.run(FRAMES, fps=10).video.times[-1] == pytest.approx(1.1)
    assert [(t.label, t.num_frames) for t in pipeline.run(clip)] == [("person", len(FRAMES))]


def test_an_error_names_the_argument_in_python_and_the_flag_in_the_command(cli, clip):
    with pytest.raises(MaskletError, match=r"^`max_objects` must"):
        toys.run(clip, max_objects=0)
    assert cli("run", clip, "-o", "out", "--max-objects", 0)[2].startswith("masklet: --max-objects must")
