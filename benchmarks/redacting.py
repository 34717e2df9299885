"""How much of the people of `crossings` `redact` hides, and how much else."""

import tempfile
import time
from pathlib import Path
from unittest import mock

import numpy as np

import masklet
from benchmarks import common
from masklet.redaction import redactor


def redact(path: Path, output: Path) -> tuple[redactor.Redacted, list[np.ndarray]]:
    """With the maps that it paints by. In the video, dark clothes could pass for the fill."""
    maps, own = [], redactor.hidden_in
    with mock.patch.object(redactor, "hidden_in", lambda *a: (maps.append(m) or m for m in own(*a))):
        return masklet.redact(path, output, device="cpu", overwrite=True), maps


def main() -> None:
    parser = common.parser(__doc__)
    parser.add_argument("--keep", type=Path, help="a folder for the redacted videos")
    options = parser.parse_args()
    print(common.processor(), end="\n\n")
    truth, rows, counts = masklet.load_all(options.data / "crossings/instances.json"), [], []
    with tempfile.TemporaryDirectory() as scratch:
        for name, path in common.videos(options.data, "crossings").items():
            output, start = Path(options.keep or scratch, f"{name}.mp4"), time.perf_counter()
            done, maps = redact(path, output)
            seconds = (time.perf_counter() - start) / done.num_frames
            people, own = truth[name].select([t.id for t in truth[name] if t.label == "person"]), []
            for frame, hidden in zip(people.frames(), maps, strict=True):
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
