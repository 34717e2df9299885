"""`distill`: the staged method labels footage, and a small HEVis learns from it."""

import logging
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, replace
from itertools import count
from pathlib import Path

from masklet.errors import MaskletError
from masklet.formats.loading import PathLike
from masklet.pipeline import Pipeline
from masklet.pipeline.running import Progress
from masklet.settings import LABEL_FRAMES, Boxed, Options, Settings, check_size
from masklet.tracks import Origin, Track, Tracks
from masklet.training.agreement import Agreement, clearest_boxes, measure
from masklet.training.corpus import Corpus
from masklet.training.datasets import DataSet
from masklet.training.jobs import Job, Paths, as_paths, check_data
from masklet.training.labelling import LEAST_FRAMES, Footage, Labeller, find_footage
from masklet.training.recipes import RECIPES
from masklet.training.running import Trained, teach
from masklet.vocabulary import VOCABULARIES, class_names, find_class

log = logging.getLogger(__name__)

_DOUBTFUL, _CONFIDENT = 0.25, 0.7  # a track's confidence
_RIVAL = 0.2  # the score for a wanted class from which a track with another label may be one
_SHAKY = 0.5  # the score under which a followed mask is doubted
_HOLD_OUT_EVERY = 5
_EMPTY_SHARE = 0.1  # of the clips, however much of the footage shows nothing
_PRESETS = ("balanced", "fast")


@dataclass(frozen=True)
class Distilled(Trained):
    """A student, and whether it is worth using."""

    labels: Path
    """The folder of the clips that it learned from, and of their model-labelled tracks."""
    held_out_frames: int
    agreement: dict[str, Agreement]
    """With the teacher on the held-out frames: of the `student`, and of the presets `balanced` and `fast`."""


