"""The indexing job: hand out batches, commit what comes back, and isolate files that kill their worker."""

import time
from collections import deque
from collections.abc import Iterator, Mapping
from itertools import islice
from typing import TYPE_CHECKING, Any

from codemaps.errors import StaleError
from codemaps.indexer.compaction import Chore, chores_during_job
from codemaps.indexer.encoding import Batch, Job, Outcome, index_batch
from codemaps.indexer.plan import Failure, Listing, Report, Work
from codemaps.jobs import DIED, run_task_groups
from codemaps.jobs.reporting import Progress
from codemaps.jobs.tasks import threads
from codemaps.storage import Manifest
from codemaps.storage.changes import commit_additions, update_rows

if TYPE_CHECKING:
    from distributed import Client

MAX_BATCH = 512
_FIRST_BATCH = 4
_BATCH_SECONDS = (1.0, 30.0)  # short at first, for quick feedback; a tenth of the time so far; then long
_LAST_BATCH_SECONDS = 0.25  # any less is mostly the writing and syncing of its segment
_SPLIT = 8
_TOUCHED_PER_COMMIT = 20_000
_CHORE_SECONDS = 10
_MAX_COLLECTED = 8


class Indexing:
    def __init__(self, client: "Client", job: Job, planned: Manifest, report: Report, bar: Progress) -> None:
        self._client, self._job, self._planned, self._report, self._bar = client, job, planned, report, bar
        self._again: deque[list[Work]] = deque()
        self._suspects: list[list[Work]] = []
        self._touched: dict[int, dict[str, Any]] = {}
        self._started = self._chores_planned = time.monotonic()
        self._chores_running = self._collected_in_a_row = 0
        self._image_seconds: float | None = None

    def run(self, listing: Listing, resources: Mapping[str, float] | None) -> None:
        fresh = self._fresh_batches(listing)
        while True:
            for group in run_task_groups(self._client, _perform, self._tasks(fresh), self._job, resources=resources):
                self._receive(group)
            if not self._again:
                self._try_suspects(resources)
            if not self._again:
                break
        update_rows(self._job.store, self._touched)

    def _fresh_batches(self, listing: Listing) -> Iterator[list[Work]]:
        works, left = listing.work(), listing.work_count
        while left:
            size = least = _FIRST_BATCH
            if self._image_seconds:
                seconds = min(max((time.monotonic() - self._started) / 10, _BATCH_SECONDS[0]), _BATCH_SECONDS[1])
                size = min(int(seconds / self._image_seconds), MAX_BATCH)
                least = max(int(_LAST_BATCH_SECONDS / self._image_seconds), least)
            # Batches shrink towards the end, so that the workers finish together. A lone one waits for nobody.
            even = max(left // max(2 * threads(self._client) - 1, 1), least)
            batch = list(islice(works, max(min(size, even), self._job.recipe.encoder.batch_size)))
            left -= len(batch)
            yield batch

    def _tasks(self, fresh: Iterator[list[Work]]) -> Iterator[list[Work] | Chore]:
        while batch := self._again.popleft() if self._again else next(fresh, None):
            yield batch
            if not self._chores_running and time.monotonic() > self._chores_planned + _CHORE_SECONDS:
                chores = chores_during_job(self._job.store)
                self._chores_running, self._chores_planned = len(chores), time.monotonic()
                yield from chores

    def _receive(self, group: list[tuple[Any, Any]]) -> None:
        done = []
        for task, result in group:
            if not isinstance(task, list):
                self._chores_running -= 1
            elif result is not DIED:
                done.append((task, result))
                self._image_seconds = max(result.seconds / len(task), 1e-6)
            elif len(task) == 1:
                self._suspects.append(task)
            else:
                size = -(-len(task) // _SPLIT)
                self._again += (task[start : start + size] for start in range(0, len(task), size))
        self._commit(done)

    def _try_suspects(self, resources: Mapping[str, float] | None) -> None:
        """A worker takes its whole queue with it, so only a file that kills twice when run alone is blamed."""
        suspects, self._suspects = self._suspects, []
        for _ in range(2):
            trials = run_task_groups(self._client, _perform, suspects, self._job, resources=resources, window=1)
            suspects = []
            for [(works, result)] in trials:
                if result is DIED:
                    suspects.append(works)
                else:
                    self._commit([(works, result)])
        for works in suspects:
            batch = Batch(self._job)
            reason = f"it killed its worker or took over {self._job.timeout:g} s; check the file, or raise the timeout"
            batch.fail(works[0], reason, lasting=True)
            self._commit([(works, batch.write())])

    def _commit(self, done: list[tuple[list[Work], Outcome]]) -> None:
        additions = [outcome.addition for _, outcome in done if outcome.addition]
        try:
            duplicates = commit_additions(self._job.store, self._planned, additions) if additions else 0
        except StaleError:  # this job stalled for longer than someone's retention period
            self._collected_in_a_row += 1
            if self._collected_in_a_row > _MAX_COLLECTED * max(1, threads(self._client)):
                raise
            self._again += (works for works, _ in done)
            return
        self._collected_in_a_row *= not additions
        self._report.added += (
            sum(addition.segment.rows - addition.segment.failed for addition in additions) - duplicates
        )
        self._report.unchanged += duplicates
        for works, outcome in done:
            self._report.unchanged += len(outcome.touched)
            self._report.failed += map(Failure._make, outcome.failed.items())
            self._touched |= outcome.touched
            self._bar.advance(len(works))
        if len(self._touched) >= _TOUCHED_PER_COMMIT:
            update_rows(self._job.store, self._touched)
            self._touched = {}


def _perform(job: Job, task: list[Work] | Chore) -> Outcome | bool:
    return index_batch(job, task) if isinstance(task, list) else task(job.store)
