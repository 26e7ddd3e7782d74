"""Text files in, and text fit to go out."""

import io
import json
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Any

from codemaps.errors import CodemapsError, InputError, NotFoundError

TextSource = str | os.PathLike | bytes


def source_name(source: TextSource) -> str:
    return "the file" if isinstance(source, bytes) else os.fspath(source)


def encodable(text: str) -> str:
    """A file name that is not UTF-8 holds surrogates, which no table or font takes. They become escapes."""
    return text.encode(errors="backslashreplace").decode()


@contextmanager
def open_text(source: TextSource) -> Iterator[IO[str]]:
    """UTF-8, or the Unicode encoding that a byte-order mark names. Every kind of line ending reads as one."""
    try:
        stream = io.BytesIO(source) if isinstance(source, bytes) else Path(source).open("rb")  # noqa: SIM115
    except FileNotFoundError:
        raise NotFoundError(f"there is no file {source_name(source)}; check the path") from None
    with stream:
        encoding = json.detect_encoding(stream.read(4))
        stream.seek(0)
        try:
            yield io.TextIOWrapper(stream, encoding)
        except UnicodeDecodeError:
            raise InputError(f"{source_name(source)} is not UTF-8; save it again as UTF-8 (CSV UTF-8)") from None


def read_lines(source: TextSource) -> Iterator[tuple[int, str]]:
    """The numbered, stripped lines that are neither blank nor comments."""
    with open_text(source) as text:
        for number, line in enumerate(text, 1):
            if (line := line.strip().strip("\x1a")) and line != "#" and not line.startswith("# "):
                yield number, line


def read_json(source: TextSource) -> Any:
    with open_text(source) as text:
        content = text.read()
    with malformed(source_name(source), "JSON"):
        return json.loads(content)


@contextmanager
def malformed(where: object, kind: str) -> Iterator[None]:
    """Turn the errors of picking a parsed file apart into one that names the file."""
    try:
        yield
    except CodemapsError:
        raise
    except (LookupError, TypeError, ValueError, AttributeError, SyntaxError, RecursionError, OverflowError) as error:
        cause = f"{error} is missing" if isinstance(error, KeyError) else " ".join(str(error).split())
        raise InputError(f"{where} is not valid {kind} ({cause}); fix it or export it again") from error
