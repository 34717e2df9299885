"""Compare our int8 quantizer with NNCF's on the default detector: box AP on `coco`, and speed."""

import io
import os
import time
from contextlib import redirect_stdout
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval

from benchmarks import common
from masklet.models import Checkpoint, detector
from masklet.models.runtime import export, openvino_core
from masklet.models.runtime.calibration import calibration_images
from masklet.models.runtime.precision import probe_images
from masklet.models.runtime.quantize import quantize
from masklet.settings import DEFAULT_DETECTOR
from masklet.structures.images import resize

_SHAPE = 448, 608


def read_images(data: Path, split: str) -> tuple[COCO, dict[int, Any]]:
    truth = COCO(data / f"coco/annotations/instances_{split}2017.json")
    paths = {id: data / f"coco/{split}2017" / each["file_name"] for id, each in truth.imgs.items()}
    return truth, {
        id: resize(np.asarray(Image.open(p).convert("RGB")), *_SHAPE)[None] for id, p in paths.items()
    }


def by_nncf(model: Any, images: list[Any]) -> Any:
    os.environ["NNCF_CI"] = "1"  # no telemetry
    import nncf

    return nncf.quantize(model, nncf.Dataset(images), model_type=nncf.ModelType.TRANSFORMER)


def measure(model: Any, truth: COCO, images: dict[int, Any]) -> tuple[float, float]:
    """Return the box AP in percent, and the median milliseconds an image."""
    compiled = openvino_core.core().compile_model(model, "CPU", {"INFERENCE_PRECISION_HINT": "f32"})
    rows, seconds = [], []
    for id, image in images.items():
        start = time.perf_counter()
        _, (scores,), (boxes,) = compiled([image]).to_tuple()
        seconds.append(time.perf_counter() - start)
        size = np.tile([truth.imgs[id]["width"], truth.imgs[id]["height"]], 2)
        boxes = size * np.hstack([boxes[:, :2] - boxes[:, 2:] / 2, boxes[:, 2:]])
        rows.append(np.column_stack([np.full(len(boxes), id), boxes, scores.max(1), scores.argmax(1)]))
    evaluation = COCOeval(truth, truth.loadRes(np.vstack(rows)), "bbox")
    evaluation.evaluate()
    evaluation.accumulate()
    evaluation.summarize()
    return 100 * float(evaluation.stats[0]), 1000 * float(np.median(seconds))


def main() -> None:
    data = common.parser(__doc__).parse_args().data
    task = export.GraphTask(detector.load_module, detector.DETECT, [probe_images(*_SHAPE)], "f32")
    with redirect_stdout(io.StringIO()):
        (_, training), validation = read_images(data, "train"), read_images(data, "val")
        model, _ = task.convert(Checkpoint(DEFAULT_DETECTOR, "detector").folder)
        own_images = list(calibration_images((1, *_SHAPE, 3)))
        quantize(ours := model.clone(), own_images, detector.DETECT.float_layers)
        models = {
            "f32": model,
            "ours": ours,
            "NNCF, on our calibration images": by_nncf(model.clone(), [image for (image,) in own_images]),
            "NNCF, on the 50 training images": by_nncf(model.clone(), list(training.values())),
        }
        rows = [(name, *measure(each, *validation)) for name, each in models.items()]
    print(common.processor(), end="\n\n")
    common.print_table(("", "Box AP", "ms an image"), rows)


if __name__ == "__main__":
    main()
