"""Each stage before and after `masklet finetune`, on footage that it did not learn from."""

import shutil
import tempfile
from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path

import masklet
from benchmarks import common, hevis
from masklet.settings import STAGES
from masklet.training import Tuned
from masklet.video import open_video

LEARNED = 60  # of the rhino's 90 frames


def davis(data: Path, folder: Path, names: Iterable[str]) -> Path:
    """Some of its sequences as a data set of their own."""
    for name in names:
        shutil.copytree(
            data / "davis/truth" / name, folder / name, dirs_exist_ok=True, copy_function=shutil.copyfile
        )
    return folder


def rhino(data: Path, folder: Path) -> list[Path]:
    """Its first frames and its later ones, with pictures."""
    truth = masklet.load(data / "davis/truth/rhino")
    truth = truth.with_video(replace(truth.video, source=data / "davis/videos/rhino.mp4"))
    parts = {
        folder / "rhino-first": range(LEARNED),
        folder / "rhino-later": range(LEARNED, truth.video.num_frames),
    }
    for path, frames in parts.items():
        if not path.exists():
            masklet.export(truth.sample(frames), path, "coco", images=True)
    return list(parts)


def tune(stage: str, data: Path, folder: Path, alone: bool = False) -> Tuned:
    """The detector learns the rhino beside COCO's pictures, or `alone`.

    The others learn from the sequences of `davis` that `crossings` takes nothing from.
    """
    if stage == "detector":
        first, later = rhino(data, folder)
        train, val = (data / f"coco/annotations/instances_{split}2017.json" for split in ("train", "val"))
        sets, more = (
            [first] if alone else [first, train],
            {"validation": [later, val], "rename": {"object": "rhino"}},
        )
    else:
        sets = [davis(data, folder / "learned", hevis.footage(data)["davis"])]
        held_out = (
            davis(data, folder / "held-out", hevis.SEEN) if stage == "segmenter" else data / "crossings"
        )
        more = {"validation": [held_out], "footage": [data / "davis/videos"]}
    return masklet.finetune(stage, sets, folder / f"{stage}{'-alone' * alone}", device="cpu", **more)


def names(data: Path, detector: Path | str) -> list[str]:
    """What `run` calls the main object of the rhino's later frames, and of sequences of other animals."""
    pipeline, videos, found = (
        masklet.Pipeline(detector=detector, device="cpu"),
        common.videos(data, "davis"),
        [],
    )
    for name in ("rhino", "elephant", "bear", "dog-agility", "flamingo", "hike", "bus"):
        images = [frame.image for frame in open_video(videos[name]).frames()]
        tracks = pipeline.run(images[LEARNED:] if name == "rhino" else images[:20])
        areas = {
            id: sum(mask.area for mask in masks.values()) for id, masks in tracks.masks_by_track().items()
        }
        found.append(f"{name}: {tracks[max(areas, key=areas.get)].label if areas else 'nothing'}")
    return found


def main() -> None:
    parser = common.parser(__doc__)
    parser.add_argument("--stages", nargs="+", choices=STAGES, default=STAGES)
    parser.add_argument("--alone", action="store_true", help="teach the detector the rhino and nothing else")
    parser.add_argument(
        "--keep", type=Path, help="a folder for the models, which are reused if they are there"
    )
    options = parser.parse_args()
    print(common.processor(), end="\n\n")
    with tempfile.TemporaryDirectory() as scratch:
        for stage in options.stages:
            tuned = tune(
                stage, options.data, Path(options.keep or scratch), options.alone and stage == "detector"
            )
            rows = ([name, tuned.before[name], after] for name, after in tuned.after.items())
            common.print_table([f"{stage}, {tuned.steps} steps", "Before", "After"], rows)
            if stage == "detector":
                before, after = (
                    names(options.data, each) for each in (masklet.Settings.detector, tuned.folder)
                )
                common.print_table(["Before", "After"], zip(before, after, strict=True))
            if stage == "reid":
                common.print_table(["crossings", "HOTA", "IDSW"], [linking(options.data, tuned.folder)])


def linking(data: Path, reid: Path) -> list[object]:
    pipeline = masklet.Pipeline(reid=reid, device="cpu")
    found = {name: pipeline.run(path) for name, path in common.videos(data, "crossings").items()}
    figures = masklet.evaluate(data / "crossings/instances.json", found, metrics=["hota", "clear"]).overall
    return ["with it", figures["HOTA"], figures["IDSW"]]


if __name__ == "__main__":
    main()
