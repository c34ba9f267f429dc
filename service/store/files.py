"""Files under slash-separated keys: the interface that the job store needs, and a local folder."""

from __future__ import annotations

import os
import secrets
import shutil
from contextlib import suppress
from pathlib import Path
from typing import BinaryIO, Protocol


class Files(Protocol):
    """A missing key raises FileNotFoundError, except where a method says otherwise."""

    def open(self, key: str) -> BinaryIO: ...

    def read(self, key: str) -> bytes: ...

    def write(self, key: str, content: bytes) -> None:
        """Replaces a file atomically and durably."""

    def names(self, key: str) -> list[str]:
        """The entries of a folder; none if it is missing."""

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

    def open(self, key: str) -> BinaryIO:
        return (self.root / key).open("rb")

    def read(self, key: str) -> bytes:
        return (self.root / key).read_bytes()

    def write(self, key: str, content: bytes) -> None:
        path = self.root / key
        path.parent.mkdir(parents=True, exist_ok=True)
        draft = path.with_name(f".{secrets.token_hex(8)}")
        try:
            draft.write_bytes(content)
            _flush(draft)
            draft.replace(path)
        finally:
            draft.unlink(missing_ok=True)
        _flush(path.parent)

    def names(self, key: str) -> list[str]:
        try:
            return [name for name in os.listdir(self.root / key) if not name.startswith(".")]
        except FileNotFoundError:
            return []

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
