"""A damaged store is refused in one line, and never hangs a command or changes an output."""

import random
import shutil
import sqlite3
from contextlib import closing
from pathlib import Path

import pytest

import masklet
from masklet import MaskletError
from masklet.viewer.session import ViewerSession
from tests import toys
from tests.test_released_formats import FIXTURES, everything_in

STORE_NAME = Path("out/street/tracks.sqlite")


@pytest.fixture
def format_1(folder):
    shutil.copytree(FIXTURES / "corrected", "out")
    shutil.copy(FIXTURES / "street.mp4", ".")


@pytest.fixture
def result(folder):
    toys.run(shutil.copy(FIXTURES / "street.mp4", "."), "out", preset="accurate", overlay=False)
    with masklet.edit("out") as editor:
        editor.merge(2, 3)
        editor.relabel(editor.split(1, 30), "van")


def damaged_copies(data, count=200):
    """Every tenth is cut short. The others have one bit flipped, in a byte that is not padding."""
    generator = random.Random(14)
    used = [place for place, byte in enumerate(data) if byte]
    for number in range(count):
        copy = bytearray(data)
        if number % 10 == 0:
            del copy[generator.randrange(len(data)) :]
        else:
            copy[generator.choice(used)] ^= 1 << generator.randrange(8)
        yield bytes(copy)


def outputs():
    """All that commands make of the store, or None if it is refused in one line."""
    shutil.rmtree("new", ignore_errors=True)
    try:
        for format in ("csv", "mots"):
            masklet.export("out", f"new/{format}", format)
        files = {path: path.read_bytes() for path in Path("new").glob("*/*")}
        return files, everything_in("out"), ViewerSession(STORE_NAME).review_items()
    except MaskletError as error:
        message = str(error)
    assert (str(STORE_NAME) in message, "\n" in message) == (True, False), message
    return None


def test_200_flips_and_cuts_are_refused_or_change_nothing(result):
    clean, refusals = outputs(), 0
    for data in damaged_copies(STORE_NAME.read_bytes()):
        STORE_NAME.write_bytes(data)
        found = outputs()
        assert found in (None, clean)
        refusals += found is None
    assert refusals > 150


def test_format_1_has_no_checksums_but_no_damage_hangs_or_crashes_it(format_1):
    for data in damaged_copies(STORE_NAME.read_bytes(), 100):
        STORE_NAME.write_bytes(data)
        outputs()


@pytest.mark.parametrize("store", ["result", "format_1"])
def test_runs_that_do_not_add_up_are_refused_before_anything_decodes_them(request, cli, store):
    request.getfixturevalue(store)
    with closing(sqlite3.connect(STORE_NAME)) as db, db:
        db.execute("UPDATE masks SET counts = 'o' || counts WHERE frame = 9")
    for command in ("export out --format mots -o new", "run street.mp4 -o out --preset accurate", "view out"):
        status, _, messages = cli(*command.split())
        assert (status, "is damaged" in messages, messages.count("\n")) == (1, True, 1)


@pytest.mark.parametrize(
    "damage", [lambda data: data[:5000], lambda data: data.replace(b"van", b"vab"), bytes.upper]
)
def test_overwrite_sets_an_unreadable_store_aside(result, cli, damage):
    STORE_NAME.write_bytes(data := damage(STORE_NAME.read_bytes()))
    table = STORE_NAME.with_name("objects.csv").read_bytes()
    status, _, messages = cli("run", "street.mp4", "-o", "out", "--overwrite")
    assert (status, "kept as out/street/unreadable-1.tracks.sqlite" in messages) == (0, True)
    assert STORE_NAME.with_name("unreadable-1.tracks.sqlite").read_bytes() == data
    assert STORE_NAME.with_name("unreadable-1.objects.csv").read_bytes() == table
    assert len(masklet.load("out")) == 3
