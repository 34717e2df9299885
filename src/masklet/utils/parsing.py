"""Parse JSON, and say where in a file an error lies."""

import json
from array import array
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

from masklet.errors import MaskletError, first_line


@contextmanager
def error_context(place: object) -> Iterator[None]:
    """Raise malformed data's errors as a one-line `MaskletError` that starts with `place`. Blocks nest."""
    try:
        yield
    except KeyError as error:
        raise MaskletError(f"{place}: {error} is missing") from error
    except (MaskletError, ArithmeticError, AttributeError, IndexError, TypeError, ValueError) as error:
        raise MaskletError(f"{place}: {first_line(error)}") from error


def parse_json(data: bytes) -> Any:
    """Parse JSON, with uncompressed RLE counts as arrays. Raise `ValueError` if it is invalid."""
    try:
        return json.loads(data, object_hook=_pack_counts)
    except (ValueError, RecursionError) as error:
        raise ValueError(f"not valid JSON: {error}") from error


def _pack_counts(item: dict[str, Any]) -> dict[str, Any]:
    """Pack uncompressed RLE into an array: it is most of a file, and lists take ten times the memory."""
    if isinstance(item.get("counts"), list):
        with suppress(TypeError, OverflowError):  # left for the reader, which can say where it is
            item["counts"] = array("I", item["counts"])
    return item
