"""Tiny photos and a trivial encoder, so that tests of the store and its jobs spend their time there."""

import io
import os
import socket
import subprocess
import sys
import tarfile
import time
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

import httpx
import numpy as np
from PIL import Image

import codemaps

SECRET = "dummy-secret-key"
FATAL, ENDLESS = 251, 252  # a photo of this one grey kills or hangs the worker that encodes it


@dataclass(kw_only=True, eq=False)
class ColourEncoder(codemaps.Encoder):
    name = "colour"
    lexes: int = 12
    lattice: str = "grid"
    delay: float = 0

    def encode(self, images, lattices):
        if any((image == FATAL).all() for image in images):
            os._exit(1)
        time.sleep(1000 if any((image == ENDLESS).all() for image in images) else self.delay)
        return [self._pool(image, lattice) for image, lattice in zip(images, lattices, strict=True)]

    def _pool(self, image, lattice):
        sums = np.zeros((lattice.lexes, 3))
        np.add.at(sums, lattice.labels, image / 255)
        colours = sums / (lattice.areas[:, None] * lattice.labels.size) - self.vocabulary.get("mean", 0)
        waves = np.cos(colours @ np.random.default_rng(0).normal(0, 4, (3, 64)) + np.arange(64))
        return waves * lattice.areas[:, None]


@dataclass(kw_only=True, eq=False)
class FittedEncoder(ColourEncoder):
    name = "fitted"

    @property
    def fit_images(self):
        return 16

    def fit(self, images):
        self.vocabulary = {"mean": np.mean([image.mean(axis=(0, 1)) / 255 for image in images], axis=0)}
        return self


def write_photo(path, seed):
    path = Path(path)
    path.parent.mkdir(parents=True, exist_ok=True)
    blocks = np.random.default_rng(seed).integers(0, 250, (3, 4, 3), dtype=np.uint8)
    Image.fromarray(blocks.repeat(8, 0).repeat(8, 1)).save(path, "PNG")
    os.utime(path, ns=(seed, 10**18 + seed * 10**9))
    return str(path.resolve())


def write_photos(folder, count, first=0):
    return [write_photo(Path(folder) / f"{number:04d}.png", number) for number in range(first, first + count)]


def colour_index(path, encoder=None, **options):
    return codemaps.create(path, encoder or ColourEncoder(), exist_ok=True, **options)


def contents(index):
    """Everything stored about each image, by path. It fails if a path is there twice."""
    snapshot = index.collection.snapshot
    found = {
        info.path: (snapshot.read([info.id]).codes.tobytes(), snapshot.lattice_bytes(info.id), info.metadata)
        for info in snapshot.iter_infos()
    }
    assert len(found) == len(index)
    return found


def write_shard(path, photos):
    """A WebDataset shard in which each photo has a .cls file."""
    Path(path).parent.mkdir(exist_ok=True)
    with tarfile.open(path, "w", format=tarfile.USTAR_FORMAT) as tar:
        for number, photo in enumerate(map(Path, photos)):
            tar.add(photo, photo.name)
            label = tarfile.TarInfo(f"{photo.stem}.cls")
            label.size = 1
            tar.addfile(label, io.BytesIO(b"%d" % number))
    return str(Path(path).resolve())


def python(code, *arguments, **options):
    """Start a Python process that can import this module."""
    environment = os.environ | {"PYTHONPATH": str(Path(__file__).parents[1])}
    command = [sys.executable, "-c", f"import sys\nfrom tests.support import *\n{code}", *map(str, arguments)]
    return subprocess.Popen(command, env=environment, stdout=subprocess.PIPE, text=True, **options)


def wait_until(condition):
    deadline = time.monotonic() + 120
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.01)


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


@contextmanager
def minio(folder):
    """Run MinIO on loopback with an empty bucket named `bucket`, and yield the options that reach it."""
    address = f"127.0.0.1:{free_port()}"
    (folder / "bucket").mkdir()
    settings = {"ROOT_USER": "dummy", "ROOT_PASSWORD": SECRET, "BROWSER": "off", "UPDATE": "off"}
    environment = os.environ | {f"MINIO_{name}": value for name, value in settings.items()}

    def ready():
        with suppress(httpx.TransportError):
            return httpx.get(f"http://{address}/minio/health/cluster", trust_env=False).is_success

    with subprocess.Popen(["minio", "server", "--quiet", "--address", address, folder], env=environment) as server:
        try:
            wait_until(ready)
            yield {"endpoint": f"http://{address}", "access_key_id": "dummy", "secret_access_key": SECRET}
        finally:
            server.kill()
