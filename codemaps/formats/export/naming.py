"""Ids for labels and names for files."""

import re
from collections import Counter
from collections.abc import Mapping, Sequence
from pathlib import PurePosixPath

from codemaps.formats.tables import shared_depth


class ClassIds(dict[str, int]):
    """Label to id. A label that was not given gets the next id."""

    def __init__(self, classes: Mapping[int, str] | None = None, background: int = 0) -> None:
        super().__init__({name: int(id) for id, name in sorted((classes or {}).items())})
        self.background = background

    def __missing__(self, label: str) -> int:
        return self.setdefault(label, max([self.background, *self.values()]) + 1)


def relative_names(paths: Sequence[str]) -> list[str]:
    """Each path from the deepest folder that they all share, with forward slashes."""
    split = [
        [part for part in re.split(r"[/\\]", path.split("?")[0] if "://" in path else path) if part.strip(".")]
        for path in paths
    ]
    shared = shared_depth([parts[:-1] for parts in split])
    return ["/".join(parts[shared:]) for parts in split]


def file_stems(places: Sequence[tuple[str, int]]) -> list[str]:
    """A relative name without suffix for each (path, page), distinct and allowed on every file system."""
    stems, taken = [], set()
    copies: Counter[str] = Counter()
    for name, (_, page) in zip(relative_names([path for path, _ in places]), places, strict=True):
        safe = PurePosixPath(re.sub(r'[<>:"|?*\x00-\x1f]', "_", name) or "image")
        stem = base = str(safe.with_suffix("")) + (f"_page{page}" if page else "")
        while stem.casefold() in taken:
            copies[base.casefold()] += 1
            stem = f"{base}_{copies[base.casefold()] + 1}"
        taken.add(stem.casefold())
        stems.append(stem)
    return stems
