"""One search, from marked examples to hits: shortlist, grow, expand, rank, complete."""

import heapq
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from functools import cached_property
from itertools import islice
from typing import Any

import numpy as np

from codemaps.collection import Collection
from codemaps.core.appearance import learn_appearance
from codemaps.core.expansion import MATCHES, correction
from codemaps.errors import InputError
from codemaps.search.backdrop import backdrop
from codemaps.search.duplicates import DuplicateFilter
from codemaps.search.examples import resolve
from codemaps.search.hits import Hit, Hits
from codemaps.search.options import Options
from codemaps.search.query import Example
from codemaps.search.ranking import Match, Ranker, ranked

SHORTLIST = 64  # at least. The query is corrected from the first half of these, whatever the options.
_SHORTLIST_PER_HIT = 4
_EARLY = 0.55  # the share of that half in which the best hits must lie for the other half to be skipped
_BATCH_BYTES = 6 << 20
_TASK_BATCHES = 16  # a Dask task must outweigh the scheduler's millisecond
_OUTLINED_AT_ONCE = 32


class Finder:
    def __init__(
        self,
        collection: Collection,
        positives: Sequence[Example],
        negatives: Sequence[Example],
        options: Options,
        client: Any = None,
    ) -> None:
        if not positives:
            raise InputError("a search needs at least one positive example; give an image, a Query or a hit")
        self._collection, self._options, self._client = collection, options, client
        wanted, unwanted = ([resolve(collection, example) for example in side] for side in (positives, negatives))
        self.notes = [item.note for item in wanted + unwanted if item.note]  # for the user to read
        self._own = np.array(sorted({item.id for item in wanted + unwanted if item.id is not None}), np.int64)
        usual = backdrop(collection)
        appearance = learn_appearance([item.marked for item in wanted], [item.marked for item in unwanted], usual)
        self.ranker = Ranker(collection, options, appearance)
        self._leaders = self._shortlist(SHORTLIST, None, self._own)
        self._first = first = self.ranker.grow(self._leaders[: SHORTLIST // 2])
        if len(first.ids):
            best = first.grown.pooled[ranked(first.ids, first.grown.scores)[:MATCHES]]
            extra = correction(appearance, best, usual, len(wanted))
            self.ranker = Ranker(collection, options, replace(appearance, correction=extra))

    def best(self) -> Hits:
        """The best k hits. The shortlist widens while area limits or duplicates leave too few."""
        options = self._options
        if options.exhaustive or options.k is None:
            return Hits(self._hits(self._ranked_matches(self._eligible())))
        count = max(options.shortlist or max(SHORTLIST, _SHORTLIST_PER_HIT * options.k), options.k)
        while True:
            if count == SHORTLIST and options.where is None and not (options.include_query and len(self._own)):
                ids, matches = self._leaders, self._leading_matches()
            else:
                ids = self._shortlist(count, self._allowed, self._left_out)
                matches = self._ranked_matches(ids)
            hits = Hits(self._hits(matches))
            if len(hits) == options.k or len(ids) < count or not options.drops_hits:
                return hits
            count *= 4

    def stream(self) -> Iterator[Hit]:
        """Every match, as batches of images are done."""
        found = self._map(Ranker.match_images, self._eligible())
        return self._hits((match for matches in found for match in matches), at_once=1)

    @cached_property
    def _allowed(self) -> np.ndarray | None:
        return None if self._options.where is None else self._collection.snapshot.select(self._options.where)

    @property
    def _left_out(self) -> np.ndarray:
        return self._own[:0] if self._options.include_query else self._own

    def _eligible(self) -> np.ndarray:
        ids = self._collection.snapshot.ids() if self._allowed is None else self._allowed
        return ids[~np.isin(ids, self._left_out)]

    def _shortlist(self, count: int, allowed: np.ndarray | None, left_out: np.ndarray) -> np.ndarray:
        keys = self._collection.keys(self.ranker.appearance.direction[None])
        ids = self._collection.snapshot.shortlist(keys, count + len(left_out), allowed)[0]
        return ids[(ids[:, None] != left_out).all(axis=1)][:count]

    def _leading_matches(self) -> Iterator[Match]:
        """The usual search, which reads nothing twice. It stops halfway if its best hits all came early."""
        options, ranker, batches = self._options, self.ranker, [self._first]
        scores, half = ranker.scores(self._first), len(self._first.ids)
        settled = half and ranked(self._first.ids, scores)[: options.k].max() < _EARLY * half
        if half < len(self._leaders) and (options.shortlist or options.drops_hits or not settled):
            batches.append(ranker.grow(self._leaders[half:]))
            scores = np.concatenate([scores, ranker.scores(batches[1])])

        def outline(rows: np.ndarray) -> list[Match]:
            sides = rows[rows < half], rows[rows >= half] - half
            return [match for pair in zip(batches, sides, strict=False) for match in ranker.matches(*pair)]

        return self._in_order(self._leaders[: len(scores)], scores, outline)

    def _ranked_matches(self, ids: np.ndarray) -> Iterator[Match]:
        scored = [(ids[:0], np.empty(0, np.float32)), *self._map(Ranker.score_images, np.sort(ids))]
        kept, scores = (np.concatenate(column) for column in zip(*scored, strict=True))
        return self._in_order(kept, scores, lambda rows: self.ranker.match_images(kept[rows]))

    def _in_order(
        self, ids: np.ndarray, scores: np.ndarray, outline: Callable[[np.ndarray], list[Match]]
    ) -> Iterator[Match]:
        """Outline a few images at a time. An area limit can lower a score, so a match waits until none can beat it."""
        order = ranked(ids, scores, self._options.lowest_score)
        step = min(self._options.k or _OUTLINED_AT_ONCE, _OUTLINED_AT_ONCE)
        waiting: list[tuple[float, int, Match]] = []
        for start in range(0, len(order), step):
            for match in outline(order[start : start + step]):
                heapq.heappush(waiting, (-match.score, match.id, match))
            ceiling = scores[order[start + step]] if start + step < len(order) else -np.inf
            while waiting and -waiting[0][0] >= ceiling:
                yield heapq.heappop(waiting)[2]

    def _hits(self, matches: Iterable[Match], at_once: int = _OUTLINED_AT_ONCE) -> Iterator[Hit]:
        collection, options = self._collection, self._options
        if options.distinct:
            duplicates = DuplicateFilter(collection)
            matches = (match for match in matches if duplicates.admit(match.id))
        matches = islice(matches, options.k)
        while block := list(islice(matches, at_once)):
            ids = [match.id for match in block]
            infos, lattices = collection.snapshot.infos(ids), collection.snapshot.lattices_bytes(ids)
            for match, info, lattice in zip(block, infos, lattices, strict=True):
                hit = Hit.from_info(collection, info, match.score, match.shapes, lattice=lattice)
                yield hit.snap() if options.snap else hit

    def _map(self, work: Callable[[Ranker, np.ndarray], Any], ids: np.ndarray) -> Iterator[Any]:
        """`work` on batches of bounded size: here, or on the client's workers."""
        packed = self._first.packed
        size = max(1, _BATCH_BYTES * len(packed) // max(packed.nbytes, 1))
        batches = [ids[start : start + size] for start in range(0, len(ids), size)]
        if self._client is None:
            yield from (work(self.ranker, batch) for batch in batches)
            return
        from codemaps.jobs import cluster, run_tasks
        from codemaps.jobs.tasks import threads

        with cluster(self._client) as client:
            each = min(max(len(batches) // (2 * max(threads(client), 1)), 1), _TASK_BATCHES)
            tasks = (batches[start : start + each] for start in range(0, len(batches), each))
            for _, results in run_tasks(client, _run_batches, tasks, shared=(work, self.ranker)):
                yield from results


def _run_batches(shared: tuple[Callable[[Ranker, np.ndarray], Any], Ranker], batches: list[np.ndarray]) -> list[Any]:
    work, ranker = shared
    return [work(ranker, batch) for batch in batches]
