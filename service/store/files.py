"""Files under slash-separated keys: the interface that the job store needs, and a local folder."""

from __future__ import annotations

import os
import secrets
import shutil
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import BinaryIO, Protocol


class Files(Protocol):
    """A missing key raises FileNotFoundError, except where a method says otherwise."""

    def snapshot(self, key: str, span: range) -> BinaryIO:
        """A file that stands at `span`'s first byte, and gives all of it even if the key goes."""

    def read(self, key: str) -> bytes: ...

    def write(self, key: str, content: bytes, check: Callable[[], None] = ...) -> None:
        """Replaces a file atomically and durably, unless `check` raises at the last moment."""

    def fence(self, key: str) -> None:
        """Makes the writes to a folder that have passed their check fail, if the store can."""

    def names(self, key: str) -> list[str]:
        """The entries of a folder; none if it is missing."""

    def sizes(self, key: str) -> dict[str, int]:
        """The files of a folder, by name; none if it is missing."""

    def remove(self, key: str) -> None:
        """Removes a file or a folder, if it is there."""

    def put_folder(self, source: Path, key: str) -> None:
        """Stores a scratch folder durably under an unused key. It may consume `source`."""

    def get_folder(self, key: str, scratch: Path) -> Path:
        """A local folder to read the key's files from, copied under `scratch` if need be."""


class LocalFiles:
    """A folder, which several machines may share."""

    def __init__(self, root: Path) -> None:
        self.root = root

    def snapshot(self, key: str, span: range) -> BinaryIO:
        file = (self.root / key).open("rb")
        file.seek(span.start)
        return file

    def read(self, key: str) -> bytes:
        return (self.root / key).read_bytes()

    def write(self, key: str, content: bytes, check: Callable[[], None] = lambda: None) -> None:
        path = self.root / key
        path.parent.mkdir(parents=True, exist_ok=True)
        draft = path.with_name(f".{secrets.token_hex(8)}")
        try:
            draft.write_bytes(content)
            _flush(draft)
            check()
            draft.replace(path)
        finally:
            draft.unlink(missing_ok=True)
        _flush(path.parent)

    def fence(self, key: str) -> None:
        with suppress(FileNotFoundError):
            for draft in (self.root / key).glob("." + "[0-9a-f]" * 16):
                draft.unlink(missing_ok=True)

    def names(self, key: str) -> list[str]:
        try:
            return [name for name in os.listdir(self.root / key) if not name.startswith(".")]
        except (FileNotFoundError, NotADirectoryError):
            return []

    def sizes(self, key: str) -> dict[str, int]:
        found = {}
        for name in self.names(key):
            with suppress(FileNotFoundError):
                found[name] = (self.root / key / name).stat().st_size
        return found

    def remove(self, key: str) -> None:
        path = self.root / key
        with suppress(FileNotFoundError):
            if path.is_dir():
                shutil.rmtree(path)
            else:
                path.unlink()

    def put_folder(self, source: Path, key: str) -> None:
        for entry in (*source.rglob("*"), source):
            _flush(entry)
        path = self.root / key
        path.parent.mkdir(parents=True, exist_ok=True)
        source.rename(path)
        _flush(path.parent)

    def get_folder(self, key: str, scratch: Path) -> Path:
        return (self.root / key).resolve(strict=True)


def _flush(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
