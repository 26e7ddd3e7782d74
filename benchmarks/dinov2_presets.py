"""The cost and search quality of DINOv2's presets.

python -m benchmarks.dinov2_presets DATA WORK [PRESET ...]
"""

import sys
import time
import warnings
from pathlib import Path

import codemaps
from benchmarks.harness import images_of
from benchmarks.search_quality import LabelledSet, ranking
from codemaps.encoders.pipeline import spread

TIMED = 10


def main(data: Path, work: Path, presets: list[str]) -> None:
    for preset in presets:
        for name in ("davis20", "coco415"):
            suffix = "" if preset == "default" else f"-{preset}"
            index = codemaps.create(work / f"{name}-dinov2{suffix}.zarr", "dinov2", preset=preset, exist_ok=True)
            index.add(images_of(data, name), workers=1)
            figures = {
                what: round(float(value), 3) for what, value in ranking(index, LabelledSet(data / name), "mask").items()
            }
            print(preset, name, figures, f"{index.info()['bytes'] / len(index) / 1e3:.1f} KB an image")
        paths = spread(index.paths(), TIMED)
        codemaps.encode(paths[0], index.encoder)
        started = time.process_time()
        for path in paths:
            codemaps.encode(path, index.encoder)
        print(preset, f"{1e3 * (time.process_time() - started) / TIMED:.0f} ms of CPU an image")


if __name__ == "__main__":
    warnings.simplefilter("ignore", codemaps.SmallQueryWarning)
    main(Path(sys.argv[1]).resolve(), Path(sys.argv[2]).resolve(), sys.argv[3:] or ["fast", "default", "fine"])
