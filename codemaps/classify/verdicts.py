"""Accepted and rejected hits as training examples."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

import numpy as np

from codemaps.classify.examples import Examples
from codemaps.classify.scoring import best_lex_scores
from codemaps.errors import InputError
from codemaps.formats.images import Size
from codemaps.formats.labels import ImageLabels
from codemaps.formats.rle import Rle, decode_rle
from codemaps.search.hits import Hit, Hits, Segment

if TYPE_CHECKING:
    from codemaps.collection import Collection

_PRESUMED_NEGATIVES = 40


@dataclass(frozen=True, eq=False)
class _Judged(ImageLabels):
    """An image whose accepted masks are its objects; all the rest of it is background."""

    masks: list[tuple[int, Rle]] = field(default_factory=list)

    @property
    def tags(self) -> frozenset[int]:
        return frozenset(class_id for class_id, _ in self.masks)

    def label_map(self, size: Size, orientation: int = 1) -> np.ndarray:
        labels = np.zeros(size[::-1], np.int32)
        for class_id, rle in self.masks:
            labels[decode_rle(rle, size)] = class_id
        return labels


def as_hits(value: Any) -> list[Hit | Segment] | None:
    """None for anything that is not a hit, a segment or a sequence of those."""
    items = list(value) if isinstance(value, Hits | list | tuple) else [value]
    return items if all(isinstance(item, Hit | Segment) for item in items) else None


def gather_hits(collection: "Collection", accepted: Mapping[str, Any], rejected: Any) -> Examples:
    """Each name's accepted hits against the rejected ones, or for want of those against a few unlike images."""
    judged: dict[int, _Judged] = {}
    for class_id, given in enumerate([rejected or [], *accepted.values()]):
        hits = as_hits(given)
        if hits is None or (class_id and not hits):
            raise InputError("give one or more hits or segments for each class, and only hits or segments as negative=")
        for item in hits:
            hit = item if isinstance(item, Hit) else item.hit
            labels = judged.setdefault(collection.id_of(hit.path, hit.page), _Judged(hit.path))
            if class_id:
                labels.masks.append((class_id, item.rle))
    if len(accepted) == 1 and all(labels.masks for labels in judged.values()):
        judged |= {image_id: _Judged("") for image_id in _presumed_negatives(collection, judged)}
    ids, classes = sorted(judged), {class_id: str(name) for class_id, name in enumerate(accepted, 1)}
    return Examples(collection, np.array(ids), [judged[image_id] for image_id in ids], classes, 0, True)


def _presumed_negatives(collection: "Collection", accepted: Mapping[int, _Judged]) -> list[int]:
    """Of some images at random, the half whose best lexes are least like what was accepted."""
    others = np.setdiff1d(collection.snapshot.ids(), list(accepted))
    drawn = np.sort(np.random.default_rng(0).permutation(others)[: 2 * _PRESUMED_NEGATIVES])
    if not len(drawn):
        return []
    codemaps = ((collection.codemap(image_id), labels) for image_id, labels in accepted.items())
    typical = sum(cm.pool(cm.regions(labels.label_map(cm.size) > 0)) for cm, labels in codemaps)
    likeness = best_lex_scores(collection, drawn, np.asarray(typical))[:, 0]
    return drawn[likeness.argsort()[: -(-len(drawn) // 2)]].tolist()
