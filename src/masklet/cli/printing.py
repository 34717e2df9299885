"""Results on standard output; progress and messages on standard error. Users' text is never markup."""

import logging
import os
import re
import shlex
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING

from rich.console import Console

if TYPE_CHECKING:
    from masklet.evaluation import Report
    from masklet.structures.tracks import Tracks
    from masklet.utils.progress import Progress

_messages = Console(stderr=True, markup=False, highlight=False, emoji=False, soft_wrap=True)
_MAX_TRACKS = 40
_HEADLINES = ("AP", "AR10", "J&F", "J&F_in_view", "HOTA", "DetA", "AssA", "sMOTSA", "MOTA", "IDF1", "IDSW")


class MessageHandler(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        _messages.print(
            _plain(with_flags(record.getMessage())),
            style="yellow" if record.levelno > logging.INFO else "dim",
        )


_FLAGS = {"boxes": "--box", "tuning": "--tune"}


def with_flags(message: str) -> str:
    """Spell the Python arguments in a message, such as `max_objects` or `overwrite=True`, as flags."""

    def flag(argument: re.Match[str]) -> str:
        return _FLAGS.get(argument[1]) or "--" + argument[1].replace("_", "-")

    return re.sub(r"`([a-z_]+)(?:=True)?`", flag, message)


def complain(message: str) -> None:
    _messages.print(f"masklet: {_plain(with_flags(message))}", style="red")


@contextmanager
def progress_bar(name: str) -> Iterator["Progress"]:
    """Show a bar on a terminal, or else a line for each tenth of the work."""
    from rich import progress

    columns = (
        progress.TextColumn("{task.description}", markup=False),
        progress.BarColumn(),
        progress.MofNCompleteColumn(),
        progress.TimeRemainingColumn(),
    )
    live = _messages.is_terminal
    with progress.Progress(*columns, console=_messages, transient=True, disable=not live) as bar:
        task = bar.add_task(_plain(name), total=None, stage=None)

        def update(stage: str, done: int, total: int | None) -> None:
            if stage != bar.tasks[0].fields["stage"]:
                bar.reset(task, completed=done, stage=stage)
            total = total and max(total, done)
            bar.update(task, description=f"{_plain(name)}: {stage}", completed=done, total=total)
            if not live and stage in ("tracking", "labelling") and done % max((total or 5000) // 10, 50) == 0:
                _messages.print(f"{_plain(name)}: {done} of {total or '?'} frames")

        yield update


def print_line(text: str) -> None:
    print(_plain(text))


def print_tracks(tracks: "Tracks", place: object) -> None:
    from collections import Counter

    counts = ", ".join(f"{n} {label}" for label, n in Counter(t.label for t in tracks).most_common())
    video = tracks.video
    print_line(f"{video.name}: {counts or 'no objects'} in {video.num_frames} frames -> {place}")
    shown = sorted(
        sorted(tracks, key=lambda track: -track.saliency)[:_MAX_TRACKS], key=lambda track: track.id
    )
    rows = (
        (
            t.label,
            t.id,
            f"{t.confidence:.2f}",
            *(f"{video.times[f]:.2f}" for f in (t.first_frame, t.last_frame)),
            t.num_frames,
        )
        for t in shown
    )
    if shown:
        print_table(("label", "track", "confidence", "from (s)", "to (s)", "frames"), rows)
    if len(tracks) > len(shown):
        print(f"and {len(tracks) - len(shown)} briefer tracks, which objects.csv lists")


def print_report(report: "Report") -> None:
    names = [name for name in _HEADLINES if name in report.overall]
    for heading, groups in (("video", report.by_video), ("class", report.by_class)):
        if len(groups) > 1:
            rows = (
                [group, *(_figure(figures.get(name)) for name in names)] for group, figures in groups.items()
            )
            print_table([heading, *(name.replace("J&F_in_", "in ") for name in names)], rows)
    families: dict[str, list[str]] = {}
    for name in report.overall:
        family = name[:2] if name[:2] in ("AP", "AR") else "J&F" if name[0] in "JF" else "tracking"
        families.setdefault(family, []).append(name)
    for names in families.values():
        print_table(["", *names], [["overall", *(_figure(report.overall[name]) for name in names)]])


def _figure(value: float | None) -> str:
    return "-" if value is None else str(value) if isinstance(value, int) else f"{value:.1f}"


def print_table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    from rich import box
    from rich.table import Table

    table = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, collapse_padding=True)
    for position, name in enumerate(header):
        table.add_column(name, justify="right" if position else "left")
    for row in rows:
        table.add_row(*map(_plain, row))
    console = Console(markup=False, highlight=False, emoji=False, width=200)  # wide, so no figure is cut
    console.print(table)
    console.print()


def _plain(value: object) -> str:
    """Return a value's text on one line, and without the control characters that a terminal would obey."""
    return "".join(c if c.isprintable() else " " for c in str(value))


def is_main_process() -> bool:
    """Return whether this is the one that prints, of the processes that a launcher started."""
    return os.environ.get("RANK", "0") == "0"


def print_usage(option: str, folder: Path) -> None:
    print_line(f"To use it: masklet run VIDEO -o OUT --{option} {shlex.quote(str(folder))}")
