"""Run every speed benchmark, one process at a time, and write docs/benchmarks.md and its plot.

python -m benchmarks DATA [WORK] [--only NAME ...]
"""

import argparse
import json
import multiprocessing
import os
import platform
import shutil
import tempfile
from concurrent.futures import ProcessPoolExecutor
from importlib.metadata import version
from pathlib import Path

import psutil

from benchmarks.harness import Comparison, measure

SECTIONS = {
    "Indexing": ("fisher", "dinov2", "large_photos"),
    "Search and storage": ("query", "serving"),
    "Classification and segmentation": ("region_scoring", "sweep", "patches"),
    "Commands": ("commands",),
    "Scale": ("scale",),
}
DOCS = Path(__file__).parents[1] / "docs"
INTRODUCTION = """# Benchmarks

`make bench DATA=folder` writes this page. Each row was measured side by side with nothing else running, on {machine}.
The ratio is the other's figure over ours, so higher is better. The goal is the ratio that we set out to reach;
one below 1 allows for being slower, as where the other side does only part of the work.

`DATA` holds `msrc21`, `davis20` and `coco415` (each with `images/`, `labels/`, `classes.csv` and `queries.csv`) and
`voc756` (`JPEGImages/`, `Annotations/`): photos from MSRC-21 (Shotton et al., 2006), DAVIS 2016 (Perazzi et al.),
COCO 2017 (Lin et al.) and PASCAL VOC 2012 (Everingham et al.), of at most 500 px. VLFeat is Debian's `libvlfeat1`.
Quality figures are on the pages for [search](search.md), [classification](classify.md) and [patches](patches.md).

![The ratio of each comparison with a peer, and its goal](benchmarks.png)
"""
FIGURE_2 = """## Time against regions, lexes and classes

Figure 2 of the Codemaps paper, measured again by the benchmark that scores 1,000 regions.

![Time to score regions, against their number, the lexes and the classes](region_scoring.png)
"""


def machine() -> str:
    lines = Path("/proc/cpuinfo").read_text().splitlines() if platform.system() == "Linux" else []
    model = next(
        (line.partition(":")[2].strip() for line in lines if line.startswith("model name")), platform.machine()
    )
    model += " with AVX-512" * any("avx512f" in line for line in lines)
    libraries = ", ".join(f"{name} {version(name)}" for name in ("numpy", "numba", "onnxruntime", "lancedb"))
    memory = psutil.virtual_memory().total / 2**30
    return (
        f"{os.cpu_count()} cores of an {model}, and {memory:.0f} GiB (Python {platform.python_version()}, {libraries})"
    )


def figure(value: float) -> str:
    return f"{value:,.0f}" if value >= 100 else f"{value:.3g}"


def section(title: str, results: list[Comparison]) -> str:
    methods = list(dict.fromkeys(result.method for result in results))
    lines = [f"## {title}", "", "| work | Codemaps | against | ratio | goal | method |", "|" + " --- |" * 6]
    for result in results:
        goal = figure(result.target) + (", missed" if result.ratio < result.target else "") if result.target else ""
        ours, peer = (f"{figure(value)} {result.unit}" for value in (result.ours, result.peer))
        cells = (result.work, ours, f"{result.peer_name}: {peer}", f"**{figure(result.ratio)}**", goal)
        lines.append(f"| {' | '.join(cells)} | {methods.index(result.method) + 1} |")
    return "\n".join([*lines, "", *(f"{number}. {method}" for number, method in enumerate(methods, 1)), ""])


def plot(results: list[Comparison]) -> None:
    from matplotlib.figure import Figure

    shown = [result for result in results if result.target and result.target > 1 and "ours" not in result.peer_name]
    picture = Figure(figsize=(9, 0.42 * len(shown) + 0.9), layout="constrained")
    axes, rows = picture.subplots(), range(len(shown))
    axes.barh(rows, [result.ratio - 1 for result in shown], left=1, color="#3b82c4")
    for row, result in enumerate(shown):
        axes.text(1.15 * max(result.ratio, result.target), row, f"{figure(result.ratio)}x", va="center")
    axes.scatter([result.target for result in shown], rows, marker="|", s=220, color="black", label="goal", zorder=3)
    axes.set_yticks(rows, [f"{result.work}\n{result.peer_name}" for result in shown], fontsize=8)
    axes.set(xscale="log", xlabel="times as fast, or as small", xlim=(0.8, 4 * max(result.ratio for result in shown)))
    axes.invert_yaxis()
    axes.spines[["top", "right"]].set_visible(False)
    axes.legend(frameon=False, loc="upper right")
    picture.savefig(DOCS / "benchmarks.png", dpi=100)


def main() -> None:
    names = [name for names in SECTIONS.values() for name in names]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("work", type=Path, nargs="?", help="a folder in which to keep stores and results between runs")
    parser.add_argument("--only", nargs="*", choices=names, default=names, help="take the others' results from WORK")
    arguments = parser.parse_args()
    for variable in ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS"):
        os.environ.setdefault(variable, "1")
    with tempfile.TemporaryDirectory() as scratch:
        work = (arguments.work or Path(scratch)).resolve()
        work.mkdir(parents=True, exist_ok=True)
        for name in arguments.only:
            with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
                rows = pool.submit(measure, name, arguments.data.resolve(), work).result()
            (work / f"{name}.json").write_text(json.dumps(rows))
            print(*(Comparison(**row) for row in rows), sep="\n", flush=True)
        if missing := [name for name in names if not (work / f"{name}.json").exists()]:
            parser.exit(message=f"the page was not written, since {', '.join(missing)} have not been run\n")
        results = {
            title: [Comparison(**row) for name in members for row in json.loads((work / f"{name}.json").read_text())]
            for title, members in SECTIONS.items()
        }
        shutil.copy(work / "region_scoring.png", DOCS)
    page = [INTRODUCTION.format(machine=machine()), *(section(title, rows) for title, rows in results.items())]
    (DOCS / "benchmarks.md").write_text("\n".join([*page, FIGURE_2]))
    plot([result for rows in results.values() for result in rows])


if __name__ == "__main__":
    main()
