"""Score each model before and after `masklet finetune`, on held-out footage."""

import shutil
import tempfile
from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path

import masklet
from benchmarks import common, hevis
from masklet.settings import DEFAULT_DETECTOR, FINETUNABLE
from masklet.training import Tuned
from masklet.video import open_video

TRAINING_FRAMES = 60  # of the rhino's 90 frames


def davis_subset(data: Path, folder: Path, names: Iterable[str]) -> Path:
    """Copy the annotations of some sequences of `davis` into a dataset of their own."""
    for name in names:
        shutil.copytree(
            data / "davis/truth" / name, folder / name, dirs_exist_ok=True, copy_function=shutil.copyfile
        )
    return folder


def split_rhino(data: Path, folder: Path) -> list[Path]:
    """Export the first and the later frames of `rhino` as two COCO datasets, with images."""
    truth = masklet.load(data / "davis/truth/rhino")
    truth = truth.with_video(replace(truth.video, source=data / "davis/videos/rhino.mp4"))
    parts = {
        folder / "rhino-first": range(TRAINING_FRAMES),
        folder / "rhino-later": range(TRAINING_FRAMES, truth.video.num_frames),
    }
    for path, frames in parts.items():
        if not path.exists():
            masklet.export(truth.sample(frames), path, "coco", images=True)
    return list(parts)


def tune(stage: str, data: Path, folder: Path, alone: bool = False) -> Tuned:
    """Fine-tune one model.

    The detector trains on the rhino beside COCO's images, or `alone`. The others train on the sequences of
    `davis` that `crossings` takes nothing from.
    """
    output = folder / (f"{stage}-alone" if alone else stage)
    if stage == "detector":
        first, later = split_rhino(data, folder)
        train, val = (data / f"coco/annotations/instances_{split}2017.json" for split in ("train", "val"))
        datasets = [first] if alone else [first, train]
        return masklet.finetune(
            stage, datasets, output, validation=[later, val], rename={"object": "rhino"}, device="cpu"
        )
    train = davis_subset(data, folder / "learned", hevis.footage(data)["davis"])
    val = davis_subset(data, folder / "held-out", hevis.SEEN) if stage == "segmenter" else data / "crossings"
    return masklet.finetune(
        stage, [train], output, validation=[val], footage=[data / "davis/videos"], device="cpu"
    )


def main_labels(data: Path, detector: Path | str) -> list[str]:
    """Return the label of the largest track in the rhino's later frames, and in six other sequences."""
    pipeline = masklet.Pipeline(detector=detector, device="cpu")
    videos = common.videos(data, "davis")
    labels = []
    for name in ("rhino", "elephant", "bear", "dog-agility", "flamingo", "hike", "bus"):
        images = [frame.image for frame in open_video(videos[name]).frames()]
        tracks = pipeline.run(images[TRAINING_FRAMES:] if name == "rhino" else images[:20])
        areas = {
            id: sum(mask.area for mask in masks.values()) for id, masks in tracks.masks_by_track().items()
        }
        labels.append(f"{name}: {tracks[max(areas, key=areas.__getitem__)].label if areas else 'nothing'}")
    return labels


def main() -> None:
    parser = common.parser(__doc__)
    parser.add_argument("--stages", nargs="+", choices=FINETUNABLE, default=FINETUNABLE)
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
                before = main_labels(options.data, DEFAULT_DETECTOR)
                after = main_labels(options.data, tuned.folder)
                common.print_table(["Before", "After"], zip(before, after, strict=True))
            if stage == "reid":
                common.print_table(["crossings", "HOTA", "IDSW"], [linking(options.data, tuned.folder)])


def linking(data: Path, reid: Path) -> list[object]:
    """Return a row with HOTA and the id switches on `crossings`, with this re-identification model."""
    pipeline = masklet.Pipeline(reid=reid, device="cpu")
    found = {name: pipeline.run(path) for name, path in common.videos(data, "crossings").items()}
    figures = masklet.evaluate(data / "crossings/instances.json", found, metrics=["hota", "clear"]).overall
    return ["with it", figures["HOTA"], figures["IDSW"]]


if __name__ == "__main__":
    main()
