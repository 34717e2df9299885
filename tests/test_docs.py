"""The docs' commands and programs, run as they are written."""

import re
import shlex
import shutil
import subprocess
import types
import zipfile
from functools import partial
from pathlib import Path
from unittest.mock import patch

import numpy as np
import pytest
from PIL import Image

import masklet
from masklet import Detections
from tests import scenes, toy_models, toys

ROOT = Path(__file__).parent.parent


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", (ROOT / page).read_text(encoding="utf-8"), re.DOTALL)


def run_program(program, **variables):
    """Run a page's program. The `masklet` that it imports uses toy models wherever it names none."""
    package = types.SimpleNamespace(
        **{name: getattr(masklet, name) for name in masklet.__all__} | toys.ENTRY_POINTS
    )
    exec(program.replace("import masklet\n", ""), {"masklet": package} | variables)


def run_commands(cli, block):
    """The shell expands each line. Returns what the last one printed."""
    for line in block.splitlines():
        if line.startswith(("mkdir ", "cp ")):
            subprocess.run(["bash", "-c", line], check=True)
        elif line.startswith("masklet "):
            expanded = subprocess.run(
                ["bash", "-c", f"echo {line}"], capture_output=True, text=True, check=True
            )
            status, out, messages = cli(*shlex.split(expanded.stdout)[1:])
            assert status == 0, f"{line}: {messages}"
    return out


@pytest.fixture
def street(folder, monkeypatch):
    """The files that the examples name. The viewer's server stops as soon as it starts."""
    monkeypatch.setattr("uvicorn.Server.run", lambda *_: None)
    monkeypatch.setattr("webbrowser.open", print)
    frames = scenes.walk("red", range(20, 60, 4))
    (folder / "clips").mkdir()
    for name in ("street", "a", "b", "clips/c"):
        scenes.save(folder / f"{name}.mp4", frames)
    truth = toys.run("street.mp4")
    for path, format in (("truth.json", "coco"), ("Annotations", "davis"), ("annotations.xml", "cvat")):
        masklet.export(truth, path, format)
    return frames


@pytest.mark.parametrize(
    "page",
    [
        "README.md",
        *(
            f"docs/{name}.md"
            for name in ("tracking", "formats", "scoring", "collections", "rendering", "viewing")
        ),
    ],
)
def test_the_commands_run(cli, street, quick_training, page):
    scenes.save(Path("clips/d.mp4"), street * 4)
    shutil.copy("street.mp4", "cage.mp4")
    toys.run("street.mp4", "out")
    assert run_commands(cli, "".join(blocks(page, "sh")))


@pytest.mark.parametrize("page", ["README.md", "docs/python.md"])
def test_the_programs_run(street, page, capsys):
    run_program("".join(blocks(page, "python")), frames=street, camera=iter(street))
    assert "1 person" in capsys.readouterr().out


def test_the_contributors_detector_and_tracker_run(street, capsys):
    run_program("".join(blocks("docs/contributing.md", "python")))
    assert capsys.readouterr().out.count("1 marker") == 2


def test_the_animals_page_runs(cli, folder, quick_training, capsys):
    pair = [scenes.scene(("red", 20 + 2 * step, 10), ("green", 140 - 2 * step, 70)) for step in range(41)]
    for name in ("cage", "cage-2"):
        scenes.save(folder / f"{name}.mp4", pair)
    with patch("uvicorn.Server.run"), patch("webbrowser.open"):
        assert "in 41 frames" in run_commands(cli, "".join(blocks("docs/animals.md", "sh")))
    assert (folder / "out/cage/tracks.csv").exists()
    run_program(blocks("docs/animals.md", "python")[0])
    assert list(map(int, re.findall(r"went (\d+)", capsys.readouterr().out))) == pytest.approx(
        [80, 80], abs=8
    )


def test_the_detectors_page_runs(cli, street, folder, capsys):
    (folder / "det.txt").write_text("1,-1,21,41,30,40,0.9\n")
    (labels := folder / "runs/detect/predict/labels").mkdir(parents=True)
    (labels / "street_1.txt").write_text("0 0.175 0.5 0.15 0.333\n")
    assert "1 class 0 in 10 frames" in run_commands(cli, blocks("docs/detectors.md", "sh")[0])
    run_program(blocks("docs/detectors.md", "python")[0])
    assert capsys.readouterr().out == "1 marker\n"


def test_the_api_reference_has_every_public_name():
    listed = re.findall(r"::: masklet\.(\w+)", (ROOT / "docs/api.md").read_text(encoding="utf-8"))
    assert sorted(listed) == sorted(masklet.__all__)


