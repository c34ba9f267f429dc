"""Files in an object store, through fsspec."""

from __future__ import annotations

import tempfile
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import BinaryIO, cast

import fsspec

from satura.service.problems import Kind, is_disk_full

#: The most that one request fetches, and that a snapshot keeps in memory.
_CHUNK_BYTES = 16 * 2**20


@contextmanager
def _reachable() -> Iterator[None]:
    """Each fsspec back end has errors of its own, and to a client they all mean "try later"."""
    try:
        yield
    except Exception as error:
        if isinstance(error, FileNotFoundError) or is_disk_full(error):
            raise
        raise Kind.UNAVAILABLE.error(f"the store cannot be used: {type(error).__name__}") from error


class BucketFiles:
    """Implements `Files`. An object store writes each object atomically by itself."""

    def __init__(self, url: str) -> None:
        # Other machines write here too, so no listing may be remembered.
        self._system, root = fsspec.url_to_fs(url, use_listings_cache=False)
        self._root = root.rstrip("/")

    def _path(self, key: str) -> str:
        return f"{self._root}/{key}"

    @_reachable()
    def snapshot(self, key: str, span: range) -> BinaryIO:
        """A copy, since an object that is deleted is gone for its readers too."""
        with ExitStack() as on_error:
            copy = on_error.enter_context(tempfile.SpooledTemporaryFile(_CHUNK_BYTES))
            for start in span[::_CHUNK_BYTES]:
                stop = min(start + _CHUNK_BYTES, span.stop)
                copy.write(self._system.cat_file(self._path(key), start=start, end=stop))
            copy.seek(0)
            on_error.pop_all()
        return cast(BinaryIO, copy)

    @_reachable()
    def read(self, key: str) -> bytes:
        return self._system.cat_file(self._path(key))

    def write(self, key: str, content: bytes, check: Callable[[], None] = lambda: None) -> None:
        check()
        with _reachable():
            self._system.pipe_file(self._path(key), content)

    def fence(self, key: str) -> None:
        """A request that is on its way cannot be called back."""

    @_reachable()
    def names(self, key: str) -> list[str]:
        try:
            paths = self._system.ls(self._path(key), detail=False)
        except FileNotFoundError:
            return []
        return [path.rstrip("/").rpartition("/")[2] for path in paths]

    @_reachable()
    def sizes(self, key: str) -> dict[str, int]:
        try:
            entries = self._system.ls(self._path(key), detail=True)
        except FileNotFoundError:
            return {}
        return {entry["name"].rpartition("/")[2]: entry["size"] for entry in entries}

    # The methods below go file by file: fsspec's bulk calls read "*" and "[" in a name as a glob.

    @_reachable()
    def remove(self, key: str) -> None:
        for path in self._system.find(self._path(key)):
            with suppress(FileNotFoundError):
                self._system.rm_file(path)

    @_reachable()
    def put_folder(self, source: Path, key: str) -> None:
        for file in source.rglob("*"):
            if file.is_file():
                self._system.put_file(str(file), self._path(f"{key}/{file.relative_to(source)}"))

    @_reachable()
    def get_folder(self, key: str, scratch: Path) -> Path:
        folder, prefix = scratch / "copy", self._path(key) + "/"
        for path in self._system.find(prefix):
            file = folder / path.removeprefix(prefix)
            file.parent.mkdir(parents=True, exist_ok=True)
            self._system.get_file(path, str(file))
        return folder.resolve(strict=True)
