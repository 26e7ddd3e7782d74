"""What all benchmarks share: a side-by-side result, timing, and stores of the data sets."""

import argparse
import importlib
import tempfile
import time
from collections.abc import Callable
from dataclasses import asdict, dataclass
from pathlib import Path

import codemaps


@dataclass
class Comparison:
    """Lower is better. `target` is the peer / ours to reach: 2 is twice as fast, 1 / 1.5 at most 50% slower."""

    work: str
    ours: float
    peer: float
    peer_name: str
    unit: str
    target: float | None
    method: str

    @property
    def ratio(self) -> float:
        return self.peer / self.ours

    def __str__(self) -> str:
        goal = f", target {self.target:.3g}x" if self.target else ""
        figures = f"{self.ours:.4g} {self.unit} against {self.peer:.4g} ({self.peer_name})"
        return f"{self.work}: {figures}, {self.ratio:.3g}x{goal}"


def best_time(function: Callable[[], object], repeats: int = 3) -> float:
    """The shortest of several runs, in seconds, after one that warms up."""
    function()
    times = []
    for _ in range(repeats):
        started = time.perf_counter()
        function()
        times.append(time.perf_counter() - started)
    return min(times)


def images_of(data: Path, dataset: str) -> Path:
    return next(folder for name in ("images", "JPEGImages") if (folder := data / dataset / name).is_dir())


def store(data: Path, work: Path, dataset: str, encoder: str) -> "codemaps.Index":
    """The index of a data set, built once in `work`."""
    index = codemaps.create(work / f"{dataset}-{encoder}.zarr", encoder, exist_ok=True)
    index.add(images_of(data, dataset))
    return index


def measure(name: str, data: Path, work: Path) -> list[dict]:
    return [asdict(result) for result in importlib.import_module(f"benchmarks.{name}").run(data, work)]


def main(run: Callable[[Path, Path], list[Comparison]]) -> None:
    parser = argparse.ArgumentParser()
    parser.add_argument("data", type=Path, help="a folder with msrc21, davis20, coco415 and voc756")
    parser.add_argument("work", type=Path, nargs="?", help="a folder in which to keep stores between runs")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        work = arguments.work or Path(scratch)
        work.mkdir(parents=True, exist_ok=True)
        for comparison in run(arguments.data.resolve(), work.resolve()):
            print(comparison)
