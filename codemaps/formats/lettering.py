"""Text on pictures. It is set in OpenCV's built-in font, since Pillow's lacks even accented letters."""

import unicodedata

import numpy as np
from PIL import Image

from codemaps.formats.text import encodable

_WEIGHT = 400
_MARGIN = 3  # around the letters, for an outline


def lettering(text: str, size: int, max_width: int = 2000) -> Image.Image:
    """One line of text, as a mask to paste a colour through. One that is too wide loses its start."""
    import cv2

    font, line = cv2.FontFace("sans"), " ".join(unicodedata.normalize("NFC", encodable(text)).split())[-200:]
    while True:
        width = cv2.getTextSize((0, 0), line, (0, 0), font, size, _WEIGHT)[2] + 2 * _MARGIN
        if width <= max_width or len(line) <= 4:
            break
        line = "..." + line[4:]
    mask = np.zeros((size * 5 // 4 + 2 * _MARGIN, width), np.uint8)
    cv2.putText(mask, line, (_MARGIN, _MARGIN + size), (255,), font, size, _WEIGHT)
    return Image.fromarray(mask)


def paste_centred(picture: Image.Image, colour: str, mask: Image.Image, centre: tuple[int, int]) -> None:
    picture.paste(colour, (centre[0] - mask.width // 2, centre[1] - mask.height // 2), mask)
