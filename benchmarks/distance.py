"""Measure how small a person may be in a 1080p frame and still be found, at each `--size`."""

from itertools import islice

import numpy as np

import masklet
from benchmarks import common
from masklet.structures.images import RgbImage, resize
from masklet.video import open_video

HEIGHTS = (96, 64, 48, 40, 32, 24)  # of the person, in pixels
CLIPS = ("hike", "lucia", "rollerblade")


def shrunk(image: RgbImage, scale: float) -> RgbImage:
    """Shrink an image into the middle of a grey frame."""
    small = resize(image, *(round(scale * side) for side in image.shape[:2]))
    spare = np.subtract((1080, 1920, 3), small.shape)
    return np.pad(small, np.column_stack([spare // 2, spare - spare // 2]), constant_values=128)


def main() -> None:
    parser = common.parser(__doc__)
    parser.add_argument("--sizes", nargs="+", type=int, default=[448, 640])
    options = parser.parse_args()
    pipelines = {size: masklet.Pipeline(size=size, classes=["person"]) for size in options.sizes}
    found = {size: dict.fromkeys(HEIGHTS, 0) for size in options.sizes}
    for clip in CLIPS:
        decoded_frames = list(islice(open_video(common.videos(options.data, "davis")[clip]).frames(), 20, 23))
        _, top, _, bottom = next(masklet.load(options.data / "davis/truth" / clip).frames(20)).boxes[0]
        for height in HEIGHTS:
            frames = [shrunk(frame.image, height / (bottom - top)) for frame in decoded_frames]
            for size, pipeline in pipelines.items():
                found[size][height] += len(pipeline.run(frames)) > 0
    header = f"Found, of {len(CLIPS)}", *(f"{height} px" for height in HEIGHTS)
    common.print_table(header, ((f"`--size {size}`", *row.values()) for size, row in found.items()))


if __name__ == "__main__":
    main()
