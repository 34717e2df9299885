"""PyPI's `trackeval` on files, set up so that it agrees with the official evaluators.

Each function takes a folder with the truth in `truth` and the predictions in `runs/ours/data`.
"""

import json

import numpy as np
import trackeval

from masklet.structures.masks import Rle

_QUIET = {"PRINT_CONFIG": False}
_SCORERS = {
    "hota": trackeval.metrics.HOTA,
    "clear": lambda: trackeval.metrics.CLEAR(dict(_QUIET)),
    "identity": lambda: trackeval.metrics.Identity(dict(_QUIET)),
}
_SHARED_NAMES = ("HOTA", "DetA", "AssA", "LocA", "MOTA", "IDSW", "IDF1", "IDP", "IDR")


def _evaluate(dataset, metrics):
    """By class: each metric's figures over all videos."""
    parts = {label: [{} for _ in metrics] for label in dataset.class_list}
    for name in sorted(dataset.seq_list):
        raw = dataset.get_raw_seq_data("ours", name)
        for label, by_metric in parts.items():
            data = dataset.get_preprocessed_seq_data(raw, label)
            for metric, by_video in zip(metrics, by_metric, strict=True):
                by_video[name] = metric.eval_sequence(data)
    return {
        label: [metric.combine_sequences(part) for metric, part in zip(metrics, by_metric, strict=True)]
        for label, by_metric in parts.items()
    }


def _folders(root):
    return _QUIET | {"GT_FOLDER": str(root / "truth"), "TRACKERS_FOLDER": str(root / "runs")}


def davis(root):
    metric = trackeval.metrics.JAndF()
    metric.optim_type = "J&F"  # its default matches on J alone
    (figures,) = _evaluate(trackeval.datasets.DAVIS(_folders(root)), [metric])["general"]
    names = {"J&F": "J&F"} | {
        f"{measure}{ours}": f"{measure}-{theirs}"
        for measure in "JF"
        for ours, theirs in (("", "Mean"), ("_recall", "Recall"), ("_decay", "Decay"))
    }
    return {ours: 100 * figures[theirs] for ours, theirs in names.items()}


def mots(root, lengths, metrics=("hota", "clear", "identity")):
    """By class, and under None for both classes' counts together."""
    options = {"SEQ_INFO": lengths, "GT_LOC_FORMAT": "{gt_folder}/{seq}.txt"}
    scorers = [_SCORERS[name]() for name in metrics]
    found = _evaluate(trackeval.datasets.KittiMOTS(_folders(root) | options), scorers)
    found[None] = [
        scorer.combine_classes_det_averaged({label: parts[index] for label, parts in found.items()})
        for index, scorer in enumerate(scorers)
    ]
    names = {name: name for name in _SHARED_NAMES} | {"sMOTSA": "sMOTA", "MOTSA": "MOTA", "MOTSP": "MOTP"}
    return {label: _in_percent(parts, names) for label, parts in found.items()}


def mot(root, lengths, benchmark):
    """Over all videos, by the rules of a benchmark such as MOT15 or MOT17."""
    options = {"SEQ_INFO": lengths, "GT_LOC_FORMAT": "{gt_folder}/{seq}.txt", "BENCHMARK": benchmark}
    dataset = trackeval.datasets.MotChallenge2DBox(_folders(root) | options | {"SKIP_SPLIT_FOL": True})
    parts = _evaluate(dataset, [make() for make in _SCORERS.values()])["pedestrian"]
    return _in_percent(parts, {name: name for name in (*_SHARED_NAMES, "MOTP")})


def _in_percent(parts, names):
    """`names` gives trackeval's name for each of ours."""
    figures = {name: value for part in parts for name, value in part.items()}
    return {
        ours: np.mean(figures[theirs]) * (1 if ours == "IDSW" else 100)
        for ours, theirs in names.items()
        if theirs in figures
    }


def ytvis_paths(root):
    """Where it wants the annotations and the results."""
    return root / "youtube_vis_val/instances.json", root / "runs-youtube_vis_val/ours/data/results.json"


def uncompress(path):
    """It reads only annotations whose RLE is a list."""
    document = json.loads(path.read_text())
    for mask in (mask for entry in document["annotations"] for mask in entry["segmentations"] if mask):
        mask["counts"] = Rle(mask["counts"], *mask["size"]).runs().tolist()
    path.write_text(json.dumps(document))


def ytvis(root, limit=100):
    """AP, AP50, AP75 and AR with at most `limit` predictions of a class in a video."""
    folders = {"GT_FOLDER": f"{root}/", "TRACKERS_FOLDER": f"{root}/runs-", "SPLIT_TO_EVAL": "val"}
    dataset = trackeval.datasets.YouTubeVIS(_QUIET | folders)
    dataset.global_tid_counter = 1  # a truth matched by id 0 still looks free
    options = {"USE_AREA_RANGES": False, "USE_TIME_RANGES": False, "MAX_DETECTIONS": limit}
    metric = trackeval.metrics.TrackMAP(_QUIET | options | {"IOU_THRESHOLDS": np.linspace(0.5, 0.95, 10)})
    labelled = {entry["category_id"] for entry in dataset.gt_data["annotations"]}
    found = _evaluate(dataset, [metric])
    found = [parts[0] for label, parts in found.items() if dataset.class_name_to_class_id[label] in labelled]
    precision, recall = (
        100 * np.mean([figures[name] for figures in found], 0) for name in ("AP_all", "AR_all")
    )
    return {"AP": precision.mean(), "AP50": precision[0], "AP75": precision[5], f"AR{limit}": recall.mean()}
