import ast
import subprocess
import sys
from pathlib import Path

import masklet

LAYERS = [
    {"ahead", "errors", "files", "pictures", "progress"},
    {"masks", "outputs", "settings", "vocabulary"},
    {"tracks", "colours", "flow"},
    {"windows", "ledger"},
    {"store", "video", "metrics"},
    {"formats"},
    {"drawing", "evaluation", "networks", "linking"},
    {"staged", "hevis", "results"},
    {"pipeline", "editing"},
    {"training", "viewer"},
    {"cli"},
    {"__init__", "__main__"},
]
ROOT = Path(masklet.__file__).parent


def imports(path):
    for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
        if isinstance(node, ast.ImportFrom):
            yield from (f"{node.module}.{alias.name}" for alias in node.names)
        elif isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)


def test_imports_point_downwards():
    height = {name: index for index, layer in enumerate(LAYERS) for name in layer}
    for path in ROOT.rglob("*.py"):
        own = path.relative_to(ROOT).parts[0].removesuffix(".py")
        for module in imports(path):
            package, *rest = module.split(".")
            if package == "masklet" and rest and rest[0] != own:
                assert height[rest[0]] < height[own], f"{path} imports {module}"
            assert package not in ("torch", "transformers", "timm") or own in (
                "networks",
                "hevis",
                "training",
            ), path
            assert package not in ("openvino", "huggingface_hub", "ray") or path.name == "telemetry.py", path


def test_help_imports_nothing_heavy():
    command = [sys.executable, "-X", "importtime", "-m", "masklet", "run", "--help"]
    done = subprocess.run(command, capture_output=True, text=True, check=True)
    imported = {line.split("|")[-1].strip() for line in done.stderr.splitlines()}
    assert "typer" in imported
    assert not imported & {"numpy", "torch", "cv2", "av"}


def test_every_public_name_exists():
    assert [getattr(masklet, name).__name__ for name in masklet.__all__] == masklet.__all__
