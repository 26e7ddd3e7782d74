"""A progress bar on stderr, with rate and time left."""

import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import timedelta
from typing import Any

_LOG_SECONDS = 15


class Progress:
    """Draws a bar in a terminal or notebook. Elsewhere, as in a log file, it writes a line now and then."""

    def __init__(self, description: str, total: int | None, shown: bool) -> None:
        self._description, self._total, self._shown = description, total, shown
        self._done = self._done_at_start = 0
        self._started = self._logged = time.monotonic()
        self.bar: Any = None

    def advance(self, count: int = 1) -> None:
        self._done += count
        if not self._done_at_start:  # the first batch also loads a model and compiles, which says nothing of the rate
            self._started, self._done_at_start = time.monotonic(), count
        if self.bar:
            self.bar.update(self.bar.task_ids[0], completed=self._done, status=self._status())
        elif self._shown and time.monotonic() > self._logged + _LOG_SECONDS:
            self._logged = time.monotonic()
            print(f"{self._description} {self._status()}", file=sys.stderr, flush=True)

    def _status(self) -> str:
        seconds = time.monotonic() - self._started
        if not self._total:
            return f"{self._done:,}"
        if self._done == self._done_at_start or seconds < 0.5:
            return f"{self._done:,}/{self._total:,}"
        rate = (self._done - self._done_at_start) / seconds
        left = timedelta(seconds=round(max(0, self._total - self._done) / rate))
        return f"{self._done:,}/{self._total:,}, {rate:,.1f} images/s, {left} left"


@contextmanager
def progress(description: str, total: int | None = None, shown: bool = True) -> Iterator[Progress]:
    counter = Progress(description, total, shown)
    if not shown or not (sys.stderr.isatty() or "ipykernel" in sys.modules):
        yield counter
        return
    from rich.console import Console
    from rich.progress import BarColumn, TextColumn
    from rich.progress import Progress as Bar

    # A notebook's stderr takes a terminal's carriage returns, and needs no widgets.
    console = Console(stderr=True, force_terminal=True, force_jupyter=False)
    columns = TextColumn("{task.description}", markup=False), BarColumn(), TextColumn("{task.fields[status]}")
    with Bar(*columns, console=console, transient=total is None, redirect_stdout=False, refresh_per_second=4) as bar:
        bar.add_task(description, total=total, status="")
        counter.bar = bar
        yield counter
