"""Measure how many true points of `animals` lie on the right track, from a box around each animal."""

import csv
import time
from collections import defaultdict
from pathlib import Path

import numpy as np
from scipy.optimize import linear_sum_assignment

import masklet
from benchmarks import common

_TOLERANCE_PIXELS = 10

# The truth has no boxes. These are model-labelled: each animal's, in order of id, from its first true point.
_FIRST_BOXES = {
    "three-flies": [(-42, -29, 61, 44), (-23, -35, 29, 50), (-39, -33, 31, 50)],
    "courting-flies": [(-53, -20, 43, 21), (-48, -20, 39, 31)],
    "ten-fish": [
        *[(-28, -8, 60, 9), (-5, -51, 8, 29), (-13, -55, 24, 30), (-41, -33, 25, 18), (-22, -52, 15, 27)],
        *[(-43, -21, 24, 21), (-7, -57, 7, 31), (-52, -31, 28, 17), (-58, -9, 31, 11), (-39, -9, 26, 17)],
    ],
}

Points = dict[int, dict[int, tuple[float, float]]]
"""By frame and then by animal, its x and y."""


def read_points(path: Path) -> Points:
    points: Points = defaultdict(dict)
    with path.open(newline="") as file:
        for row in csv.DictReader(file):
            points[int(row["frame"])][int(row["id"])] = float(row["x"]), float(row["y"])
    return points


def percent_right(points: Points, tracks: masklet.Tracks) -> float:
    """Match tracks to animals one to one, and return the share of points that are on or near their mask."""
    animals = sorted({animal for own in points.values() for animal in own})
    ids = [track.id for track in tracks]
    hits = np.zeros((len(animals), len(ids)))
    for frame in tracks.frames():
        for id, mask in zip(frame.ids, frame.masks, strict=True):
            near = mask.decode().dilated(_TOLERANCE_PIXELS)
            for animal, point in points[frame.index].items():
                x, y = map(round, point)
                hits[animals.index(animal), ids.index(id)] += near.crop_to((x, y, x + 1, y + 1)).item()
    return float(
        100 * hits[linear_sum_assignment(hits, maximize=True)].sum() / sum(map(len, points.values()))
    )


def main() -> None:
    parser = common.parser(__doc__)
    parser.add_argument("--preset", default="balanced")
    parser.add_argument("--keep", type=Path, help="a folder to leave the results in")
    options = parser.parse_args()
    print(common.processor(), end="\n\n")
    pipeline, rows = common.warm_pipeline(options.preset), []
    for name, path in common.videos(options.data, "animals").items():
        points = read_points(options.data / "animals/truth" / f"{name}.csv")
        first = [2 * point for _, point in sorted(points[0].items())]
        boxes = [(0, box, "animal") for box in np.add(first, _FIRST_BOXES[name]).tolist()]
        start = time.perf_counter()
        tracks = pipeline.run(path, options.keep, boxes=boxes, overlay=False, overwrite=True)
        rate = tracks.video.num_frames / (time.perf_counter() - start)
        rows.append((name, len(tracks), percent_right(points, tracks), rate))
    common.print_table(("Clip", "Animals", "Points right (%)", "Frames a second"), rows)


if __name__ == "__main__":
    main()
