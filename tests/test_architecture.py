import subprocess
import sys

import masklet


def test_help_imports_nothing_heavy():
    command = [sys.executable, "-X", "importtime", "-m", "masklet", "run", "--help"]
    done = subprocess.run(command, capture_output=True, text=True, check=True)
    imported = {line.split("|")[-1].strip() for line in done.stderr.splitlines()}
    assert "typer" in imported
    assert not imported & {"numpy", "torch", "cv2", "av"}


def test_every_public_name_exists():
    assert [getattr(masklet, name).__name__ for name in masklet.__all__] == masklet.__all__
