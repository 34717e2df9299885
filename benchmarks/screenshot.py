"""Draw docs/viewer.png, from the public-domain and CC0 photographs that scikit-image ships."""

import argparse
import tempfile
from collections.abc import Iterator
from pathlib import Path

import cv2
import numpy as np
import skimage.data

import masklet
from masklet.structures.images import RgbImage
from masklet.video import write_video
from tests import browsing

FPS = 12
SIZE = 800, 500
SHOTS = [("astronaut", 1.0, 0), ("coffee", 1.0, 0.4), ("chelsea", 1.0, 0.5), ("astronaut", 1.5, 0.05)]
"""Each photograph, how far it is enlarged, and how far down it the view lies."""


def pans() -> Iterator[RgbImage]:
    """Yield the frames of a pan across each photograph."""
    for name, zoom, down in SHOTS:
        photo = getattr(skimage.data, name)()
        scale = 1.1 * zoom * SIZE[0] / photo.shape[1]
        spare = scale * np.array(photo.shape[1::-1]) - SIZE
        for across in np.linspace(0.1, 0.5 if zoom > 1 else 0.9, 3 * FPS):
            view = np.column_stack([scale * np.eye(2), -spare * (across, down)])
            yield cv2.warpAffine(photo, view, SIZE, flags=cv2.INTER_CUBIC).astype(np.uint8)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--image", type=Path, default=Path("docs/viewer.png"))
    parser.add_argument("--keep", type=Path, help="a folder for the clip and its result")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch, browsing.chromium() as browser:
        folder = Path(options.keep or scratch)
        write_video(clip := folder / "photographs.mp4", ((n / FPS, p) for n, p in enumerate(pans())), FPS)
        masklet.run(clip, folder, overlay=False)
        with browsing.served(folder / clip.stem) as address:
            page = browser.new_page(viewport={"width": 1280, "height": 860})
            page.goto(address)
            page.locator("#review-items li").first.click()
            page.get_by_role("button", name="Before").click()
            page.mouse.move(0, 0)
            page.wait_for_timeout(3000)
            page.screenshot(path=options.image)


if __name__ == "__main__":
    main()
