"""Findings out, streamed, to the files that other tools read."""

import json
import os
import shutil
import tempfile
from collections.abc import Callable, Iterable, Iterator, Mapping
from functools import partial
from pathlib import Path

from codemaps.errors import ExistsError, InputError
from codemaps.formats.export import coco, folders, tabular
from codemaps.formats.export.naming import ClassIds
from codemaps.formats.export.tabular import to_arrow
from codemaps.formats.findings import Finding
from codemaps.formats.pictures import contact_sheet
from codemaps.formats.report import report_html

__all__ = ["FORMATS", "chosen_format", "export", "to_arrow"]

_Writer = Callable[[Iterable[Finding], Path, ClassIds], None]


def _write_jsonl(findings: Iterable[Finding], path: Path, _: ClassIds) -> None:
    with path.open("w", encoding="utf-8") as out:
        out.writelines(json.dumps(finding.to_json()) + "\n" for finding in findings)


def _write_html(findings: Iterable[Finding], path: Path, _: ClassIds) -> None:
    with path.open("w", encoding="utf-8", errors="replace") as out:
        out.writelines(report_html(findings))


def _write_sheet(findings: Iterable[Finding], path: Path, _: ClassIds, query: Finding | None = None) -> None:
    if _BY_SUFFIX.get(path.suffix.lower()) != "sheet":
        raise InputError(f"a contact sheet is a picture, so end {path.name} with .png, .jpg or .webp")
    contact_sheet(findings, query).save(path, quality=90)


_FILES: dict[str, _Writer] = {
    "coco": coco.write_coco,
    "jsonl": _write_jsonl,
    "csv": tabular.write_csv,
    "parquet": tabular.write_parquet,
    "sheet": _write_sheet,
    "html": _write_html,
}
_FOLDERS: dict[str, _Writer] = {
    "masks": folders.write_masks,
    "labelmaps": folders.write_label_maps,
    "yolo": folders.write_yolo,
    "cutouts": folders.write_cutouts,
}
_BY_SUFFIX = {".json": "coco", ".jsonl": "jsonl", ".csv": "csv", ".parquet": "parquet", ".html": "html"}
_BY_SUFFIX |= dict.fromkeys((".png", ".jpg", ".jpeg", ".webp"), "sheet")
FORMATS = (*_FILES, *_FOLDERS)


def chosen_format(path: Path, format: str | None) -> str:
    """The one that is named, or else the one that the suffix implies."""
    format = format.lower() if format else _BY_SUFFIX.get(path.suffix.lower())
    if format not in FORMATS:
        problem = f"there is no format {format!r}" if format else f"the name {path.name!r} implies no format"
        raise InputError(f"{problem}; choose one of {', '.join(FORMATS)}")
    return format


def export(
    findings: Iterable[Finding],
    path: str | os.PathLike,
    format: str | None = None,
    *,
    overwrite: bool = False,
    classes: Mapping[int, str] | None = None,
    background: int = 0,
    query: Finding | None = None,
) -> Path:
    """Write `findings` as `format`, which a file's suffix implies. An export that fails leaves nothing behind.

    `classes` gives the ids of labels, which are otherwise numbered from 1 as they appear. A contact sheet
    starts with `query`.
    """
    target = Path(path).expanduser().absolute()
    format = chosen_format(target, format)
    is_folder = format in _FOLDERS
    if target.exists() and target.is_dir() != is_folder:
        raise ExistsError(f"{format} is written as a {'folder' if is_folder else 'file'}, but {target} is not one")
    if not overwrite and target.exists() and (not is_folder or any(target.iterdir())):
        raise ExistsError(f"{target} exists; choose another name, or pass --overwrite (overwrite=True)")

    photos: set[str] = set()

    def noting_photos() -> Iterator[Finding]:
        for finding in findings:
            if target.exists():
                photos.add(os.path.realpath(finding.path).casefold())
            yield finding

    home = target if is_folder and target.exists() else target.parent
    home.mkdir(parents=True, exist_ok=True)
    staging = Path(tempfile.mkdtemp(prefix=".export-", dir=home))
    try:
        draft = staging / target.name
        if is_folder:
            draft.mkdir()
        write = partial(_write_sheet, query=query) if format == "sheet" else (_FILES | _FOLDERS)[format]
        write(noting_photos(), draft, ClassIds(classes, background))
        _publish(draft, target, photos)
    finally:
        shutil.rmtree(staging)
    return target


def _publish(draft: Path, target: Path, photos: set[str]) -> None:
    """Into an existing folder files move one by one, so that nothing else in it is lost."""
    moves = [(draft, target)]
    if target.is_dir():
        moves = [(file, target / file.relative_to(draft)) for file in draft.rglob("*") if file.is_file()]
    for _, new in moves:
        if os.path.realpath(new).casefold() in photos:
            raise ExistsError(f"{new} is one of the photos that were searched; export somewhere else")
    for old, new in moves:
        new.parent.mkdir(parents=True, exist_ok=True)
        old.replace(new)