def distill(
    videos: Paths,
    output: PathLike,
    *,
    minutes: float | None = None,
    steps: int | None = None,
    classes: str | Sequence[str] | None = None,
    boxes: Sequence[Boxed] = (),
    max_objects: int | None = None,
    label_frames: int = LABEL_FRAMES,
    labels: PathLike | None = None,
    preset: str | None = None,
    detector: PathLike = Settings.detector,
    segmenter: PathLike = Settings.segmenter,
    fps: float | None = None,
    size: int | None = None,
    seed: int = 0,
    device: str = "auto",
    overwrite: bool = False,
    progress: Progress | None = None,
) -> Distilled:
    """Make a quick model from videos, or from results of them. `docs/teaching.md` has the arguments.

    The same call again reuses the labels, and resumes or returns the model.
    """
    check_data(paths := as_paths(videos))
    check_size(size)
    if label_frames < LEAST_FRAMES:
        raise MaskletError(f"--label-frames must be at least {LEAST_FRAMES}, not {label_frames}")
    job, footage = Job(output, minutes, steps, seed, device, overwrite, progress), find_footage(paths, fps)
    # Beside the model and not in it, so that the clips aren't passed on with it.
    folder = Path(
        labels or f"{Path(output).resolve() if Path(output).name in ('', '..') else Path(output)}-labels"
    )
    shared: Options = {"detector": detector, "segmenter": segmenter, "max_objects": max_objects}
    if max_objects:  # the limit counts only what is wanted
        shared["classes"] = class_names(classes)
    own: Options = {"boxes": boxes} if boxes or max_objects else {"min_confidence": _DOUBTFUL}
    own |= {"preset": preset or ("balanced" if boxes else "accurate"), "fps": fps}
    labeller = Labeller(folder, label_frames, device, shared | own, job.report)

    knowing = [_classes_sought(each, labeller.teacher) for each in footage]
    known = list(dict.fromkeys(name for names in knowing for name in names))
    wanted = [find_class(name, known) for name in class_names(classes)]
    _check_sought(footage, knowing, wanted, bool(boxes))
    teacher = labeller.teacher.record if any(each.tracks is None for each in footage) else None
    marks = [each.video.fingerprint for each in footage]
    job.ask(footage=marks, teacher=teacher, wanted=wanted, label_frames=label_frames, size=size)
    with job.accelerator.main_process_first():
        stretches = labeller.label(footage)
    names = _classes_found(stretches, wanted, folder)
    _check_sought(footage, knowing, names, bool(boxes))
    lessons = [_lesson(tracks, names) for tracks in stretches]
    shown, empty = ([n for n, tracks in enumerate(lessons) if bool(tracks) == some] for some in (True, False))
    if len(shown) < 2:
        raise MaskletError("the objects show too briefly to learn from and to test on: give more footage")
    held = _held_out(shown, lessons) + empty[_HOLD_OUT_EVERY // 2 :: _HOLD_OUT_EVERY]

    recipe = RECIPES["small"]
    recipe = replace(recipe, size=size or recipe.size, jitter=0.2, recolour=0.5)

    def corpus(name: str, numbers: Collection[int]) -> Corpus:
        data = DataSet(folder, [lessons[number] for number in sorted(numbers)])
        return Corpus(data, names, recipe.size, job.workspace.frames / name, keep_empty=True)

    learned = [corpus("shown", {*shown} - {*held}), *([corpus("empty", {*empty} - {*held})] if empty else [])]
    weights = [1 - _EMPTY_SHARE, _EMPTY_SHARE][: len(learned)]
    model = teach(job, recipe, names, learned, weights, [corpus("held", {*shown} & {*held})], "agreement")

    tests = [_reference(stretches[number], names) for number in held]
    rival = _rival(footage, shared, names, device) if not boxes else None
    tests = tests if rival else list(filter(None, tests))  # with nothing to box, a preset has nothing to do
    agreement = _compare(job, model, tests, shared, rival, device) if job.is_main else {}
    frames = sum(tracks.video.num_frames for tracks in tests)
    return Distilled(**vars(model), labels=folder, held_out_frames=frames, agreement=agreement)


def _classes_sought(footage: Footage, teacher: Pipeline) -> Sequence[str]:
    if footage.tracks is None:
        return teacher.vocabulary.classes
    return footage.settings["classes"] or footage.tracks.classes


def _check_sought(
    footage: Sequence[Footage], sought: Sequence[Sequence[str]], names: Sequence[str], boxing: bool
) -> None:
    """Where nothing looked for a class, its objects would be learned as background."""
    boxed = {
        name for each, own in zip(footage, sought, strict=True) if each.settings.get("boxes") for name in own
    }
    for each, own in zip(footage, sought, strict=True):
        missed = [name for name in names or boxed if name not in own or name in boxed]
        if missed and not (boxing or each.settings.get("boxes")):
            raise MaskletError(
                f"nothing looks for the {missed[0]} in {each.video.name}, so it would be learned as "
                "background: leave that video out, or give a result of it that has the class"
            )


def _is_confident(track: Track) -> bool:
    return track.confidence >= _CONFIDENT and track.num_frames >= 3


def _classes_found(stretches: Sequence[Tracks], wanted: Sequence[str], folder: Path) -> tuple[str, ...]:
    found = dict.fromkeys(track.label for tracks in stretches for track in tracks if _is_confident(track))
    if missing := [name for name in wanted if name not in found] or ([] if found else ["objects"]):
        others = f", only {', '.join(found)}" if found else ""
        raise MaskletError(
            f"found no {' and no '.join(missing)} to learn from{others}; "
            f"see {folder}, and use --box for what the detector doesn't know"
        )
    return tuple(dict.fromkeys(wanted or found))


def _lesson(tracks: Tracks, classes: Collection[str]) -> Tracks:
    """The confident tracks of the classes. Whatever else may be of them is a region to ignore."""
    sure = {track.id for track in tracks if track.label in classes and _is_confident(track)}
    possible = {
        track.id
        for track in tracks
        if track.label in classes or sum(track.scores.get(name, 0) for name in classes) >= _RIVAL
    }
    kept = tracks.select(possible).ignoring(
        lambda row: row.track not in sure or (row.origin == Origin.FOLLOWED and row.score < _SHAKY)
    )
    lesson = kept.sample(range(tracks.video.num_frames))
    return lesson.with_video(tracks.video)


def _reference(tracks: Tracks, classes: Collection[str]) -> Tracks:
    """What the teacher would give a user."""
    return tracks.select(
        [t.id for t in tracks if t.label in classes and t.confidence >= Settings.min_confidence]
    )


def _held_out(shown: Sequence[int], lessons: Sequence[Tracks]) -> list[int]:
    """About every fifth stretch, but for any that has the last of a class."""
    held: list[int] = []
    usual = shown[min(_HOLD_OUT_EVERY // 2, len(shown) - 1) :: _HOLD_OUT_EVERY]
    for number in (*usual, *shown):
        rest = {track.label for other in shown if other not in (*held, number) for track in lessons[other]}
        if (number in usual or not held) and {track.label for track in lessons[number]} <= rest:
            held += [number] * (number not in held)
    if not held:
        raise MaskletError("each class shows too briefly to test on: give more footage, or fewer --classes")
    return held


def _rival(
    footage: Sequence[Footage], shared: Options, classes: Sequence[str], device: str
) -> Options | None:
    """The settings with which a preset names the classes as the teacher did, unless only boxes will do."""
    recorded = footage[0].settings
    settings = shared | {"classes": None}
    if recorded.get("vocabulary") in VOCABULARIES:
        settings["vocabulary"] = recorded["vocabulary"]
    if (
        shared["detector"] == Settings.detector
        and Path(own := recorded.get("detector", "").rpartition("@")[0]).name
    ):
        settings["detector"] = own if Path(own).is_dir() else Settings.detector
    if recorded.get("boxes") or not {*classes} <= {*Pipeline(device=device, **settings).vocabulary.classes}:
        return None
    return settings | {"classes": classes}


def _compare(
    job: Job, model: Trained, tests: Sequence[Tracks], shared: Options, rival: Options | None, device: str
) -> dict[str, Agreement]:
    student = Pipeline(model=model, max_objects=shared["max_objects"], device=device)

    def preset(name: str) -> Callable[[Tracks], Pipeline]:
        if rival:
            pipeline = Pipeline(device=device, **rival | {"preset": name})
            return lambda _: pipeline
        return lambda clip: Pipeline(
            preset=name, boxes=clearest_boxes(clip), segmenter=shared["segmenter"], device=device
        )

    methods = {"student": lambda _: student} | {name: preset(name) for name in _PRESETS}
    done, total = count(1), len(methods) * len(tests)
    return {
        name: measure(method, tests, model.classes, lambda: job.report("comparing", next(done), total))
        for name, method in methods.items()
    }
