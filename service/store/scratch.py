"""Local folders for uploads and unfinished results, which are cleared even after `kill -9`."""

from __future__ import annotations

import secrets
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from satura.service.store.locks import FileLocks


class Scratch:
    """A folder is in use for as long as the lock of the same name is held."""

    def __init__(self, root: Path) -> None:
        self._folders = root / "folders"
        self._folders.mkdir(parents=True, exist_ok=True)
        self._locks = FileLocks(root / "locks")

    @contextmanager
    def folder(self) -> Iterator[Path]:
        path = self._folders / secrets.token_hex(8)
        with self._locks.hold(path.name):
            path.mkdir(parents=True)
            try:
                yield path
            finally:
                shutil.rmtree(path, ignore_errors=True)

    def clear_abandoned(self) -> None:
        for path in self._folders.iterdir():
            with self._locks.hold(path.name, wait=False) as abandoned:
                if abandoned:
                    shutil.rmtree(path, ignore_errors=True)
