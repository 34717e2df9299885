"""Track, export and view a clip of a person with the oldest light dependencies that pyproject.toml allows.

They are installed in a scratch folder, ahead of this environment, which lends the heavy ones.
"""

import json
import os
import subprocess
import sys
import tempfile
import tomllib
from pathlib import Path
from urllib.request import ProxyHandler, build_opener

PYPROJECT = Path(__file__).parent.parent / "pyproject.toml"
# Even to resolve these, pip would download gigabytes.
NEED_TORCH = {"accelerate", "timm", "torch", "torchvision"}
# Only compiling and training use these, but for OpenVINO, whose version is a key of the graph cache.
HEAVY = NEED_TORCH | {"openvino", "tensorboard", "transformers"}


def lower_bounds(without: set[str]) -> list[str]:
    """Return each dependency pinned to its lower bound. Every one must be written as `name>=version`."""
    dependencies = tomllib.loads(PYPROJECT.read_text(encoding="utf-8"))["project"]["dependencies"]
    bounds = (dependency.split(">=") for dependency in dependencies)
    return [f"{name}=={version}" for name, version in bounds if name not in without]


def install(folder: Path) -> None:
    """Check that the lower bounds resolve together, and install the light ones in `folder`."""
    pip = [sys.executable, "-m", "pip", "install", "--quiet", "--only-binary", ":all:"]
    subprocess.run([*pip, "--dry-run", "--ignore-installed", *lower_bounds(NEED_TORCH)], check=True)
    subprocess.run([*pip, "--no-deps", "--no-compile", "--target", folder, *lower_bounds(HEAVY)], check=True)


def use(clip: Path, folder: Path) -> None:
    """Run the commands on `clip`, with their output in `folder`."""
    masklet, results, exported = [sys.executable, "-m", "masklet"], folder / "out", folder / "coco.json"
    subprocess.run([*masklet, "run", clip, "-o", results], check=True)
    assert ",person," in (results / clip.stem / "objects.csv").read_text(encoding="utf-8")
    subprocess.run([*masklet, "export", results, "--format", "coco", "-o", exported], check=True)
    assert json.loads(exported.read_bytes())["annotations"]
    with subprocess.Popen([*masklet, "view", results, "--no-browser"], stdout=subprocess.PIPE) as viewer:
        try:
            assert viewer.stdout
            address = viewer.stdout.readline().decode().strip()
            for path in ("", "main.js", "api/0/table", "api/0/frame/0", "api/0/masks/0/1"):
                with build_opener(ProxyHandler({})).open(address + path, timeout=60) as response:
                    assert response.read()
        finally:
            viewer.terminate()
    assert viewer.returncode == 0


def main(clip: str) -> None:
    with tempfile.TemporaryDirectory() as scratch:
        install(site := Path(scratch, "site"))
        os.environ["PYTHONPATH"] = str(site)
        use(Path(clip), Path(scratch))
    print("The lower bounds work:", *lower_bounds(HEAVY))


if __name__ == "__main__":
    main(*sys.argv[1:])