def test_the_viewing_pages_program_runs(street, capsys):
    toys.run("street.mp4", "out")
    run_program(blocks("docs/viewing.md", "python")[0])
    assert "relabelled 1 as guard\nTrack(id=1, label='guard'" in capsys.readouterr().out


@pytest.fixture
def quick_cli(cli):
    """The toy detector sees nothing in real footage, so this one gives a box."""
    found = Detections.from_class_ids([[200, 100, 260, 200]], [0.9], [0], len(toys.LABELS))
    return partial(cli, detector=toys.FixedDetector(found), segmenter=toys.BoxSegmenter())


def test_a_youtube_vis_download_becomes_a_submission(quick_cli, data, folder):
    shutil.copytree(data / "crossings", "valid")
    out = run_commands(quick_cli, blocks("docs/submissions.md", "sh")[0])
    assert "AP50" in out
    assert zipfile.ZipFile("submission.zip").namelist() == ["results.json"]
    assert all(map(len, masklet.load_all("submission.zip", like="valid/instances.json").values()))


def test_a_davis_download_becomes_a_submission(quick_cli, data, folder):
    shutil.copytree(data / "crossings/JPEGImages", "DAVIS/JPEGImages/480p")
    shutil.copytree(data / "crossings/truth", "DAVIS/Annotations_unsupervised/480p")
    (folder / "DAVIS/ImageSets/2017").mkdir(parents=True)
    (folder / "DAVIS/ImageSets/2017/val.txt").write_text("crossing-1\ncrossing-4\n")
    assert "J&F" in run_commands(quick_cli, blocks("docs/submissions.md", "sh")[1])
    files = sorted(folder.glob("submission/*/*.png"))
    assert len(files) == 2 * 72
    assert 0 < max(np.max(Image.open(file)) for file in files) <= 20


def test_the_training_pages_commands_and_program_run(cli, street, quick_training, capsys):
    masklet.export(toys.run("street.mp4"), "annotations.json", "coco")
    assert "in 10 frames" in run_commands(cli, blocks("docs/training.md", "sh")[0])
    run_program(blocks("docs/training.md", "python")[0])
    assert "('person',) 2" in capsys.readouterr().out


@pytest.mark.weights
def test_the_teaching_pages_commands_and_program_run(
    cli, street, folder, quick_training, monkeypatch, capsys
):
    pair = [scenes.scene(("red", 20 + step, 10), ("green", 140 - step, 70)) for step in range(40)]
    for name in ("cage", "cage-2", "clips/d"):
        scenes.save(folder / f"{name}.mp4", pair)
    monkeypatch.setattr("masklet.training.finetuning.segmenter._MAX_VALIDATION_FRAMES", 1)
    monkeypatch.setattr("masklet.training.finetuning.detector._MAX_VALIDATION_FRAMES", 1)
    assert "in 10 frames" in run_commands(cli, "".join(blocks("docs/teaching.md", "sh")))
    assert masklet.load("out/cage-2").classes == ("mouse",)
    run_program(blocks("docs/teaching.md", "python")[0])
    assert "retrieval mAP" in capsys.readouterr().out


def test_the_commands_for_the_papers_tables_run(cli, data, folder, quick_training, monkeypatch):
    monkeypatch.setattr(toy_models, "LABELS", {"red": "person", "blue": "sedan"})
    truth = toy_models.passing(folder / "passing.mp4", 6)
    for split in ("train", "valid"):
        masklet.export(truth, split, "ytvis-annotations", images=True)
    masklet.export(truth, "maps", "davis", images=True)
    shutil.move("maps/JPEGImages", "DAVIS/JPEGImages/480p")
    shutil.move("maps", "DAVIS/Annotations_unsupervised/480p")
    (folder / "DAVIS/ImageSets/2017").mkdir(parents=True)
    for split in ("train", "val"):
        (folder / f"DAVIS/ImageSets/2017/{split}.txt").write_text("passing\n")
    (folder / "coco").symlink_to(data / "coco")
    toy_models.voc(folder / "VOC2012")
    assert "J&F" in run_commands(cli, "".join(blocks("docs/benchmarks.md", "sh")[-2:]))
    assert zipfile.ZipFile("submission.zip").namelist() == ["results.json"]


def test_every_link_leads_to_a_file():
    for page in [ROOT / "README.md", *ROOT.glob("docs/*.md")]:
        for link in re.findall(r"\]\((?!https:)([^)#]+)", page.read_text(encoding="utf-8")):
            assert (page.parent / link).exists(), f"{page.name}: {link}"
