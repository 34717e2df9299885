"""The one exception that masklet raises on purpose."""

import re
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from difflib import get_close_matches


class MaskletError(Exception):
    """Something that the user can put right. The message is one line that names the cause.

    It names a Python argument in backticks, as in `max_objects`, and the command prints that as a flag.
    """


def unknown_name_error(kind: str, name: str, choices: Collection[str]) -> MaskletError:
    """The error for a name that isn't among `choices`. It lists them, or the nearest of a long list."""
    if len(choices) > 12 and (near := get_close_matches(name, choices)):
        return MaskletError(f"unknown {kind} {name!r}; did you mean {' or '.join(near)}?")
    return MaskletError(f"unknown {kind} {name!r}; choose from {', '.join(choices)}")


def missing_file_error(path: object) -> MaskletError:
    """An address that was given for a file is not repeated, since it may hold a password."""
    if re.match(r"[A-Za-z][\w+.-]+:[/\\]", str(path)):
        return MaskletError("an address cannot be used here: only run takes one, as its one input")
    return MaskletError(f"{path} does not exist")


@contextmanager
def file_errors_explained() -> Iterator[None]:
    """Raise what the file system refuses, as on a full or a read-only disk, as a `MaskletError`.

    It decorates the public functions. A network's error, as from a caller's own source of frames, passes.
    """
    try:
        yield
    except (ConnectionError, TimeoutError):
        raise
    except OSError as error:
        if error.errno is None:
            raise
        raise MaskletError(describe(error)) from error


def describe(error: BaseException) -> str:
    """As one line for a user."""
    if isinstance(error, OSError) and error.filename:
        return f"{error.filename}: {error.strerror}"
    return (
        str(error)
        if isinstance(error, MaskletError | OSError)
        else f"{type(error).__name__}: {first_line(error)}"
    )


def first_line(error: BaseException) -> str:
    """The start of a library's message, to quote in one of ours."""
    return (str(error).strip().splitlines() or [type(error).__name__])[0]
