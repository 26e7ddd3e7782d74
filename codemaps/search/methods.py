"""The search methods of an index."""

import warnings
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator
from typing import Any

from codemaps.collection import Collection
from codemaps.errors import InputError
from codemaps.search.examples import SmallQueryWarning, select
from codemaps.search.finder import Finder
from codemaps.search.hits import Hit, Hits
from codemaps.search.options import Options
from codemaps.search.query import MARKS, Query, as_batch, as_queries


class SearchMethods(ABC):
    @property
    @abstractmethod
    def collection(self) -> Collection: ...

    def search(
        self,
        query: Any,
        *,
        mask: Any = None,
        box: Any = None,
        point: Any = None,
        polygon: Any = None,
        page: int = 0,
        negative: Any = (),
        client: Any = None,
        **options: Any,
    ) -> Hits:
        """The `k` images (10 by default) that best show the marked object, best first, each with its masks.

        `query` is an image with at most one mark, a `Query`, a hit, a segment, or a list of these; `negative` holds
        examples of what not to find. With a Dask `client`, the images are scored on its workers.

        Options: k, min_score, where, exhaustive, shortlist, complete, expand, include_query, min_area, max_area,
        distinct and snap.
        """
        positives = as_queries(query, mask=mask, box=box, point=point, polygon=polygon, page=page)
        return _finder(self.collection, positives, as_queries(negative), Options.of(**options), client).best()

    def search_batch(
        self, queries: Iterable[Any], *, negative: Any = (), client: Any = None, **options: Any
    ) -> list[Hits]:
        """`search` for each query, with the same options and on the same state of the index."""
        collection, negatives, checked = self.collection, as_queries(negative), Options.of(**options)
        return [_finder(collection, positives, negatives, checked, client).best() for positives in as_batch(queries)]

    def iter_search(self, query: Any, *, negative: Any = (), client: Any = None, **options: Any) -> Iterator[Hit]:
        """Yield every hit that reaches `min_score`, as the collection is scanned and so in no order of score.

        It takes the marks and options of `search`.
        """
        positives = as_queries(query, **{name: options.pop(name, None) for name in (*MARKS, "page")})
        checked = Options.of(**{"k": None} | options)
        return _finder(self.collection, positives, as_queries(negative), checked, client).stream()

    def select(self, query: Any, **marks: Any) -> Hit:
        """What a mask, box, point or polygon stands for in its own image, as a hit that can be searched with."""
        match as_queries(query, **marks):
            case [Query() as one]:
                return select(self.collection, one)
        raise InputError("select() takes one image with its mark, or one Query")


def _finder(*arguments: Any) -> Finder:
    finder = Finder(*arguments)
    for note in finder.notes:
        warnings.warn(note, SmallQueryWarning, stacklevel=3)
    return finder
