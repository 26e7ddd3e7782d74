"""Segmentation on msrc21 and classification on voc756, from train.txt to test.txt, with each encoder's defaults.

python -m benchmarks.classify_quality DATA WORK [ENCODER ...]
"""

import sys
import time
import warnings
from pathlib import Path
from typing import Any

from benchmarks import harness
from codemaps.formats.labels import read_labels

SEGMENTERS: list[dict[str, Any]] = [
    {},
    {"context": False},
    {"prior": "linear"},
    {"method": "regions"},
    {"method": "regions", "blend": False},
]


def measure(index: Any, folder: Path, labels: Any, title: str, training: Any = None, **options: Any) -> None:
    started = time.process_time()
    model = index.train(training or labels, images=folder / "train.txt", workers=1, **options)
    seconds = time.process_time() - started
    metrics = index.evaluate(labels, model, images=folder / "test.txt").metrics
    print(title, options, {name: round(value, 3) for name, value in metrics.items()}, f"trained in {seconds:.1f} s")


def main(data: Path, work: Path, encoders: list[str]) -> None:
    masks, boxes = read_labels(data / "msrc21" / "labels"), read_labels(data / "voc756" / "Annotations")
    tags = {image.name: [boxes.classes[class_id] for class_id in image.tags] for image in boxes.images}
    for encoder in encoders:
        index = harness.store(data, work, "msrc21", encoder)
        fused = [{"method": "regions", "fuse_channels": True}] if encoder == "fisher" else []
        for options in SEGMENTERS + fused:
            measure(index, data / "msrc21", masks, f"msrc21 {encoder}", task="segment", **options)
        index = harness.store(data, work, "voc756", encoder)
        measure(index, data / "voc756", boxes, f"voc756 {encoder}, boxes", task="classify")
        measure(index, data / "voc756", boxes, f"voc756 {encoder}, tags", tags, task="classify")
        measure(index, data / "voc756", boxes, f"voc756 {encoder}, tags", tags, method="pyramid")


if __name__ == "__main__":
    warnings.simplefilter("ignore", UserWarning)
    main(Path(sys.argv[1]).resolve(), Path(sys.argv[2]).resolve(), sys.argv[3:] or ["dinov2", "fisher"])
