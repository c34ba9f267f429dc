"""Reads a stored result, and lets no byte through that differs from what the job wrote.

A file's checksums are its CRC-32 up to the end of each block. So any block can be checked alone,
and the last one is the CRC-32 of the whole file.
"""

from __future__ import annotations

import errno
import json
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import BinaryIO

from satura.service.store.files import Files
from satura.service.store.records import Job

#: Stored records depend on this.
BLOCK_BYTES = 4 * 2**20

_MANIFEST = "satura.json"
#: The errors that tell of damage to one file, and not of a store that is out of reach.
_UNREADABLE = (errno.EIO, errno.EISDIR, errno.ENOTDIR, errno.EBADMSG)


class Damage(Exception):
    """A stored file is not as it was written. The text says which, and how."""


def checksums(file: BinaryIO) -> list[int]:
    sums = [0]
    while block := file.read(BLOCK_BYTES):
        sums.append(zlib.crc32(block, sums[-1]))
    return sums[1:]


@dataclass(frozen=True)
class Output:
    """The folder that a run has made, and what its record will say of the files."""

    folder: Path
    sizes: dict[str, int]
    checksums: dict[str, list[int]]

    @classmethod
    def of(cls, folder: Path) -> Output:
        sizes, sums = {}, {}
        for path in sorted(folder.iterdir()):
            with path.open("rb") as file:
                sums[path.name], sizes[path.name] = checksums(file), file.tell()
        return cls(folder, sizes, sums)


class StoredResult:
    """Each method raises `Damage` for what it finds."""

    def __init__(self, files: Files, job: Job) -> None:
        self.job = job
        self._files = files
        self._key = f"jobs/{job.id}/artifacts"

    def check_sizes(self) -> None:
        """Takes one listing, and reads nothing."""
        found = self._files.sizes(self._key)
        for name, size in self.job.artifacts.items():
            if name not in found:
                raise Damage(f"{name} is missing")
            if found[name] != size:
                raise Damage(f"{name} has {found[name]:,} bytes in place of {size:,}")

    def check(self) -> None:
        for name in self.job.artifacts:
            self.open(name).close()

    def check_copy(self, folder: Path) -> None:
        for name, expected in self.job.checksums.items():
            with readable(name), (folder / name).open("rb") as file:
                if checksums(file) != expected:
                    raise _altered(name)

    def crc32(self, name: str) -> int:
        return _of_whole_file(self.job.checksums[name])

    def read(self, name: str) -> bytes:
        with self.open(name) as excerpt:
            return b"".join(excerpt)

    def open(self, name: str, span: range | None = None) -> Excerpt:
        """Checks the bytes in `span`, which then stay readable even if the job is deleted."""
        size = self.job.artifacts[name]
        span = range(size) if span is None else span
        blocks = range(span.start // BLOCK_BYTES, -(-span.stop // BLOCK_BYTES))
        with readable(name):
            file = self._files.snapshot(
                f"{self._key}/{name}",
                range(blocks.start * BLOCK_BYTES, min(blocks.stop * BLOCK_BYTES, size)),
            )
        excerpt = Excerpt(name, file, self.job.checksums[name], blocks, span)
        try:
            for _ in excerpt:
                pass
        except BaseException:
            excerpt.close()
            raise
        return excerpt

    def first_checksums(self) -> dict[str, list[int]]:
        """For a record that has none. The result's own manifest vouches for the model's files."""
        sums = {}
        for name, size in self.job.artifacts.items():
            with readable(name), self._files.snapshot(f"{self._key}/{name}", range(size)) as file:
                sums[name] = checksums(file)
        try:
            with readable(_MANIFEST):
                manifest = json.loads(self._files.read(f"{self._key}/{_MANIFEST}"))
            for name, expected in manifest["crc32"].items():
                if _of_whole_file(sums[name]) != expected:
                    raise _altered(name)
        except (ValueError, KeyError, TypeError, AttributeError):
            raise _altered(_MANIFEST) from None
        return sums


class Excerpt:
    """A span of an open artifact. Iterating gives its bytes, and checks them on the way."""

    def __init__(self, name: str, file: BinaryIO, sums: list[int], blocks: range, span: range):
        self._name, self._file, self._blocks, self._span = name, file, blocks, span
        self._sums = [0, *sums]
        self._start = file.tell()

    def __iter__(self) -> Iterator[bytes]:
        self._file.seek(self._start)
        for index in self._blocks:
            with readable(self._name):
                block = self._file.read(BLOCK_BYTES)
            if [zlib.crc32(block, self._sums[index])] != self._sums[index + 1 : index + 2]:
                raise _altered(self._name)
            offset = index * BLOCK_BYTES
            yield block[max(0, self._span.start - offset) : self._span.stop - offset]

    def __enter__(self) -> Excerpt:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        self._file.close()


def _of_whole_file(sums: list[int]) -> int:
    return sums[-1] if sums else 0


def _altered(name: str) -> Damage:
    return Damage(f"{name} has been altered")


@contextmanager
def readable(name: str) -> Iterator[None]:
    """Turns the errors that tell of a lost file into `Damage`."""
    try:
        yield
    except FileNotFoundError:
        raise Damage(f"{name} is missing") from None
    except OSError as error:
        if error.errno in _UNREADABLE:
            raise Damage(f"{name} cannot be read: {error.strerror}") from None
        raise
