"""Measure each preset's accuracy, speed and peak memory, and optionally another version's beside it."""

import tempfile
from collections.abc import Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import masklet
from benchmarks import common, streets
from benchmarks.timed_runs import TimedRuns
from masklet.config import PRESETS
from masklet.video import open_video, write_video

SETS = ("davis", "crossings", "streets", "six-people")
_SHORT_SECONDS = 0.5


def accuracy(data: Path, name: str, results: Path) -> tuple[dict[str, object], dict[str, float]]:
    """Return the figures of a dataset's results, and each video's J&F or IDF1."""
    predictions = masklet.load_all(results)
    if name == "six-people":
        (tracks,) = predictions.values()
        return {"Tracks": ", ".join(f"{t.label} {t.first_frame}-{t.last_frame}" for t in tracks)}, {}
    if name == "streets":
        people = {
            video: tracks.select([track.id for track in tracks if track.label == "person"])
            for video, tracks in predictions.items()
        }
        report, held_out = (streets.score(data, people, names) for names in (people, common.HELD_OUT[name]))
        figures: dict[str, object] = {each: report.overall[each] for each in ("HOTA", "IDF1", "MOTA", "IDSW")}
        figures |= {f"{each} held out": held_out.overall[each] for each in ("HOTA", "IDF1")}
        return figures, {video: each["IDF1"] for video, each in report.by_video.items()}

    masklet.export(results, capped := results.with_suffix(".davis"), "davis", overwrite=True)
    truth = masklet.load_all(data / name / "truth")
    report = masklet.evaluate(truth, capped, metrics=["jf"])
    figures = {"J&F": report.overall["J&F"]}
    if name == "davis":
        held_out_truth = {video: truth[video] for video in common.HELD_OUT[name]}
        held_out = masklet.evaluate(held_out_truth, capped, metrics=["jf"], partial=True)
        figures["J&F held out"] = held_out.overall["J&F"]
        figures["Short tracks"] = sum(map(_count_short_tracks, predictions.values()))
    else:
        tracking = masklet.evaluate(data / name / "instances.json", results, metrics=["hota", "clear"])
        figures |= {each: tracking.overall[each] for each in ("HOTA", "IDSW")}
    return figures, {video: each["J&F"] for video, each in report.by_video.items()}


def _count_short_tracks(tracks: masklet.Tracks) -> int:
    """Count the tracks that show for under half a second, in a video that is longer."""
    frames = _SHORT_SECONDS * (tracks.video.num_frames - 1) / tracks.video.times[-1]
    return (
        sum(track.num_frames < round(frames) for track in tracks) if tracks.video.num_frames > frames else 0
    )


def measure(
    data: Path, name: str, presets: Sequence[str], against: Path | None, output: Path
) -> dict[str, dict[str, Any]]:
    """Print the tables for one dataset, and return each method's figures.

    `against` is the `src` folder of another version, whose `accurate` is left out for the time that it takes.
    """
    versions = {preset: (preset, None) for preset in presets}
    versions |= {f"{p} (other version)": (p, against) for p in presets if against and p != "accurate"}
    with ExitStack() as stack:
        methods = {
            method: stack.enter_context(TimedRuns(common.preset_settings(preset), source))
            for method, (preset, source) in versions.items()
        }
        return _measure_in_turn(data, name, methods, output)


def _measure_in_turn(
    data: Path, name: str, methods: dict[str, TimedRuns], output: Path
) -> dict[str, dict[str, Any]]:
    """The methods take turns on each video, so that a slow spell of the machine falls on them all."""
    videos, warm_shapes = common.videos(data, name), set()
    folders = {method: output / str(number) for number, method in enumerate(methods)}
    seconds = dict.fromkeys(methods, 0.0)
    for path in videos.values():
        height, width = next(open_video(path).frames()).image.shape[:2]
        if (height, width) not in warm_shapes:  # load the graphs before the clock starts
            warm_shapes.add((height, width))
            _warm_up(methods, height, width)
        for method, runs in methods.items():
            seconds[method] += runs.seconds(path, folders[method])

    frames = sum(tracks.video.num_frames for tracks in masklet.load_all(output / "0").values())
    figures, by_video = zip(*(accuracy(data, name, folder) for folder in folders.values()), strict=True)
    rows = {
        method: {"ms a frame": 1000 * seconds[method] / frames, "Peak GB": common.peak_gigabytes(runs.pid)}
        | own
        for (method, runs), own in zip(methods.items(), figures, strict=True)
    }
    header = name, "ms a frame", "Peak GB", *figures[0]
    common.print_table(header, ((method, *row.values()) for method, row in rows.items()))
    if by_video[0]:
        common.print_table(("", *methods), ((video, *(each[video] for each in by_video)) for video in videos))
    return rows


def _warm_up(methods: dict[str, TimedRuns], height: int, width: int) -> None:
    with tempfile.TemporaryDirectory() as scratch:
        frames = enumerate(common.warm_up_frames(height, width))
        write_video(clip := Path(scratch, "clip.mp4"), ((step / 4, image) for step, image in frames), 4)
        for number, runs in enumerate(methods.values()):
            runs.seconds(clip, Path(scratch, str(number)))


def main() -> None:
    parser = common.parser(__doc__)
    parser.add_argument("--presets", nargs="+", default=list(PRESETS), help="such as fast or balanced:640")
    parser.add_argument("--sets", nargs="+", choices=SETS, default=SETS)
    parser.add_argument("--against", type=Path, help="the src folder of another version, to run in turn")
    parser.add_argument("--keep", type=Path, help="a folder to leave the results in")
    options = parser.parse_args()
    print(common.processor(), end="\n\n")
    for name in options.sets:
        with tempfile.TemporaryDirectory() as scratch:
            measure(options.data, name, options.presets, options.against, Path(options.keep or scratch, name))


if __name__ == "__main__":
    main()
