"""MOTChallenge's `det.txt`, with lines of `frame,id,left,top,width,height,score`. Any ids are ignored."""

from collections.abc import Iterator
from pathlib import Path

from masklet.formats import mot, reading
from masklet.formats.detections.table import DetectionTable
from masklet.utils.parsing import error_context
from masklet.video import Video


def read(path: Path, video: Video, table: DetectionTable) -> None:
    lines, names = path.read_text(encoding="utf-8-sig").splitlines(), mot.class_names(path)
    first = 0 if any(numbers[0] == 0 for _, numbers in _parsed(lines)) else 1
    for position, numbers in _parsed(lines):
        frame, _, left, top, width, height, *rest = numbers
        class_id = int(rest[1]) if len(numbers) == mot.COLUMNS_WITH_CLASS and rest[1] >= 1 else None
        box = left - 1, top - 1, left - 1 + width, top - 1 + height
        with error_context(f"line {position}"):
            label = names.get(class_id, f"class {class_id}") if class_id else None
            table.add(int(frame) - first, box, rest[0] if rest else 1, label)


def class_file(path: Path) -> Path | None:
    listing = path.with_name(mot.CLASS_FILE)
    return listing if listing.is_file() else None


def _parsed(lines: list[str]) -> Iterator[tuple[int, list[float]]]:
    """Yield the place and the numbers of each line, but for blank ones and a header."""
    for position, line in enumerate(lines, 1):
        fields = line.replace(",", " ").replace(";", " ").split()
        if not fields or (position == 1 and fields[0].lstrip('#"<').lower().startswith("frame")):
            continue
        try:
            numbers = list(map(reading.number, fields))
        except ValueError:
            numbers = []
        if len(numbers) < 6 or numbers[0] < 0 or numbers[0] % 1 or numbers[1] % 1:
            raise ValueError(f"line {position} is not MOTChallenge's frame,id,left,top,width,height,score")
        yield position, numbers
