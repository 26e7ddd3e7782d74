"""Connections to S3, for stores and for sources, with credentials kept out of every message."""

import io
import os
from collections.abc import Iterator
from contextlib import contextmanager
from functools import lru_cache
from typing import IO, TYPE_CHECKING, Any

from codemaps.errors import InputError

if TYPE_CHECKING:
    from obstore.store import S3Store

_FSSPEC_NAMES = {
    "key": "access_key_id",
    "secret": "secret_access_key",
    "token": "session_token",
    "anon": "skip_signature",
    "endpoint_url": "endpoint",
}


class Options(dict[str, Any]):
    """Connection options. Dask logs the arguments of a failed task, so these never print their values."""

    def __repr__(self) -> str:
        return f"Options({', '.join(self)})"


def split_bucket(url: str) -> tuple[str, str]:
    bucket, _, key = url.removeprefix("s3://").partition("/")
    if not bucket or "@" in bucket or ":" in bucket:
        raise InputError("write an S3 address as s3://bucket/prefix, and give its endpoint and keys as options")
    return bucket, key


def connect_bucket(bucket: str, options: Options) -> "S3Store":
    given = ((_FSSPEC_NAMES.get(name, name), str(value)) for name, value in options.items() if value is not None)
    return _connect(bucket, tuple(given))


@lru_cache(maxsize=16)
def _connect(bucket: str, options: tuple[tuple[str, str], ...]) -> "S3Store":
    from obstore.store import S3Store

    config: dict[str, Any] = {name.lower().removeprefix("aws_"): value for name, value in options}
    config.pop("allow_http", None)  # an http:// endpoint says so itself
    endpoint = config.get("endpoint") or config.get("endpoint_url") or os.environ.get("AWS_ENDPOINT_URL", "")
    with bucket_errors(f"cannot connect to s3://{bucket}", InputError):
        return S3Store(
            bucket,
            client_options={"allow_http": endpoint.startswith("http://")},
            retry_config={"max_retries": 6},
            **config,
        )


@contextmanager
def bucket_errors(action: str, kind: type[Exception]) -> Iterator[None]:
    """Turn obstore's errors, which run to many lines and may quote the server's reply, into one line of `kind`."""
    from obstore.exceptions import BaseError

    try:
        yield
    except BaseError as error:
        cause = str(error).split("<?xml")[0].splitlines()[0].rstrip(": ")
        raise kind(f"{action}: {cause}; check the endpoint, region and keys") from None


def object_stamp(meta: Any) -> tuple[int, int]:
    """Size and time in ns, to the second: a listing gives finer times than a HEAD, and the two must agree."""
    return meta["size"], int(meta["last_modified"].timestamp()) * 10**9


def open_object(url: str, options: Options) -> IO[bytes]:
    """A seekable, buffered file over an S3 object."""
    import obstore

    bucket, key = split_bucket(url)
    with bucket_errors(f"cannot read {url}", OSError):
        return io.BufferedReader(_Object(url, obstore.open_reader(connect_bucket(bucket, options), key)), 1 << 20)


class _Object(io.RawIOBase):
    """obstore's reader is no `io` class, and tarfile needs one."""

    def __init__(self, url: str, reader: Any) -> None:
        self._url, self._reader = url, reader

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = 0) -> int:
        return self._reader.seek(offset, whence)

    def readinto(self, buffer: Any) -> int:
        with bucket_errors(f"cannot read {self._url}", OSError):
            data = self._reader.read(max(0, min(len(buffer), self._reader.size - self._reader.tell())))
        buffer[: len(data)] = memoryview(data)
        return len(data)
