"""How much of the people of `crossings` is hidden in the video that `redact` writes, and how much else."""

import tempfile
import time
from pathlib import Path

import numpy as np

import masklet
from benchmarks import common
from masklet.pipeline.redacting import FILL
from masklet.video import open_video

_CODEC = 12  # grey levels by which H.264 may shift the fill


def main() -> None:
    parser = common.parser(__doc__)
    parser.add_argument("--keep", type=Path, help="a folder for the redacted videos")
    options = parser.parse_args()
    print(common.processor(), end="\n\n")
    truth, rows, counts = masklet.load_all(options.data / "crossings/instances.json"), [], []
    with tempfile.TemporaryDirectory() as scratch:
        for name, path in common.videos(options.data, "crossings").items():
            output, start = Path(options.keep or scratch, f"{name}.mp4"), time.perf_counter()
            done = masklet.redact(path, output, device="cpu", overwrite=True)
            seconds = (time.perf_counter() - start) / done.num_frames
            people, own = truth[name].select([t.id for t in truth[name] if t.label == "person"]), []
            for frame, still in zip(people.frames(), open_video(output).stills(), strict=True):
                hidden = np.abs(still.picture.astype(int) - FILL).max(2) <= _CODEC
                person = np.any([mask.to_array() for mask in frame.masks] or [hidden & False], 0)
                own.append(((person & hidden).sum(), person.sum(), person.mean(), done.covered, seconds))
            rows.append([name, *figures(own)])
            counts += own
    header = "Person pixels hidden (%)", "In the worst frame", "People's share of the picture", "Share hidden"
    common.print_table(["Clip", *header, "Seconds a frame"], [*rows, ["all", *figures(counts)]])


def figures(counts: list[tuple[float, ...]]) -> list[object]:
    hidden, true, share, covered, seconds = np.array(counts).T
    shown = true > 0
    found = (
        [100 * hidden.sum() / true.sum(), 100 * (hidden[shown] / true[shown]).min()] if shown.any() else []
    )
    return [*([f"{x:.2f}" for x in found] or ["", ""]), 100 * share.mean(), covered.mean(), seconds.mean()]


if __name__ == "__main__":
    main()
