"""Write a YOLO segmentation dataset: a text file for each frame, with `class x y x y …` for each object."""

import json

from masklet.errors import MaskletError
from masklet.formats import polygons
from masklet.formats.writing import Job, file_name

_VALIDATION_SHARE = 0.2


def write(job: Job) -> None:
    """Write the labels, the splits and `data.yaml`.

    Each video's last fifth is for validation, since a random split would put near duplicates on both sides.
    """
    classes = {label: index for index, label in enumerate(job.classes)}
    train: list[str] = []
    validation: list[str] = []
    for tracks in job.videos:
        video = tracks.video
        stems = [f"{file_name(video.name)}_{video.frame_stem(index)}" for index in range(video.num_frames)]
        for stem, frame in zip(stems, tracks.frames(), strict=True):
            if (path := job.path("labels", f"{stem}.txt")).exists():
                raise MaskletError(f"frames of two videos would both be called {stem}: export them apart")
            with path.open("w", encoding="ascii") as file:
                for track, mask in zip(frame.tracks, frame.masks, strict=True):
                    if not track.crowd:
                        points = polygons.join(polygons.trace(mask.decode())) / (video.width, video.height)
                        print(classes[track.label], *(f"{value:.6f}" for value in points.ravel()), file=file)
        job.write_images(video, "images", [f"{stem}.jpg" for stem in stems])
        split = len(stems) - int(_VALIDATION_SHARE * len(stems))
        train += stems[:split]
        validation += stems[split:]
    for name, stems in (("train.txt", train), ("val.txt", validation or train)):
        job.path(name).write_text("".join(f"./images/{stem}.jpg\n" for stem in stems), encoding="utf-8")
    # A JSON string is a YAML string too, so a class called "no" or "1" stays text.
    names = "".join(
        f"  {index}: {json.dumps(label, ensure_ascii=False)}\n" for label, index in classes.items()
    )
    job.path("data.yaml").write_text(f"train: train.txt\nval: val.txt\nnames:\n{names}", encoding="utf-8")
