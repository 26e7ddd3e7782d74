"""From a rough mark to the object that it means: the one inside a box, or under a click."""

import numpy as np

from codemaps.core.appearance import Lexes, Marked
from codemaps.core.completion import label_parts


def object_in_box(lexes: Lexes, cover: np.ndarray) -> Marked:
    """`cover` is the share of each lex that lies in the box."""
    return Marked(lexes, cover, 1 - cover)


def object_under(lexes: Lexes, lex: int) -> Marked:
    """The object that holds `lex`."""
    likeness = lexes.units @ lexes.units[lex]
    parts = label_parts(likeness >= (1 + np.median(likeness)) / 2 * likeness[lex], lexes.edges)
    inside = (parts == parts[lex]).astype(np.float32)
    return Marked(lexes, inside, (likeness <= np.median(likeness)) * (1 - inside))
