"""Measure how quickly the viewer opens, scrubs, plays and saves on an hour-long result with 1,000 tracks."""

import tempfile
import time
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from itertools import islice
from pathlib import Path

import cv2
import numpy as np

import masklet
from benchmarks import common, hours
from masklet.store import Store
from masklet.store.metadata import Metadata
from masklet.store.track_table import Span
from masklet.structures.frames import DecodedFrame, Window
from masklet.structures.masks import Mask
from masklet.structures.tracklets import Observation
from masklet.structures.tracks import Origin, Track
from masklet.utils.outputs import STORE_NAME
from masklet.video import open_video, write_video
from masklet.vocabulary.classes import COCO
from tests import browsing

FPS = 25
FRAMES = 90_000
TRACKS = 1000
TRACK_FRAMES = 360  # so four objects a frame
SHOWN = "number => document.getElementById('clock').textContent.endsWith(' ' + number)"
COUNTED = """async seconds => {
    let frames = 0;
    new MutationObserver(() => frames++).observe(document.getElementById("clock"), { childList: true });
    await new Promise((done) => setTimeout(done, 1000 * seconds));
    return frames / seconds;
}"""


def synthetic_result(data: Path, folder: Path) -> Path:
    """Write a result for `six-people` in a loop, with ellipses for masks, and return its folder."""
    (source,) = common.videos(data, "six-people").values()
    images = (frame.image for frame in islice(open_video(source).frames(), hours.LOOP))
    write_video(loop := folder / "loop.mp4", ((n / FPS, image) for n, image in enumerate(images)), FPS)
    video = open_video(hours.looped(loop, folder / "hour.mp4", FRAMES))
    image = next(video.frames()).image
    shape = image.shape[0], image.shape[1]
    meta = Metadata(
        name="hour",
        fingerprint=video.fingerprint,
        height=shape[0],
        width=shape[1],
        classes=COCO,
        settings={"fps": None},
    )
    store = Store.create(folder / "hour" / STORE_NAME, meta)
    store.update(**video.location)
    all_frames = [DecodedFrame(n, n / FPS, image, number=n, pts_seconds=n / FPS) for n in range(FRAMES)]
    store.add_window(Window(all_frames, 0, None), {}, {})
    patch = cv2.ellipse(np.zeros((160, 70), np.uint8), ((35, 80), (68, 158), 0), 1, -1) > 0
    places = [Mask(patch, x, y, shape) for y in range(0, 260, 65) for x in range(0, 2 * TRACK_FRAMES - 40, 2)]
    tracks, spans, scores = [], [], dict.fromkeys(COCO, 0.001)
    for id, features in hours.synthetic_tracklets(TRACKS).items():
        frames = range(first := id * FRAMES // TRACKS, min(first + TRACK_FRAMES, FRAMES))
        masks = (places[(id % 4 * 340 + n - first) % len(places)] for n in frames)
        observations = [
            Observation(n, mask, 0.9, Origin.DETECTED) for n, mask in zip(frames, masks, strict=True)
        ]
        store.add_window(Window([], 0, None), {id: observations}, {id: features.to_bytes()})
        track = Track(id + 1, COCO[id % 3], 0.9, 0, 0, 0, {}, {})
        tracks.append(replace(track, scores=scores | {track.label: 0.9}))
        spans.append(Span(id + 1, id, frames[0], frames[-1], None))
    store.finish(tracks, spans, damage=None)
    masklet.edit(folder / "hour").write_tables()
    return folder / "hour"


def milliseconds(*steps: Callable[[], object]) -> float:
    start = time.perf_counter()
    for step in steps:
        step()
    return 1000 * (time.perf_counter() - start)


def main() -> None:
    parser = common.parser(__doc__)
    parser.add_argument("--keep", type=Path, help="a folder for the result, which is reused if it is there")
    options = parser.parse_args()
    print(common.processor(), end="\n\n")
    with tempfile.TemporaryDirectory() as scratch, browsing.chromium() as browser:
        folder = Path(options.keep or scratch)
        result = folder / "hour" if (folder / "hour").exists() else synthetic_result(options.data, folder)
        page = browser.new_page(viewport={"width": 1440, "height": 900}, bypass_csp=True)
        start = time.perf_counter()

        def reach(frame: int, act: Callable[[], object]) -> float:
            return milliseconds(act, lambda: page.wait_for_function(SHOWN, arg=frame))

        with browsing.served(result) as address:
            figures = {"The command prints its address": 1000 * (time.perf_counter() - start)}
            figures["The page shows its first frame and its lanes"] = reach(0, lambda: page.goto(address))
            page.wait_for_load_state("networkidle")
            places = np.random.default_rng(0).integers(FRAMES - 500, size=40).tolist()
            jumps = [reach(n, partial(page.locator("#scrubber").fill, str(n))) for n in places]
            figures |= {
                "A jump to any frame, median": np.median(jumps),
                "The slowest of 40 jumps": max(jumps),
            }
            steps = [reach(places[-1] + n, lambda: page.keyboard.press("ArrowRight")) for n in range(1, 41)]
            figures["A step, median"] = np.median(steps)
            page.keyboard.press("Space")
            rate = page.evaluate(COUNTED, 5)
            page.keyboard.press("ArrowDown")
            figures["A correction is saved and shown"] = milliseconds(
                lambda: page.keyboard.press("Delete"),
                lambda: page.wait_for_function("document.querySelector('#corrections button')"),
            )
            page.keyboard.press("z")
            page.wait_for_selector("#corrections button", state="detached")
            start = time.perf_counter()
        figures["Its tables are written, beside the page"] = 1000 * (time.perf_counter() - start)
    common.print_table(["", "ms"], ((name, round(value)) for name, value in figures.items()))
    print(f"It plays {rate:.1f} of the video's {FPS} frames a second.")


if __name__ == "__main__":
    main()
