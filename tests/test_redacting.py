"""`masklet redact`: a miss is a leak."""

from pathlib import Path

import av
import numpy as np
import pytest

from masklet import Detections, MaskletError
from masklet.redaction.coverage import FrameMasks, hidden_pixels
from masklet.redaction.redactor import FILL
from masklet.structures.frames import DecodedFrame
from masklet.structures.masks import Mask
from masklet.video import open_video
from tests import scenes, toys
from tests.builders import block
from tests.footage import alike, encode, heard
from tests.scenes import scene

pytestmark = pytest.mark.usefixtures("folder")


def showing(path, colour):
    """In each frame, how many pixels have a block's colour."""
    return [int(scenes.pixels_of(frame.image, colour).sum()) for frame in open_video(path).frames()]


def test_the_class_is_filled_with_a_margin_and_the_rest_is_as_it_was(cli):
    frames = [scene(("red", 20 + 2 * step, 10), ("blue", 150, 70)) for step in range(10)]
    status, out, _ = cli("redact", encode("a.mp4", frames), "-o", "safe.mp4")
    assert (status, "in 10 of 10 frames" in out) == (0, True)
    for step, frame in enumerate(open_video("safe.mp4").frames()):
        assert np.abs(frame.image[9:51, 19 + 2 * step : 51 + 2 * step].astype(int) - FILL).max() < 16
        assert alike(frame.image[60:], frames[step][60:], 6)
    assert sorted(path.name for path in Path().iterdir()) == ["a.mp4", "safe.mp4"]


@pytest.mark.parametrize("blind", [range(8), range(20, 40), range(42, 56), range(52, 60)], ids=str)
def test_frames_that_the_detector_misses_are_bridged(blind):
    frames = [scene(("red", 10 + 2 * step, 40), blind=step in blind) for step in range(60)]
    toys.redact(encode("a.mp4", frames, np.arange(60) / 24), "safe.mp4")
    assert showing("safe.mp4", "red") == [0] * 60


def test_a_flash_that_blinds_the_detector_is_bridged():
    frames = [scene(("red", 60 + step, 40), shot=step == 5, blind=step == 5) for step in range(10)]
    toys.redact(encode("a.mp4", frames), "safe.mp4")
    assert showing("safe.mp4", "red") == [0] * 10


def test_a_small_neighbour_of_a_spared_object_is_hidden():
    spared, face = (Mask.from_array(block(*box, (400, 400))) for box in ((0, 0, 300, 400), (301, 9, 305, 14)))
    found = FrameMasks([spared, face], [spared])
    (hidden,) = hidden_pixels(
        [DecodedFrame(0, 0, np.zeros((400, 400, 3), np.uint8))], iter([found]), (400, 400)
    )
    assert (hidden[face.to_array()].all(), hidden[spared.to_array()].any()) == (True, False)


def test_a_faint_detection_in_a_single_frame_is_hidden():
    class FaintDetector(toys.Detector):
        def __call__(self, image):
            found = super().__call__(image)
            return Detections(found.boxes, found.confidences / 10, found.class_scores / 10)

    encode("a.mp4", [scene(*[("red", 80, 40)] * (step == 7)) for step in range(15)])
    assert len(toys.run("a.mp4", preset="accurate", detector=FaintDetector())) == 0
    toys.redact("a.mp4", "safe.mp4", detector=FaintDetector())
    assert (sum(showing("a.mp4", "red")) > 1000, sum(showing("safe.mp4", "red"))) == (True, 0)


def test_a_kept_track_is_spared_and_whoever_passes_it_is_not(cli):
    encode("a.mp4", [scene(("green", 20 + 4 * step, 55), ("red", 90, 40)) for step in range(35)])
    tracks = toys.run("a.mp4", "out:1", preset="accurate")
    (frame,) = tracks.frames(0, 1)
    rightmost = frame.ids[frame.boxes[:, 0].argmax()]
    assert cli("redact", "a.mp4", "-o", "safe.mp4", "--keep", f"out:1:{rightmost}")[0] == 0
    assert (min(showing("safe.mp4", "red")) > 1000, max(showing("safe.mp4", "green"))) == (True, 0)
    encode("b.mp4", [scene()] * 3)
    assert "is of other footage" in cli("redact", "b.mp4", "-o", "c.mp4", "--keep", "out:1:1")[2]


@pytest.mark.parametrize("sound", [False, True])
def test_where_and_with_what_it_was_filmed_is_dropped_and_so_are_voices(sound):
    tags = {"location": "+48.8577+002.2950/", "make": "Fairphone", "creation_time": "2021-03-04T05:06:07Z"}
    encode("a.mov", [scene(("red", 80, 40))] * 10, sound="aac", beeps=[0.5], metadata=tags)
    toys.redact("a.mov", "safe.mp4", sound=sound)
    for telltale in (b"48.8577", b"Fairphone"):
        assert [telltale in Path(name).read_bytes() for name in ("a.mov", "safe.mp4")] == [True, False]
    with av.open("safe.mp4") as file:
        assert not tags.keys() & {*file.metadata, *file.streams[0].metadata}
    assert heard("safe.mp4")[1] == pytest.approx([0.5] * sound, abs=0.03)


@pytest.mark.parametrize("stage", ["tracking", "drawing"])
def test_no_output_appears_until_every_frame_is_done_and_the_work_resumes(stage):
    def stop(*now):
        if now[:2] == (stage, 20):
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        toys.redact(encode("a.mp4", scenes.walk("red", range(30))), "safe.mp4", progress=stop)
    assert not Path("safe.mp4").exists()
    seen = []
    toys.redact("a.mp4", "safe.mp4", progress=lambda *now: seen.append(now[:2]))
    assert seen[0] == (("tracking", 17) if stage == "tracking" else ("drawing", 1))
    assert showing("safe.mp4", "red") == [0] * 30


def test_work_that_was_for_other_classes_is_not_resumed():
    def stop(stage, *_):
        if stage == "drawing":
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        toys.redact(encode("a.mp4", scenes.walk("red", range(5))), "safe.mp4", classes="dog", progress=stop)
    toys.redact("a.mp4", "safe.mp4")
    assert showing("safe.mp4", "red") == [0] * 5


def test_a_damaged_file_or_a_detector_at_its_limit_gives_no_output():
    data = scenes.save(Path("a.mp4"), [scene(("red", i, 40), shot=i) for i in range(30)]).read_bytes()
    Path("cut.mp4").write_bytes(data[: 2 * len(data) // 3])
    with pytest.raises(MaskletError, match=r"damaged.*nothing was written"):
        toys.redact("cut.mp4", "safe.mp4")
    full = Detections([(0, 40, 30, 80)], [0.9], [(0.9, 0, 0, 0)], capacity=1)
    with pytest.raises(MaskletError, match="may miss some"):
        toys.redact("a.mp4", "safe.mp4", detector=toys.FixedDetector(full))
    assert not Path("safe.mp4").exists()
