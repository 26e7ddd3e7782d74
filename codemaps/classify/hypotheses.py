"""Region hypotheses: unions of lexes that may be objects."""

import zipfile
from pathlib import Path, PurePath
from typing import NamedTuple

import numpy as np

from codemaps.core.codemap import Codemap
from codemaps.core.units import unit
from codemaps.core.ward import ward_merges
from codemaps.errors import InputError, NotFoundError

_MAX_GROUPS = 256  # the finest level of the hierarchy
_MAX_FILE_BYTES = 2**32


class Hypotheses(NamedTuple):
    members: np.ndarray  # (R, lexes) float32 of 0 and 1
    scores: np.ndarray | None = None  # (R, classes): an outside model's


def hierarchy(codemap: Codemap) -> Hypotheses:
    """Every group that Ward's merging of adjacent lexes passes through, from the lexes to the whole image."""
    lattice = codemap.lattice
    merges = ward_merges(unit(codemap.encodings), lattice.areas, lattice.edges)
    early = max(lattice.lexes - _MAX_GROUPS, 0)
    leaders = np.arange(lattice.lexes)
    for kept, absorbed in merges[:early][::-1]:
        leaders[absorbed] = leaders[kept]
    regions = [leaders == leader for leader in np.unique(leaders)]
    for kept, absorbed in merges[early:]:
        leaders[leaders == absorbed] = kept
        regions.append(leaders == kept)
    return Hypotheses(np.array(regions, np.float32))


def read_hypotheses(folder: str, path: str, codemap: Codemap, classes: int) -> Hypotheses:
    """From the image's .npz in `folder`, with `masks` and perhaps `scores`; or our own where it has none."""
    if not Path(folder).is_dir():
        raise NotFoundError(f"the folder of proposals {folder} is not there; restore it, or set model.proposals")
    # The deepest match wins, so a/1.jpg and b/1.jpg can have a/1.npz and b/1.npz.
    parts = PurePath(path.replace("::", "/")).parts[1:]
    names = (Path(folder, *parts[start:]).with_suffix(".npz") for start in range(len(parts)))
    file = next((name for name in names if name.is_file()), None)
    if file is None:
        return hierarchy(codemap)
    try:
        with np.load(file) as arrays:
            if sum(member.file_size for member in arrays.zip.infolist()) > _MAX_FILE_BYTES:
                raise ValueError(f"it holds over {_MAX_FILE_BYTES >> 30} GiB")
            members = codemap.regions(arrays["masks"]).astype(np.float32)
            scores = np.asarray(arrays["scores"], np.float32) if "scores" in arrays else None
    except (KeyError, ValueError, TypeError, EOFError, zipfile.BadZipFile) as error:
        raise InputError(f"cannot use {file} ({error}); it needs `masks` of shape (regions, height, width)") from error
    if scores is not None and (scores.shape != (len(members), classes) or not np.isfinite(scores).all()):
        raise InputError(f"the scores in {file} are not {len(members)} x {classes} finite numbers, regions by classes")
    used = members.any(axis=1)
    return Hypotheses(members[used], None if scores is None else scores[used]) if used.any() else hierarchy(codemap)
