"""A child's temporary folder, which is removed whichever processes are killed.

The supervisor removes it, and so does the parent. If both die, its lock dies with them, and the
next supervisor finds it abandoned.
"""

from __future__ import annotations

import fcntl
import os
import secrets
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

_PREFIX = "satura-tmp-"


def unused_path() -> Path:
    return Path(tempfile.gettempdir(), _PREFIX + secrets.token_hex(8))


@contextmanager
def temporary_folder(path: Path) -> Iterator[None]:
    clear_abandoned(path.parent)
    try:
        while True:
            path.mkdir(mode=0o700)
            # Until it is locked, another process may take it for abandoned.
            with suppress(FileNotFoundError):
                descriptor = os.open(path, os.O_RDONLY)
                fcntl.flock(descriptor, fcntl.LOCK_SH)
                if path.exists():
                    break
                os.close(descriptor)
        try:
            yield
        finally:
            os.close(descriptor)
    finally:
        remove(path)


def clear_abandoned(parent: Path) -> None:
    for path in parent.glob(f"{_PREFIX}*"):
        with suppress(OSError):
            descriptor = os.open(path, os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW)
            try:
                if os.fstat(descriptor).st_uid == os.getuid():
                    fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
                    remove(path)
            finally:
                os.close(descriptor)


def remove(path: Path) -> None:
    shutil.rmtree(path, ignore_errors=True)
