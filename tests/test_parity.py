"""Our figures against `trackeval`'s, on the same files."""

import shutil

import numpy as np
import pytest

import masklet
from tests.builders import from_maps, perturbed, random_maps

pytest.importorskip("trackeval", reason="install it with: pip install --no-deps trackeval==1.3.0")
from tests import oracle

pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning:pycocotools")
SEEDS = range(5)


def agree(ours, theirs):
    assert {name: ours[name] for name in theirs} == pytest.approx(theirs, abs=1e-9)


def random_videos(seed, scored=False, labels=("car", "pedestrian"), **options):
    """Three videos' truths, and their predictions. Scores are coarse, so that some tie."""
    truths, predictions = [], []
    for index in range(3):
        truth, predicted = random_maps([seed, index], **options)
        scores = np.random.default_rng([seed, index]).integers(1, 6, 30) / 5
        truths.append(from_maps(truth, labels, name=f"{index:04d}"))
        predictions.append(from_maps(predicted, labels, list(scores) * scored, name=f"{index:04d}"))
    return truths, predictions


@pytest.mark.parametrize("void", [False, True])
@pytest.mark.parametrize("seed", SEEDS)
def test_j_and_f(seed, void, tmp_path):
    for videos, folder in zip(random_videos(seed, void=void), ("truth", "runs/ours/data"), strict=True):
        masklet.export(videos, tmp_path / folder, "davis")
    agree(masklet.evaluate(tmp_path / "truth", tmp_path / "runs/ours/data").overall, oracle.davis(tmp_path))


@pytest.mark.parametrize("seed", SEEDS)
def test_ap(seed, tmp_path):
    truths, predictions = random_videos(seed, scored=True, void=False)
    truth, results = oracle.ytvis_paths(tmp_path)
    masklet.export(truths, truth, "ytvis-annotations")
    masklet.export(predictions, results, "ytvis", like=truth)
    oracle.uncompress(truth)
    ours = masklet.evaluate(truth, results, metrics=["ap"]).overall
    assert 0 < ours["AP"] < 100
    for limit in (1, 10, 100):
        theirs = oracle.ytvis(tmp_path, limit)
        agree(ours, theirs if limit == 100 else {f"AR{limit}": theirs[f"AR{limit}"]})


def agree_on_mots(root, lengths):
    report = masklet.evaluate(root / "truth", root / "runs/ours/data", metrics=["hota", "clear", "identity"])
    assert report.overall["IDSW"] > 0
    for label, theirs in oracle.mots(root, lengths).items():
        agree(report.by_class[label] if label else report.overall, theirs)


@pytest.mark.parametrize("seed", SEEDS)
def test_hota_clear_and_idf1(seed, tmp_path):
    truths, predictions = random_videos(seed, length=20)
    masklet.export(truths, tmp_path / "truth", "mots")
    masklet.export(predictions, tmp_path / "runs/ours/data", "mots")
    agree_on_mots(tmp_path, {truth.video.name: 20 for truth in truths})


def test_hota_clear_and_idf1_on_perturbed_kitti(data, tmp_path):
    shutil.copytree(data / "kitti-mots", tmp_path / "truth")
    truths = list(masklet.load_all(tmp_path / "truth").values())
    masklet.export(map(perturbed, truths), tmp_path / "runs/ours/data", "mots")
    agree_on_mots(tmp_path, {truth.video.name: truth.video.num_frames for truth in truths})
