"""Which photo a label belongs to. Labels name photos loosely: by stem, or by a path on another machine."""

import re
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from codemaps.errors import InputError
from codemaps.formats.images import IMAGE_SUFFIXES
from codemaps.formats.tables import shared_depth

_Parts = tuple[str, ...]
_LABEL_ENDING = re.compile(r"[_.-](mask|masks|label|labels|seg|segmentation|gt|l)$")


class _Claim(NamedTuple):
    rank: tuple[int, ...]  # of several labels that fit one photo, the highest wins
    label: int


class _Photos:
    """Paths, by each run of folders and stem that they end in."""

    def __init__(self, paths: Iterable[str], stems: set[str]) -> None:
        self.order: dict[str, int] = {}
        self.ending_in: dict[_Parts, list[str]] = defaultdict(list)
        self._by_home: dict[_Parts, dict[_Parts, list[str]]] = {}
        for path in paths:
            if path not in self.order and (parts := _parts(path))[-1] in stems:
                self.order[path] = len(self.order)
                for start in range(len(parts)):
                    self.ending_in[parts[start:]].append(path)

    def beside(self, name: _Parts, ending: _Parts) -> list[str]:
        """Those with this ending that share the name's home, found without going through all namesakes each time."""
        if not _home(name):
            return []
        if ending not in self._by_home:
            homes = self._by_home[ending] = defaultdict(list)
            for path in self.ending_in[ending]:
                homes[_home(_parts(path))].append(path)
        return self._by_home[ending].get(_home(name), [])


def match_names(names: Sequence[tuple[str, str, str]], paths: Iterable[str]) -> dict[str, int]:
    """For each path that has one, the number of its label among `names`, which are (name, alias, label file)."""
    spellings = [_spellings(name, alias) for name, alias, _ in names]
    photos = _Photos(paths, {option[-1] for options in spellings for option in options})
    chosen = [next((option for option in options if option[-1:] in photos.ending_in), None) for options in spellings]
    namesakes = Counter(parts[-1] for parts in chosen if parts)
    claims: dict[str, list[_Claim]] = defaultdict(list)
    for number, found in enumerate(chosen):
        if found is None:
            continue
        (name, _, origin), own = names[number], spellings[number][0]
        ending = next(found[start:] for start in range(len(found)) if found[start:] in photos.ending_in)
        # With namesakes about, a photo in another folder is another photo.
        strict = len(ending) == 1 < len(found) and namesakes[found[-1]] > 1
        candidates = photos.beside(found, ending) if strict else photos.beside(own, ending) or photos.ending_in[ending]
        if not candidates:
            continue
        (closeness, path), *rivals = sorted((_closeness(name, origin, path), path) for path in candidates)[::-1]
        if rivals and rivals[0][0] == closeness:
            raise InputError(
                f"the label {name} fits both {rivals[0][1]} and {path}; "
                "arrange or name the labels by the same subfolders as the photos"
            )
        claims[path].append(_Claim((found is own, len(ending), *closeness), number))
    return {path: _best_claim(path, claims[path], names) for path in sorted(claims, key=photos.order.__getitem__)}


def _spellings(name: str, alias: str) -> list[_Parts]:
    """In order of preference."""
    *folders, stem = own = _parts(name)
    return [own, *([_parts(alias)] if alias else []), (*folders, _LABEL_ENDING.sub("", stem))]


def _best_claim(path: str, claims: list[_Claim], names: Sequence[tuple[str, str, str]]) -> int:
    claims.sort(reverse=True)
    if len(claims) > 1 and claims[0].rank == claims[1].rank:
        first, second = (f"{names[claim.label][0]} in {names[claim.label][2]}" for claim in claims[:2])
        raise InputError(f"{path} is labelled twice, as {first} and as {second}; remove one")
    return claims[0].label


def _parts(path: str) -> _Parts:
    plain = unicodedata.normalize("NFC", path).casefold()
    *folders, name = [part for part in re.split(r"[/\\]", plain) if part.strip(".")] or [""]
    stem, dot, suffix = name.rpartition(".")
    return (*folders, stem if dot + suffix in IMAGE_SUFFIXES and stem else name)


def _home(parts: _Parts) -> _Parts:
    """The folder above a file's own, if any: train/labels/1.txt and train/images/1.jpg share theirs."""
    return parts[-3:-2]


def _closeness(name: str, origin: str, path: str) -> tuple[int, ...]:
    """Of several photos that end alike: one in the same home, one named exactly, then the one nearest the label."""
    home, parts, file = _home(_parts(name)), _parts(path), re.split(r"[/\\]", name)[-1]
    near = shared_depth([_parts(origin)[:-1], parts[:-1]])
    return bool(home) and home == _home(parts), path.casefold().endswith(file.casefold()), near, path.endswith(file)
