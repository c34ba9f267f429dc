"""The checksum by which saved files are known to be whole."""

from __future__ import annotations

import zlib
from pathlib import Path

_CHUNK_BYTES = 1 << 20


def file_crc32(path: Path) -> int:
    """Reads in pieces, since a file of weights may be larger than the memory that is left."""
    total = 0
    with path.open("rb") as file:
        while chunk := file.read(_CHUNK_BYTES):
            total = zlib.crc32(chunk, total)
    return total
