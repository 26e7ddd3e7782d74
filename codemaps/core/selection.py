"""From a mark to the object that it means: the one in a mask, inside a box, or under a click."""

import numpy as np

from codemaps.core.appearance import Lexes, Marked, learn_appearance
from codemaps.core.completion import label_parts
from codemaps.core.cues import margins
from codemaps.core.lattice import mostly

# Levels on scales that run from 0 at the background to 1 at the object.
_BOX_LEVEL, _CLICK_LEVEL, _TWIN_LEVEL = 0.7, 0.7, 0.8
_CLICK_NEIGHBOURS, _CLICK_LENIENCE, _CLICK_SCORE = 3, 0.4, 0.9
_BOX_OUTSIDE = 0.3  # a lex with less of itself in the box lies outside it


def object_in_mask(lexes: Lexes, inside: np.ndarray) -> Marked:
    """All else is background but twins: the unmarked cows of a herd must not teach that cows are unwanted."""
    members = mostly(inside)
    likeness = _levels(lexes.products(lexes.pool(inside)), lexes, inside, 1 - inside)
    parts = label_parts(members | (likeness > _TWIN_LEVEL), lexes.edges)
    marked_parts = np.zeros(len(parts) + 1, bool)
    marked_parts[parts[members]] = marked_parts[-1] = True
    return Marked(lexes, inside, (1 - inside) * marked_parts[parts])


def object_in_box(lexes: Lexes, cover: np.ndarray) -> Marked:
    """What the box holds and the rest of the image does not. `cover` is the share of each lex that is in the box."""
    inside, outside = cover, (1 - cover) * (cover < _BOX_OUTSIDE)
    for level in (1.0, _BOX_LEVEL) if outside.any() else ():
        learnt = learn_appearance([Marked(lexes, inside, outside)])
        nearest, other = (lexes.products(looks.T).max(axis=1, initial=0) for looks in (learnt.inside, learnt.outside))
        levels = _levels(lexes.products(learnt.weights) + nearest - other, lexes, inside, outside)
        inside = cover * (levels >= min(level, levels[cover > 0].max()))
    return object_in_mask(lexes, inside)


def object_under(lexes: Lexes, lex: int) -> Marked:
    """The connected lexes that are like those around `lex`, completed as a hit would be."""
    seed = np.arange(len(lexes.areas)) == lex
    for _ in range(min(_CLICK_NEIGHBOURS, len(seed) - 1)):
        around = lexes.edges[seed[lexes.edges].sum(axis=1) == 1].ravel()
        around = around[~seed[around]]
        seed[around[lexes.products(lexes.pool(seed))[around].argmax()]] = True
    # A lex of the seed is compared with the others alone: its cosine of 1 with itself would set the bar too high.
    weights = seed * lexes.lengths
    likeness = (lexes.units @ (weights @ lexes.units) - weights) / np.maximum(weights.sum() - weights, 1e-20)
    unlike = (likeness <= np.median(likeness)) & ~seed
    level = _CLICK_LEVEL - _CLICK_LENIENCE * (1 - likeness[seed].mean())  # lower where even neighbours differ
    likeness -= lexes.units @ ((unlike * lexes.areas) @ lexes.units / max(unlike @ lexes.areas, 1e-12))
    core = _part_at(lex, _levels(likeness, lexes, seed, unlike) > level, lexes)
    learnt = learn_appearance([Marked(lexes, core.astype(np.float32), (unlike & ~core).astype(np.float32))])
    whole = _part_at(lex, core | (margins(lexes, core, _CLICK_SCORE, learnt) > 0), lexes)
    return object_in_mask(lexes, whole.astype(np.float32))


def _levels(values: np.ndarray, lexes: Lexes, inside: np.ndarray, outside: np.ndarray) -> np.ndarray:
    """`values` rescaled so that their mean is 1 over `inside` and 0 over `outside`."""
    high, low = ((side * lexes.areas) @ values / max(side @ lexes.areas, 1e-12) for side in (inside, outside))
    return (values - low) / max(high - low, 1e-6)


def _part_at(lex: int, region: np.ndarray, lexes: Lexes) -> np.ndarray:
    region[lex] = True
    parts = label_parts(region, lexes.edges)
    return parts == parts[lex]
