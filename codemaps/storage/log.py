"""The numbered sequence of manifests, and the marker that makes a folder a store."""

import json
from contextlib import suppress
from typing import Any

from xxhash import xxh3_64_hexdigest

from codemaps.errors import CorruptionError, ExistsError, NotFoundError, StaleError, StoreError
from codemaps.storage.backend import Backend
from codemaps.storage.parts import KINDS, METADATA, group_json

FORMAT_VERSION = 1
_MARKER = group_json({"format": "codemaps", "version": FORMAT_VERSION})
_HINT = f"manifests/{METADATA}"
_EXPIRED = group_json({})


def is_store(marker: bytes) -> bool:
    return b'"format":"codemaps"' in marker


class Log:
    def __init__(self, backend: Backend) -> None:
        self._backend = backend

    def start(self) -> None:
        """Lay out an empty store, or finish laying out one whose creation was cut short."""
        others = [name for name in self._backend.children("") if not name.startswith(".")]
        if others and not (METADATA in others and is_store(self._backend.get(METADATA))):
            raise ExistsError(f"{self._backend.location} holds other files; give a new or empty folder as the store")
        self._backend.put(METADATA, _MARKER)
        for kind in ("manifests", *KINDS):
            self._backend.put(f"{kind}/{METADATA}", group_json({}))

    def newest(self, known: int | None = None) -> int:
        """The highest manifest number. Numbers have no gaps, so one look suffices when nothing is new."""
        number = self._hinted() if known is None else known
        step = 1
        while step:
            if self._backend.exists(_key(number + step)):
                number, step = number + step, step * 2
            else:
                step //= 2
        return number

    def version(self, number: int) -> object:
        return self._backend.version(_key(number))

    def read(self, number: int) -> dict[str, Any]:
        try:
            data = self._backend.get(_key(number))
        except FileNotFoundError:
            raise self._corruption(_key(number), "is missing") from None
        if data == _EXPIRED:
            raise StaleError(f"version {number} of {self._backend.location} has expired; open the store again")
        with suppress(ValueError, KeyError, TypeError):
            plain = json.loads(data)["attributes"]["manifest"]
            if data == _serialise(plain):
                return plain
        raise self._corruption(_key(number), "is damaged")

    def append(self, plain: dict[str, Any]) -> bool:
        """Try to take the manifest's number. False means that another writer has it."""
        key, data = _key(plain["number"]), _serialise(plain)
        try:
            self._backend.put(key, data, exclusive=True)
        except (FileExistsError, StoreError) as error:
            # A put that was retried, or whose reply was lost, may have succeeded.
            taken = self._backend.exists(key)
            if not taken and isinstance(error, StoreError):
                raise
            if not taken or self._backend.get(key) != data:
                return False
        with suppress(StoreError):
            self._backend.put(_HINT, group_json({"at_least": plain["number"]}))
        return True

    def expire(self, number: int) -> None:
        """Empty a manifest. Its number stays taken, or a stalled writer would commit into the gap unseen."""
        self._backend.put(_key(number), _EXPIRED)

    def is_whole(self, number: int) -> bool:
        """False once it has expired."""
        with suppress(FileNotFoundError):
            return self._backend.get(_key(number)) != _EXPIRED
        return False

    def check(self) -> list[str]:
        """What is wrong with the manifests before the newest, and with the groups that hold the parts."""
        problems = []
        for number in range(self.newest()):
            try:
                self.read(number)
            except StaleError:
                continue
            except CorruptionError as error:
                problems.append(str(error).partition(";")[0])
        for key in (f"{kind}/{METADATA}" for kind in KINDS):
            if not self._backend.exists(key) or self._backend.get(key) != group_json({}):
                problems.append(f"{self._backend.location}/{key} is damaged or missing")
        return problems

    def mend(self) -> None:
        """Put right what `check` finds. No reader needs an earlier manifest."""
        for number in range(self.newest()):
            try:
                with suppress(StaleError):
                    self.read(number)
            except CorruptionError:
                self.expire(number)
        for kind in KINDS:
            self._backend.put(f"{kind}/{METADATA}", group_json({}))

    def _hinted(self) -> int:
        location = self._backend.location
        try:
            marker = self._backend.get(METADATA)
        except (FileNotFoundError, NotADirectoryError):
            marker = b""
        if marker == _MARKER:
            with suppress(FileNotFoundError, ValueError, KeyError, TypeError):
                return int(json.loads(self._backend.get(_HINT))["attributes"]["at_least"])
        numbers = [int(name) for name in self._backend.children("manifests") if name.isdecimal()]
        if marker != _MARKER:
            with suppress(ValueError, KeyError, TypeError):
                version = json.loads(marker)["attributes"]["version"]
                if is_store(marker.replace(b" ", b"")) and version > FORMAT_VERSION:
                    raise StoreError(
                        f"{location} has format version {version} and this Codemaps reads up to {FORMAT_VERSION}; "
                        "upgrade Codemaps"
                    )
            if numbers:
                raise self._corruption(METADATA, "is damaged or missing")
        # A writer that died can leave a manifest's folder without the manifest.
        for number in sorted(numbers, reverse=True):
            if self._backend.exists(_key(number)):
                return number
        raise NotFoundError(f"there is no store at {location}; make one with `codemaps index` or codemaps.create()")

    def _corruption(self, key: str, fault: str) -> CorruptionError:
        return CorruptionError(f"{self._backend.location}/{key} {fault}; restore it from a copy of the store")


def _key(number: int) -> str:
    return f"manifests/{number:012d}/{METADATA}"


def _serialise(plain: dict[str, Any]) -> bytes:
    return group_json(
        {"checksum": xxh3_64_hexdigest(json.dumps(plain, separators=(",", ":")).encode()), "manifest": plain}
    )
