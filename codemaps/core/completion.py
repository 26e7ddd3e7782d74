"""Completing a grown region, which is only the most typical part of an object, from the codemap alone."""

import numpy as np

from codemaps.core.appearance import Appearance, Lexes
from codemaps.core.kernel import kernel


def complete(lexes: Lexes, grown: np.ndarray, appearance: Appearance) -> np.ndarray:
    """(n,) bool: every lex that shows the object, those of the `grown` region included."""
    linear = lexes.units @ (3.65 * appearance.weights + 5.3 * lexes.pool(grown)) + 3.65 * appearance.bias
    contrast = (appearance.inside @ lexes.units.T).max(axis=0)
    contrast -= (appearance.outside @ lexes.units.T).max(axis=0) if len(appearance.outside) else 0.4
    return grown | (linear + 5.6 * contrast + 0.3 * np.log(appearance.area) > 3)


@kernel
def label_parts(region: np.ndarray, edges: np.ndarray) -> np.ndarray:
    """(n,) the lowest lex of each lex's connected part of `region`, and -1 outside it."""
    parts = np.full(len(region), -1)
    for lex in range(len(region)):
        if region[lex]:
            parts[lex] = lex
    for edge in range(len(edges)):
        first, second = np.int64(edges[edge, 0]), np.int64(edges[edge, 1])
        if region[first] and region[second]:
            while parts[first] != first:
                parts[first] = parts[parts[first]]
                first = parts[first]
            while parts[second] != second:
                parts[second] = parts[parts[second]]
                second = parts[second]
            parts[max(first, second)] = min(first, second)
    for lex in range(len(region)):
        if region[lex]:
            parts[lex] = parts[parts[lex]]
    return parts


def split_regions(
    lexes: Lexes, region: np.ndarray, grown: np.ndarray, score: float, direction: np.ndarray
) -> list[tuple[float, np.ndarray]]:
    """The connected parts of `region` as (score, lex ids), best first. That with the grown region has its `score`."""
    parts = label_parts(region, lexes.edges)
    main = parts[grown.argmax()]
    others = [parts == part for part in np.flatnonzero(parts == np.arange(len(parts))) if part != main]
    scored = [(min(float(lexes.pool(part) @ direction), score), np.flatnonzero(part)) for part in others]
    return [(score, np.flatnonzero(parts == main)), *sorted(scored, key=lambda item: -item[0])]
