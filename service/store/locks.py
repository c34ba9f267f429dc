"""Named locks that a process gives up by dying."""

from __future__ import annotations

import fcntl
import os
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from pathlib import Path
from typing import Protocol


class Locks(Protocol):
    #: For how long a lease may look free while its holder is alive.
    grace_seconds: float

    def hold(self, name: str, *, wait: bool = True) -> AbstractContextManager[bool]:
        """Holds a lock for the block, and says whether it was had. It always is, with `wait`."""

    def confirm(self, name: str) -> None:
        """Raises if this thread has lost a lock that it is holding, as by a long pause."""

    def lease(self, name: str) -> AbstractContextManager[bool]:
        """Tries for a lock that only shows its holder to be alive. If lost, it is taken again."""


class FileLocks:
    """Locks among the threads and processes that share a folder. None is ever lost."""

    grace_seconds = 0.0

    def __init__(self, folder: Path) -> None:
        folder.mkdir(parents=True, exist_ok=True)
        self._folder = folder

    def confirm(self, name: str) -> None:
        pass

    def lease(self, name: str) -> AbstractContextManager[bool]:
        return self.hold(name, wait=False)

    @contextmanager
    def hold(self, name: str, *, wait: bool = True) -> Iterator[bool]:
        path = self._folder / name
        while True:
            with path.open("ab") as file:
                if not _acquire(file.fileno(), wait):
                    yield False
                    return
                # A holder unlinks its file, so that none pile up. A lock on such a file is void.
                if _is_still_at(file.fileno(), path):
                    try:
                        yield True
                    finally:
                        path.unlink(missing_ok=True)
                    return


def _acquire(descriptor: int, wait: bool) -> bool:
    with suppress(BlockingIOError):
        fcntl.flock(descriptor, fcntl.LOCK_EX | (0 if wait else fcntl.LOCK_NB))
        return True
    return False


def _is_still_at(descriptor: int, path: Path) -> bool:
    with suppress(FileNotFoundError):
        return os.path.samestat(os.fstat(descriptor), path.stat())
    return False
