"""Parsing JSON, and saying where in a file a fault lies."""

import json
from array import array
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

from masklet.errors import MaskletError, first_line


@contextmanager
def error_context(place: object) -> Iterator[None]:
    """Turn what malformed data raises in this block into one line that says where. Blocks nest."""
    try:
        yield
    except KeyError as error:
        raise MaskletError(f"{place}: {error} is missing") from error
    except (MaskletError, ArithmeticError, AttributeError, IndexError, TypeError, ValueError) as error:
        raise MaskletError(f"{place}: {first_line(error)}") from error


def parse_json(data: bytes) -> Any:
    try:
        return json.loads(data, object_hook=_packed)
    except (ValueError, RecursionError) as error:
        raise ValueError(f"not valid JSON: {error}") from error


def _packed(item: dict[str, Any]) -> dict[str, Any]:
    """Uncompressed RLE is most of a file, and as lists it would take ten times the memory."""
    if isinstance(item.get("counts"), list):
        with suppress(TypeError, OverflowError):  # left for the reader, which knows its place
            item["counts"] = array("I", item["counts"])
    return item
