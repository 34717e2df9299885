"""Define `MaskletError`, the one exception that masklet raises on purpose, and word its messages."""

import re
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from difflib import get_close_matches

_MAX_LISTED_CHOICES = 12


class MaskletError(Exception):
    """An error that the user can put right. Its message is one line that names the cause.

    A message names a Python argument in backticks, as in `max_objects`, and the command line prints that
    as a flag.
    """


def unknown_name_error(kind: str, name: str, choices: Collection[str]) -> MaskletError:
    """Return the error for a name that isn't among `choices`. It lists them, or the nearest of many."""
    if len(choices) > _MAX_LISTED_CHOICES and (near := get_close_matches(name, choices)):
        return MaskletError(f"unknown {kind} {name!r}; did you mean {' or '.join(near)}?")
    return MaskletError(f"unknown {kind} {name!r}; choose from {', '.join(choices)}")


def missing_file_error(path: object) -> MaskletError:
    """Return the error for a path that doesn't exist. A URL is not quoted, since it may hold a password."""
    if re.match(r"[A-Za-z][\w+.-]+:[/\\]", str(path)):
        return MaskletError("an address cannot be used here: only run takes one, as its one input")
    return MaskletError(f"{path} does not exist")


@contextmanager
def file_errors_explained() -> Iterator[None]:
    """Raise file system errors, as of a full or a read-only disk, as `MaskletError`.

    The public functions are decorated with this. Network errors, as from a caller's own source of frames,
    pass through unchanged.
    """
    try:
        yield
    except (ConnectionError, TimeoutError):
        raise
    except OSError as error:
        if error.errno is None:
            raise
        raise MaskletError(describe_error(error)) from error


def describe_error(error: BaseException) -> str:
    """Return any exception as one line for a user."""
    if isinstance(error, OSError) and error.filename:
        return f"{error.filename}: {error.strerror}"
    if isinstance(error, MaskletError | OSError):
        return str(error)
    return f"{type(error).__name__}: {first_line(error)}"


def first_line(error: BaseException) -> str:
    """Return the first line of an exception's message, to quote in one of ours, or else its type's name."""
    lines = str(error).strip().splitlines()
    return lines[0] if lines else type(error).__name__
