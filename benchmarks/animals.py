"""Measure how many true points of `animals` lie on the right track: by motion, and from first boxes."""

import csv
import time
from collections import defaultdict
from pathlib import Path
from typing import Any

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
    videos, rows = common.videos(options.data, "animals") | {"mouse": options.data / "footage/mouse.mp4"}, []
    for name, path in videos.items():
        points = read_points(options.data / "animals/truth" / f"{name}.csv") if name in _FIRST_BOXES else None
        methods: dict[str, dict[str, Any]] = {
            "motion with max_objects": {"detector": "motion", "max_objects": len(points[0]) if points else 1},
            "motion": {"detector": "motion"},
        }
        if points:
            first = [2 * point for _, point in sorted(points[0].items())]
            methods["boxes"] = {
                "boxes": [(0, box, "animal") for box in np.add(first, _FIRST_BOXES[name]).tolist()]
            }
        for method, settings in methods.items():
            pipeline = masklet.Pipeline(preset=options.preset, device="cpu", **settings)
            pipeline.run(path, end=0.2)  # loads the networks
            start = time.perf_counter()
            tracks = pipeline.run(path, options.keep and options.keep / method, overlay=False, overwrite=True)
            rate = tracks.video.num_frames / (time.perf_counter() - start)
            right = percent_right(points, tracks) if points else "no truth"
            rows.append((name, method, len(tracks), min(track.num_frames for track in tracks), right, rate))
    common.print_table(("Clip", "Method", "Tracks", "Shortest", "Points right (%)", "Frames a second"), rows)


if __name__ == "__main__":
    main()
