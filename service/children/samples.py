"""Reads the sample inputs of a job."""

from __future__ import annotations

import zipfile
from collections.abc import Iterator
from pathlib import Path

from satura._api.arrays import read_arrays
from satura.ir.errors import InputError
from satura.ir.interface import Feeds, Interface
from satura.service.jobs import inputs
from satura.service.problems import Kind
from satura.service.settings import variable


def read_samples() -> Iterator[Feeds]:
    for subject, file in _files():
        arrays = read_arrays(file, subject)
        assert isinstance(arrays, dict)  # `check_samples` let only archives through
        yield arrays


def check_samples(interface: Interface, most_bytes: int) -> None:
    """Nothing is unpacked until all is known to fit."""
    if sum(_unpacked_bytes(subject, file) for subject, file in _files()) > most_bytes:
        raise Kind.TOO_LARGE.error(
            f"the sample inputs unpack to more than {most_bytes:,} bytes "
            f"({variable('max_samples_size')})"
        )
    for (subject, _), feeds in zip(_files(), read_samples()):
        try:
            interface.accept(feeds)
        except InputError as error:
            raise InputError(f"{subject}: {error}") from None


def _files() -> list[tuple[str, Path]]:
    """Each with what errors call it."""
    files = sorted(inputs.SAMPLES.glob("*.npz"))
    return [(f"file {number} of sample_inputs", file) for number, file in enumerate(files, 1)]


def _unpacked_bytes(subject: str, file: Path) -> int:
    refusal = InputError(f"{subject} is not a .npz file: write it with numpy.savez")
    with file.open("rb") as stream:
        if stream.read(2) != b"PK":  # NumPy goes by the start, and zipfile by the end
            raise refusal
        try:
            with zipfile.ZipFile(stream) as archive:
                return sum(member.file_size for member in archive.infolist())
        except (zipfile.BadZipFile, NotImplementedError, ValueError, OSError):
            raise refusal from None
