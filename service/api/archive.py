"""A result as a zip file that is never stored: the artifacts, between headers made on demand.

Nothing is compressed, so the length and each byte's place follow from the job's record alone.
"""

from __future__ import annotations

import io
import zipfile

from satura.service.store.results import StoredResult

#: Literal bytes, or the name of an artifact.
Part = bytes | str


def archive_parts(result: StoredResult) -> list[Part]:
    job = result.job
    parts: list[Part] = []
    members, offset = [], 0
    for name, size in job.artifacts.items():
        member = zipfile.ZipInfo(name, (job.finished_at or job.created_at).timetuple()[:6])
        member.external_attr = 0o100644 << 16
        member.file_size = member.compress_size = size
        member.CRC = result.crc32(name)
        member.header_offset = offset
        header = member.FileHeader(zip64=size > zipfile.ZIP64_LIMIT)
        members.append(member)
        parts += [header, name]
        offset += len(header) + size
    tail = _Tail(offset)
    with zipfile.ZipFile(tail, "w") as archive:  # closing it writes the directory
        archive.filelist += members
    return [*parts, tail.getvalue()]


class _Tail(io.BytesIO):
    """The end of a file whose first `start` bytes are elsewhere."""

    def __init__(self, start: int) -> None:
        super().__init__()
        self._start = start

    def tell(self) -> int:
        return self._start + super().tell()

    def seek(self, position: int, whence: int = 0) -> int:
        raise io.UnsupportedOperation
