import shutil
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import codemaps

NAMES = {3: "red", 7: "green", 200: "blue"}
COLOURS = {0: (128, 128, 128), 3: (220, 30, 30), 7: (30, 220, 30), 200: (30, 30, 220)}


@dataclass(kw_only=True, eq=False)
class Colours(codemaps.Encoder):
    """Random waves over each lex's mean colour, in a telling channel and a useless one."""

    name = "colours"
    channels = property(lambda _: {"colour": slice(0, 24), "noise": slice(24, 32)})

    def encode(self, images, lattices):
        waves, results = np.random.default_rng(0).normal(size=(4, 24)) * 3, []
        for image, lattice in zip(images, lattices, strict=True):
            means = np.array([image[lattice.labels == lex].mean(axis=0) for lex in range(lattice.lexes)]) / 255
            noise = np.random.default_rng(int(image.sum())).normal(size=(lattice.lexes, 8)) / 4
            results.append(np.c_[np.cos(means @ waves[:3] + waves[3]), noise] * lattice.areas[:, None])
        return results


@dataclass
class Blocks:
    """Pictures of coloured blocks on grey that lie on the lattice, so that a segmenter can be exactly right."""

    photos: list[Path]
    truth: dict[Path, np.ndarray]
    labels: Path
    store: Path
    names = NAMES

    @property
    def tags(self):
        return {path: [NAMES[i] for i in np.unique(truth) if i] for path, truth in self.truth.items()}


@pytest.fixture(scope="session")
def blocks(tmp_path_factory, client):
    root, random, truth = tmp_path_factory.mktemp("blocks").resolve(), np.random.default_rng(0), {}
    for folder in ("photos", "labels"):
        (root / folder).mkdir()
    (root / "classes.csv").write_text("id,name\n" + "".join(f"{key},{name}\n" for key, name in NAMES.items()))
    for number in range(24):
        cells = np.zeros((6, 8), np.uint8)
        for half in range(1 + number // 3 % 2):
            top, left = random.integers(0, 4), 4 * half + random.integers(0, 2)
            cells[top : top + 3, left : left + 2] = list(NAMES)[(number + half) % 3]
        labels = truth[root / "photos" / f"{number:02}.png"] = cells.repeat(8, 0).repeat(8, 1)
        pixels = np.array([COLOURS.get(key, (0, 0, 0)) for key in range(256)])[labels] + random.integers(-9, 9, 3)
        Image.fromarray(pixels.astype(np.uint8)).save(root / "photos" / f"{number:02}.png")
        Image.fromarray(labels).save(root / "labels" / f"{number:02}.png")
    codemaps.create(root / "blocks.zarr", Colours(lexes=48, lattice="grid")).add(root / "photos", client=client)
    return Blocks(list(truth), truth, root / "labels", root / "blocks.zarr")


@pytest.fixture
def own(blocks, tmp_path):
    """An index of the blocks that a test may change."""
    return codemaps.open(
        shutil.copytree(blocks.store, tmp_path / "own.zarr"), encoder=Colours(lexes=48, lattice="grid")
    )
