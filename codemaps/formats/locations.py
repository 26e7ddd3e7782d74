"""Where an image's bytes are: a file, an S3 object, a URL, or a member of a tar shard in a file or bucket."""

import os
import re
import stat
from pathlib import Path
from urllib.parse import urlsplit

from codemaps.errors import ImageError, InputError, NotFoundError
from codemaps.remote import Options, bucket_errors, connect_bucket, object_stamp, split_bucket

MAX_FILE_BYTES = 4 << 30
MAX_DOWNLOAD_BYTES = 256 << 20
MEMBER = ".tar::"  # shard.tar::member.jpg
_SIGNATURE = re.compile(
    r"x-amz-.*|x-goog-.*|.*(sig|signature|token|secret|password|accesskeyid|api_?key)|expires", re.I
)


def is_web(location: str) -> bool:
    return location.lower().startswith(("http://", "https://"))


def is_remote(location: str) -> bool:
    return location.startswith("s3://") or is_web(location)


def canonical(location: str | os.PathLike[str]) -> str:
    """The one spelling that a store knows an image by: absolute, links resolved, and without credentials."""
    text = os.fspath(location)
    if is_web(text):
        url = urlsplit(text)
        query = "&".join(pair for pair in url.query.split("&") if not _SIGNATURE.fullmatch(pair.partition("=")[0]))
        return url._replace(netloc=url.netloc.rpartition("@")[2], query=query, fragment="").geturl()
    if text.startswith("s3://"):
        split_bucket(text)
        return text
    if "://" in text or "\0" in text:
        raise InputError(f"{text.partition('://')[0]!r} is no usable location; give a path, s3:// or http(s)://")
    shard, mark, member = text.partition(MEMBER)
    resolved = os.path.realpath(os.path.expanduser(shard + ".tar" if mark else text))  # noqa: PTH111
    return f"{resolved}::{member}" if mark else resolved


def container(location: str) -> str:
    """The file or object that holds the bytes."""
    shard, mark, _ = location.partition(MEMBER)
    return shard + ".tar" if mark else location


def is_under(location: str, folder: str) -> bool:
    """Whether a canonical location is `folder`, or lies in that folder, prefix or shard."""
    return location == folder or location.startswith((folder + "/", folder + os.sep, folder + "::"))


def stamp(location: str, options: Options | None = None) -> tuple[int, int]:
    """Size and modification time in ns of a file or S3 object. A URL is taken never to change."""
    if is_web(location):
        return 0, 0
    if location.startswith("s3://"):
        bucket, key = split_bucket(location)
        with bucket_errors(f"cannot read {location}", OSError):
            return object_stamp(connect_bucket(bucket, options or Options()).head(key))
    status = Path(location).stat()
    if not stat.S_ISREG(status.st_mode):
        raise ImageError(f"{location} is not a regular file")
    return status.st_size, status.st_mtime_ns


def read_bytes(location: str, options: Options | None = None, span: tuple[int, int] | None = None) -> bytes:
    """The whole file, or the (offset, length) `span` of it."""
    if is_web(location):
        return _download(location)
    try:
        offset, length = span or (0, stamp(location, options)[0])
        if length > MAX_FILE_BYTES:
            raise ImageError(f"{location} has {length:,} bytes and the limit is {MAX_FILE_BYTES:,}; split the image")
        if not location.startswith("s3://"):
            with Path(location).open("rb") as file:
                file.seek(offset)
                return file.read(length)
        bucket, key = split_bucket(location)
        with bucket_errors(f"cannot read {location}", OSError):
            connection = connect_bucket(bucket, options or Options())
            return bytes(connection.get_range(key, start=offset, length=length)) if length else b""
    except FileNotFoundError:
        raise NotFoundError(f"{location} does not exist; check the path") from None


def _download(url: str) -> bytes:
    import httpx

    data = bytearray()
    try:
        with httpx.stream("GET", url, follow_redirects=True, timeout=30) as response:
            if not response.is_success:
                raise NotFoundError(f"{canonical(url)} answered HTTP {response.status_code}; check the address")
            for chunk in response.iter_bytes():
                data += chunk
                if len(data) > MAX_DOWNLOAD_BYTES:
                    raise ImageError(f"{canonical(url)} is over {MAX_DOWNLOAD_BYTES:,} bytes; download it first")
    except (httpx.HTTPError, httpx.InvalidURL) as error:
        raise NotFoundError(f"cannot fetch {canonical(url)} ({type(error).__name__}); check the address") from None
    return bytes(data)
