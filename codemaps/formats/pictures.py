"""Findings as pictures: outlined thumbnails, cut-outs and contact sheets."""

import io
import math
from collections.abc import Iterable
from itertools import islice
from pathlib import PurePath

import numpy as np
from PIL import Image

from codemaps.errors import CodemapsError, InputError
from codemaps.formats.findings import Finding
from codemaps.formats.images import reduced_size
from codemaps.formats.lettering import lettering, paste_centred
from codemaps.formats.rle import decode_rle

MAX_SHEET_IMAGES = 500
COLOURS = ("#2ee6a6", "#ffc53d", "#ff6bb3", "#5cb8ff", "#b69cff", "#ff8a4c", "#c6f24e", "#5ff0f0")

_PAPER, _CARD, _INK, _FAINT = "#101418", "#1b2128", "#eef2f5", "#97a3ae"
_TILE, _GAP, _CAPTION = (320, 240), 14, 32
_DIMMED = 0.5


class Palette(dict[str, str]):
    """Gives each label the next colour when it is first asked for."""

    def __missing__(self, label: str) -> str:
        return self.setdefault(label, COLOURS[len(self) % len(COLOURS)])


def thumbnail(finding: Finding, side: int = 320, palette: Palette | None = None) -> Image.Image:
    """The photo with its instances outlined and the rest dimmed."""
    palette = Palette() if palette is None else palette
    photo = Image.fromarray(finding.pixels(side))
    picture = photo.point(lambda level: round(level * _DIMMED)) if finding.instances else photo
    for instance in finding.instances:
        mask = decode_rle(instance.rle, photo.size)
        picture.paste(photo, mask=Image.fromarray(mask))
        picture.paste(palette[instance.label], mask=Image.fromarray(_rim(mask, max(2, max(photo.size) // 250))))
    return picture


def cutout(finding: Finding) -> Image.Image:
    """The found pixels at full size, cropped to their box, on transparency."""
    x0, y0, x1, y1 = finding.box
    if not x1:
        raise InputError(f"nothing was found in {finding.path}, so there is nothing to cut out")
    mask = decode_rle(finding.rle, box=finding.box)[..., None]
    pixels = finding.pixels(None)[y0:y1, x0:x1]
    return Image.fromarray(np.concatenate([pixels * mask, mask * np.uint8(255)], axis=2))


def contact_sheet(findings: Iterable[Finding], query: Finding | None = None) -> Image.Image:
    """A grid of outlined thumbnails with their names and scores, after the query if that is given."""
    shown = list(islice(findings, MAX_SHEET_IMAGES + 1))
    if len(shown) > MAX_SHEET_IMAGES:
        raise InputError(f"a contact sheet holds at most {MAX_SHEET_IMAGES} images; ask for fewer, or export HTML")
    palette = Palette()
    cards = [_card(finding, f"{finding.score:.2f}", palette) for finding in shown]
    if query is not None:
        cards.insert(0, _card(query, "query", Palette({item.label: COLOURS[1] for item in query.instances})))
    cards = cards or [_notice("Nothing was found")]
    columns = min(len(cards), max(4, math.isqrt(len(cards))))
    step_x, step_y = cards[0].width + _GAP, cards[0].height + _GAP
    sheet = Image.new("RGB", (columns * step_x + _GAP, math.ceil(len(cards) / columns) * step_y + _GAP), _PAPER)
    for number, card in enumerate(cards):
        sheet.paste(card, (_GAP + number % columns * step_x, _GAP + number // columns * step_y))
    return sheet


def image_bytes(image: Image.Image, format: str, **options: int) -> bytes:
    image.save(out := io.BytesIO(), format, **options)
    return out.getvalue()


def caption(finding: Finding) -> str:
    return PurePath(finding.path).name + (f" (page {finding.page})" if finding.page else "")


def _rim(mask: np.ndarray, width: int) -> np.ndarray:
    inner = mask
    for _ in range(width):
        padded = np.pad(inner, 1)
        inner = inner & padded[:-2, 1:-1] & padded[2:, 1:-1] & padded[1:-1, :-2] & padded[1:-1, 2:]
    return mask & ~inner


def _notice(text: str) -> Image.Image:
    card = Image.new("RGB", (_TILE[0], _TILE[1] + _CAPTION), _CARD)
    paste_centred(card, _FAINT, lettering(text, 14), (_TILE[0] // 2, _TILE[1] // 2))
    return card


def _card(finding: Finding, mark: str, palette: Palette) -> Image.Image:
    width, height = reduced_size(finding.size, _TILE[0])
    try:
        picture = thumbnail(finding, max(1, int(max(width, height) * min(1, _TILE[1] / height))), palette)
    except (CodemapsError, OSError):
        card = _notice("The photo has changed or is gone")
    else:
        card = _notice("")
        card.paste(picture, ((_TILE[0] - picture.width) // 2, (_TILE[1] - picture.height) // 2))
    name, score = lettering(caption(finding), 14, _TILE[0] - 70), lettering(mark, 14)
    top = _TILE[1] + (_CAPTION - name.height) // 2
    card.paste(_FAINT, (7, top), name)
    card.paste(_INK, (_TILE[0] - 7 - score.width, top), score)
    return card
