"""Which photo a label belongs to. Labels name photos loosely: by stem, or by a path on another machine."""

import re
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence

from codemaps.errors import InputError
from codemaps.formats.images import IMAGE_SUFFIXES
from codemaps.formats.tables import shared_depth

_Parts = tuple[str, ...]
_LABEL_ENDING = re.compile(r"[_.-](mask|masks|label|labels|seg|segmentation|gt|l)$")


def match_names(names: Sequence[tuple[str, str, str]], paths: Iterable[str]) -> dict[str, int]:
    """For each path that has one, the number of its label among `names`, which are (name, alias, label file)."""
    spellings = [[_parts(name), _parts(alias)] if alias else [_parts(name)] for name, alias, _ in names]
    for options in spellings:
        *folders, stem = options[0]
        options.append((*folders, _LABEL_ENDING.sub("", stem)))
    wanted = {option[-1] for options in spellings for option in options}
    order: dict[str, int] = {}
    endings: dict[_Parts, list[str]] = defaultdict(list)
    for path in paths:
        if path not in order and (parts := _parts(path))[-1] in wanted:
            order[path] = len(order)
            for start in range(len(parts)):
                endings[parts[start:]].append(path)

    chosen = [next((option for option in options if option[-1:] in endings), None) for options in spellings]
    namesakes = Counter(parts[-1] for parts in chosen if parts)
    claims: dict[str, list[tuple[tuple[int, ...], int]]] = defaultdict(list)
    for number, found in enumerate(chosen):
        if found is None:
            continue
        name, _, origin = names[number]
        ending = next(found[start:] for start in range(len(found)) if found[start:] in endings)
        ranked = sorted(((_closeness(name, origin, path), path) for path in endings[ending]), reverse=True)
        # With namesakes about, a photo in another folder is another photo.
        if len(ending) == 1 < len(found) and namesakes[found[-1]] > 1 and not _shares_folder(found, ranked[0][1]):
            continue
        if len(ranked) > 1 and ranked[0][0] == ranked[1][0]:
            raise InputError(
                f"the label {name} fits both {ranked[1][1]} and {ranked[0][1]}; "
                "arrange or name the labels by the same subfolders as the photos"
            )
        claims[ranked[0][1]].append(((found is spellings[number][0], len(ending), *ranked[0][0]), number))
    return {path: _best_claim(path, claims[path], names) for path in sorted(claims, key=order.__getitem__)}


def _best_claim(path: str, claims: list[tuple[tuple[int, ...], int]], names: Sequence[tuple[str, str, str]]) -> int:
    claims.sort(reverse=True)
    if len(claims) > 1 and claims[0][0] == claims[1][0]:
        first, second = (f"{names[number][0]} in {names[number][2]}" for _, number in claims[:2])
        raise InputError(f"{path} is labelled twice, as {first} and as {second}; remove one")
    return claims[0][1]


def _parts(path: str) -> _Parts:
    plain = unicodedata.normalize("NFC", path).casefold()
    *folders, name = [part for part in re.split(r"[/\\]", plain) if part.strip(".")] or [""]
    stem, dot, suffix = name.rpartition(".")
    return (*folders, stem if dot + suffix in IMAGE_SUFFIXES and stem else name)


def _shares_folder(name: _Parts, path: str) -> bool:
    """As train/labels/1.txt and train/images/1.jpg do."""
    return len(name) > 2 and _parts(path)[-3:-2] == name[-3:-2]


def _closeness(name: str, origin: str, path: str) -> tuple[int, ...]:
    """Of several photos that end alike: the one named exactly, then the one that lies nearest the label."""
    near = shared_depth([_parts(origin)[:-1], _parts(path)[:-1]])
    file = re.split(r"[/\\]", name)[-1]
    return _shares_folder(_parts(name), path), path.casefold().endswith(file.casefold()), near, path.endswith(file)
