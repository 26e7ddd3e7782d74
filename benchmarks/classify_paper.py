"""Tables 1 and 3 of the Codemaps paper, on uncompressed encodings with vocabularies from the training images alone.

    python -m benchmarks.classify_paper FOLDER [--table 1 | 3] [--words 1024] [--gaussians 128]

FOLDER holds msrc21 and voc756, or is a PASCAL VOC folder such as VOCdevkit/VOC2012. Table 1 needs about 7 MB of
temporary disk for each image.
"""

import argparse
import tempfile
import time
import warnings
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from sklearn.metrics import average_precision_score
from sklearn.svm import SVC

import codemaps
from codemaps.classify.pyramid import CELL_WEIGHTS
from codemaps.core.codemap import Codemap
from codemaps.core.lattice import Lattice
from codemaps.core.pooling import PYRAMID, pyramid_regions
from codemaps.core.units import unit
from codemaps.encoders.feature_maps import feature_map
from codemaps.encoders.handcrafted import BowEncoder, FisherEncoder
from codemaps.formats.images import read_image
from codemaps.formats.labels import read_labels

GRID = (6, 2)  # the coarsest lattice of which every pyramid cell is a union
TIMED = 10
PAPER = {"descriptors": ["sift"], "sift_dims": 64, "dims": None, "equalise": False, "kernel": "linear"}


class Split(NamedTuple):
    labels: Path
    train: list[Path]
    test: list[Path]


def find_split(folder: Path, table: int) -> Split:
    if (folder / "ImageSets").is_dir():
        lists = folder / "ImageSets" / ("Segmentation" if table == 1 else "Main")
        labels, photos = folder / ("SegmentationClass" if table == 1 else "Annotations"), folder / "JPEGImages"
        # Only VOC 2007 has published test labels, and the paper uses them for classification.
        names = ("trainval", "test") if table == 3 and (lists / "test.txt").exists() else ("train", "val")
    else:
        lists, names = folder / ("msrc21" if table == 1 else "voc756"), ("train", "test")
        labels, photos = (
            lists / name for name in (("labels", "images") if table == 1 else ("Annotations", "JPEGImages"))
        )
    entries = ((lists / f"{name}.txt").read_text().split() for name in names)
    return Split(labels, *([(photos / entry).with_suffix(".jpg") for entry in part] for part in entries))


def table_1(split: Split, encoders: dict[str, Any]) -> None:
    print("Table 1: regression on overlap for region hypotheses\n\n| encoding | normalised | mIoU | mAP |\n|-|-|-|-|")
    for name, encoder in encoders.items():
        with tempfile.TemporaryDirectory() as scratch:
            index = codemaps.create(Path(scratch, "store.zarr"), replace(encoder, lexes=100), compress=False)
            index.add(split.train + split.test, workers=1)
            for normalise in (False, True):
                model = index.train(
                    split.labels, method="regions", images=split.train, normalise=normalise, blend=False, workers=1
                )
                result = index.evaluate(split.labels, model, images=split.test)
                print(f"| {name} | {'l2' if normalise else 'no'} | {result['miou']:.3f} | {result['map']:.3f} |")
            index.close()


def table_3(split: Split, encoders: dict[str, Any]) -> None:
    print("Table 3: classification over 1x1, 2x2 and 3x1 pyramids\n")
    print("| encoding | kernel | ordinary mAP | codemap mAP | ordinary ms | codemap ms |\n|-|-|-|-|-|-|")
    paths, labels = split.train + split.test, read_labels(split.labels)
    matched = labels.match(map(str, paths))
    found = [matched[str(path)] for path in paths]
    tags = np.array([[1 if c in image.tags else -(c in image.difficult) for c in labels.classes] for image in found])
    for name, encoder in encoders.items():
        with tempfile.TemporaryFile() as scratch:
            lexes = encode_grids(encoder, paths, scratch)
            for kernel in ("linear", "intersection" if name == "bag of words" else "hellinger"):
                matrices = (image_kernel(lexes, kernel, on_lexes) for on_lexes in (False, True))
                scores = [mean_ap(matrix, tags, len(split.train)) for matrix in matrices]
                times = timings(replace(encoder, kernel=kernel), split.test[:TIMED], len(labels.classes))
                print(f"| {name} | {kernel} | {scores[0]:.3f} | {scores[1]:.3f} | {times[0]:.0f} | {times[1]:.0f} |")
    with tempfile.TemporaryDirectory() as scratch:
        settings = {"kernel": "hellinger", "lattice": "grid", "lexes": GRID[0] * GRID[1]}
        with codemaps.create(
            Path(scratch, "store.zarr"), replace(encoders["Fisher"], **settings), compress=False
        ) as index:
            index.add(paths, workers=1)
            for method in ("pyramid", "linear"):
                model = index.train(labels, method=method, images=split.train, workers=1)
                result = index.evaluate(labels, model, images=split.test)
                print(f"Fisher and hellinger from an uncompressed index, method={method}: mAP {result['map']:.3f}")


