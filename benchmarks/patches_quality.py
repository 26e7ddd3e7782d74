"""Mean class accuracy of the patch segmenter on MSRC, and what fast rejection saves and costs. About five minutes."""

import time
from dataclasses import replace
from pathlib import Path

import numpy as np
from threadpoolctl import threadpool_limits

from benchmarks.harness import Comparison, main, store

RECALL = 0.9


def run(data: Path, work: Path) -> list[Comparison]:
    index, folder = store(data, work, "msrc21", "fisher"), data / "msrc21"

    def train(**options: object):
        return index.train(
            folder / "labels", task="segment", method="patches", images=folder / "train.txt", workers=1, **options
        )

    def report(name: str, model, *, timed: bool = False) -> None:
        found = index.evaluate(folder / "labels", model, images=folder / "test.txt")
        line = f"{name:34} class accuracy {found['class_accuracy']:.3f}  mIoU {found['miou']:.3f}"
        if timed:
            ids, started = index.collection.snapshot.ids()[1::6], time.process_time()
            model.predict(index.collection, ids)
            line += f"  {(time.process_time() - started) / len(ids) * 1e3:.1f} ms an image"
            if model.prior is not None:
                line += f"  {model.allowed(index.collection, ids).sum(axis=1).mean():.1f} classes kept"
        print(line, flush=True)

    with threadpool_limits(1):
        full, linear = train(recall=RECALL), train(prior="linear", recall=RECALL)
        report("full method", full, timed=True)
        cautious = float(np.quantile(full.prior.held_out, 0.05, method="lower"))
        report("  with recall=0.95", full.with_prior(full.prior, cautious), timed=True)
        report("  with the linear prior", linear, timed=True)
        report("  with no prior", full.with_prior(None), timed=True)
        for regions in ("lattice", "none"):
            report(f"  regions={regions}", replace(full, regions=regions), timed=True)
        for encoding in ("bow", "fisher"):
            pc, mpc = (train(encoding=encoding, classifiers=each, prior=None) for each in ("pc", "mpc"))
            report(f"{encoding}, no rejection", pc)
            report(f"{encoding}, PC", pc.with_prior(full.prior, full.threshold))
            report(f"{encoding}, MPC", mpc.with_prior(full.prior, full.threshold))
    return []


if __name__ == "__main__":
    main(run)
