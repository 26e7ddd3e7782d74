"""Findings as HTML that needs no other file: a gallery for notebooks, and a whole report."""

import base64
from collections.abc import Iterable, Iterator
from html import escape

from codemaps.errors import CodemapsError
from codemaps.formats.findings import Finding
from codemaps.formats.pictures import Palette, caption, image_bytes, thumbnail

_STYLE = """<style>
.codemaps{display:grid;grid-template-columns:repeat(auto-fill,minmax(240px,1fr));gap:14px;font:13px/1.5 system-ui}
.codemaps figure{margin:0;border-radius:10px;overflow:hidden;background:#1b2128;color:#97a3ae}
.codemaps img{display:block;width:100%;aspect-ratio:4/3;object-fit:contain;margin:0}
.codemaps figcaption,.codemaps p{padding:8px 12px;overflow-wrap:anywhere;text-align:left}
.codemaps b{float:right;margin-left:8px;color:#eef2f5}
.codemaps small{display:block}
</style>"""
_HEAD = """<!doctype html><html lang="en"><meta charset="utf-8"><title>Codemaps results</title>
<meta name="viewport" content="width=device-width,initial-scale=1">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; img-src data:; style-src 'unsafe-inline'">
<body style="margin:24px;background:#101418;color:#eef2f5;font-family:system-ui"><h1>Codemaps results</h1>"""


def gallery_html(findings: Iterable[Finding]) -> str:
    return "".join(_gallery(findings))


def report_html(findings: Iterable[Finding]) -> Iterator[str]:
    yield _HEAD
    yield from _gallery(findings)
    yield "</body></html>\n"


def _gallery(findings: Iterable[Finding]) -> Iterator[str]:
    palette, empty = Palette(), True
    yield _STYLE + '<div class="codemaps">\n'
    for finding in findings:
        empty = False
        yield _figure(finding, palette)
    yield "<p>Nothing was found.</p></div>" if empty else "</div>"


def _figure(finding: Finding, palette: Palette) -> str:
    name = escape(caption(finding))
    try:
        jpeg = image_bytes(thumbnail(finding, palette=palette), "JPEG", quality=85, subsampling=0)
        picture = f'<img alt="{name}" src="data:image/jpeg;base64,{base64.b64encode(jpeg).decode()}">'
    except (CodemapsError, OSError) as error:
        picture = f"<p>{escape(str(error))}</p>"
    labels = dict.fromkeys(instance.label for instance in finding.instances)
    legend = " ".join(f'<span style="color:{palette[label]}">{escape(label)}</span>' for label in labels)
    details = escape(", ".join(f"{key}: {value}" for key, value in finding.metadata.items()))
    return (
        f'<figure>{picture}<figcaption title="{escape(finding.path)}"><b>{finding.score:.2f}</b>{name}'
        f"<small>{legend} {details}</small></figcaption></figure>\n"
    )
