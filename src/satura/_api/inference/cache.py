"""A folder of entries that many processes share, with a limit on its size.

KEY/            an entry, which appears by one rename and is never changed
KEY.partial/    an entry that is being written, under its lock
KEY.json        a small note
locks/XY        held while an entry whose key starts with XY is made

Readers take no lock. An entry that is evicted under them looks damaged, and is made again.
"""

from __future__ import annotations

import fcntl
import json
import logging
import os
import re
import shutil
import stat
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from satura._user_cache import user_cache
from satura.ir.errors import OptionError

_log = logging.getLogger("satura")

_DEFAULT_BYTES = 10 * 10**9
_UNITS = {"": 1, "k": 10**3, "m": 10**6, "g": 10**9, "t": 10**12}
#: Nothing else in the folder is ever removed.
_OWN_NAME = re.compile(r"[0-9a-f]{64}(\.json|\.partial)?")
#: A writer that has been silent for so long was killed.
_ABANDONED_SECONDS = 3600


@dataclass(frozen=True)
class Cache:
    """The methods that write raise OSError."""

    folder: Path
    most_bytes: int

    @staticmethod
    def configured(folder: str | os.PathLike[str] | None) -> Cache | None:
        """None if it is turned off, or if someone else could put machine code into it."""
        root = Path(folder or user_cache())
        cache = Cache(root.absolute() / "sessions", _most_bytes())
        if not cache.most_bytes:
            return None
        try:
            cache.folder.mkdir(0o755, parents=True, exist_ok=True)
            status = cache.folder.stat()
        except OSError as error:
            _log.warning("the cache %s is not used: %s", cache.folder, error.strerror)
            return None
        if status.st_uid not in (0, os.geteuid()) or status.st_mode & stat.S_IWOTH:
            _log.warning("the cache %s is not used: other users can write to it", cache.folder)
            return None
        return cache

    def entry(self, key: str) -> Path:
        """Where it is, if it exists. It now counts as recently used."""
        return self._used(key)

    def note(self, key: str) -> Any:
        """None if it is missing or damaged."""
        try:
            return json.loads(self._used(f"{key}.json").read_bytes())
        except (OSError, ValueError):
            return None

    def write_note(self, key: str, data: Any) -> None:
        (self.folder / f"{key}.json").write_text(json.dumps(data))

    @contextmanager
    def making(self, key: str) -> Iterator[None]:
        """Waits for any process or thread that is making it. Linux frees a dead one's lock."""
        with ExitStack() as held:
            with suppress(OSError):  # a folder that cannot be written needs no lock
                (self.folder / "locks").mkdir(exist_ok=True)
                file = held.enter_context((self.folder / "locks" / key[:2]).open("ab"))
                fcntl.flock(file, fcntl.LOCK_EX)
                held.callback(fcntl.flock, file, fcntl.LOCK_UN)  # a fork may have the file open
            yield

    def write_entry(self, key: str, write: Callable[[Path], None]) -> None:
        """Replaces any entry of that key, and then evicts the least recently used."""
        partial = self.folder / f"{key}.partial"
        _remove(partial)
        try:
            partial.mkdir(0o755)
            write(partial)
            if (size := _size(partial)) > self.most_bytes:
                raise OSError(f"its {size:,} bytes are more than SATURA_CACHE_SIZE allows")
            _remove(self.folder / key)
            partial.rename(self.folder / key)
        finally:
            _remove(partial)
        self._evict(kept=key)

    def _used(self, name: str) -> Path:
        path = self.folder / name
        with suppress(OSError):
            os.utime(path)
        return path

    def _evict(self, kept: str) -> None:
        found = []
        for path in self.folder.iterdir():
            with suppress(OSError):  # another process has removed it
                if _OWN_NAME.fullmatch(path.name):
                    found.append((path.name == kept, path.stat().st_mtime, _size(path), path))
        total = 0
        for _, used, size, path in sorted(found, reverse=True):
            if path.suffix == ".partial":
                if time.time() - used > _ABANDONED_SECONDS:
                    _remove(path)
            elif total + size > self.most_bytes:
                _remove(path)
            else:
                total += size


def _most_bytes() -> int:
    text = os.environ.get("SATURA_CACHE_SIZE") or str(_DEFAULT_BYTES)
    match = re.fullmatch(r"([0-9]+(?:\.[0-9]+)?) *(?:([kmgt])(i?))?b?", text.strip().lower())
    if not match:
        raise OptionError(f"SATURA_CACHE_SIZE must be a size such as 500MB or 0, not {text!r}")
    unit = match[2] or ""
    return int(float(match[1]) * (1024 ** list(_UNITS).index(unit) if match[3] else _UNITS[unit]))


def _size(path: Path) -> int:
    return sum(file.stat().st_size for file in (path.iterdir() if path.is_dir() else [path]))


def _remove(path: Path) -> None:
    shutil.rmtree(path, ignore_errors=True)
    with suppress(OSError):
        path.unlink()