def encode_grids(encoder: Any, paths: list[Path], file: Any) -> np.ndarray:
    """(lexes, images, D) sums of codes, on disk."""
    shape = GRID[0] * GRID[1], len(paths), max(span.stop for span in encoder.channels.values())
    lexes = np.memmap(file, np.float32, "w+", shape=shape)
    for number, path in enumerate(paths):
        image = read_image(path, max_side=encoder.side).pixels
        lexes[:, number] = encoder.encode([image], [Lattice.grid(*image.shape[:2], *GRID)])[0].lexes
    return lexes


def image_kernel(lexes: np.ndarray, kernel: str, on_lexes: bool) -> np.ndarray:
    """The ordinary pipeline maps each cell's sum; a codemap sums its mapped lexes."""
    matrix = np.zeros((lexes.shape[1],) * 2, np.float32)
    for cell, weight in zip(pyramid_regions(Lattice.grid(*GRID, *GRID)), CELL_WEIGHTS, strict=True):
        members = (np.array(lexes[lex]) for lex in np.flatnonzero(cell))
        pooled = sum(feature_map(lex, kernel) for lex in members) if on_lexes else feature_map(sum(members), kernel)
        features = weight * unit(pooled)
        matrix += features @ features.T
    return matrix


def mean_ap(kernel: np.ndarray, tags: np.ndarray, training: int) -> float:
    """One SVM a class. Images that show it only as a difficult object are left out of its training and its test."""
    precisions = []
    for column in tags.T:
        train, test = np.flatnonzero(column[:training] >= 0), training + np.flatnonzero(column[training:] >= 0)
        if column[train].any() and column[test].any():
            svm = SVC(kernel="precomputed", C=10).fit(kernel[np.ix_(train, train)], column[train])
            precisions.append(average_precision_score(column[test], svm.decision_function(kernel[np.ix_(test, train)])))
    return float(np.mean(precisions))


def timings(encoder: Any, paths: list[Path], classes: int) -> list[float]:
    """Milliseconds of CPU from pixels to all scores. The ordinary pipeline encodes once for each pyramid level."""
    images = [read_image(path, max_side=encoder.side).pixels for path in paths]
    dims = max(span.stop for span in encoder.channels.values())
    weights = np.random.default_rng(0).random((classes, len(CELL_WEIGHTS) * dims), np.float32)
    cells = pyramid_regions(Lattice.grid(*GRID, *GRID))

    def encoded(image: np.ndarray, grid: tuple[int, int]) -> Codemap:
        lattice = Lattice.grid(*image.shape[:2], *grid)
        return Codemap(lattice, encoder.encode([image], [lattice])[0].lexes, image.shape[1::-1])

    def ordinary(image: np.ndarray) -> np.ndarray:
        return weights @ np.concatenate([unit(encoded(image, level).encodings) for level in PYRAMID]).ravel()

    def codemap(image: np.ndarray) -> np.ndarray:
        return weights @ encoded(image, GRID).pool(cells).ravel()

    times = []
    for pipeline in (ordinary, codemap):
        pipeline(images[0])
        started = time.process_time()
        for image in images:
            pipeline(image)
        times.append(1e3 * (time.process_time() - started) / len(images))
    return times


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--table", type=int, choices=(1, 3))
    parser.add_argument("--words", type=int, default=1024, help="the paper has 4,000")
    parser.add_argument("--gaussians", type=int, default=128, help="the paper has 128 in Table 1 and 256 in Table 3")
    arguments = parser.parse_args()
    warnings.simplefilter("ignore", UserWarning)
    for table in [arguments.table] if arguments.table else [1, 3]:
        split = find_split(arguments.folder.resolve(), table)
        encoders = {
            "bag of words": BowEncoder(words=arguments.words, **PAPER).fit(split.train),
            "Fisher": FisherEncoder(gaussians=arguments.gaussians, **PAPER).fit(split.train),
        }
        (table_1 if table == 1 else table_3)(split, encoders)


if __name__ == "__main__":
    main()
