"""A saved result as a zip file: the service's archive, or a folder that somebody zipped."""

from __future__ import annotations

import os
import shutil
import tempfile
import weakref
import zipfile
from pathlib import Path, PurePosixPath

from satura._api import folder as layout
from satura._api.arrays import ZIP_ERRORS
from satura._api.saved import Saved
from satura.ir.errors import LoadError, damaged


def is_archive(path: Path) -> bool:
    """By its start, so that one whose end is missing is called damaged."""
    if not path.is_file():
        return False
    with path.open("rb") as file:
        return file.read(2) == b"PK"


def open_archive(path: Path) -> Saved:
    """Its files stay in a temporary folder for as long as the result is in use."""
    folder = Path(tempfile.mkdtemp(prefix="satura-"))
    try:
        unpack(path, folder)
        saved = Saved(folder)
    except BaseException as error:
        shutil.rmtree(folder)
        if isinstance(error, LoadError):
            raise LoadError(str(error).replace(str(folder), str(path))) from None
        raise
    weakref.finalize(saved, _remove, folder, os.getpid())
    return saved


def unpack(path: Path, folder: Path) -> list[str]:
    """Writes the files that lie beside the manifest, and gives their names with that one last."""
    try:
        with zipfile.ZipFile(path) as archive:
            members = {PurePosixPath(x.filename): x for x in archive.infolist() if not x.is_dir()}
            places = [x.parent for x in members if x.name == layout.MANIFEST]
            if len(places) != 1:
                raise LoadError(
                    f"{path} holds {len(places) or 'no'} saved results; it must have one "
                    f"{layout.MANIFEST}, as the service's archive of a job does"
                )
            files = {x.name: member for x, member in members.items() if x.parent == places[0]}
            for name, member in files.items():
                with archive.open(member) as source, (folder / name).open("xb") as file:
                    shutil.copyfileobj(source, file)
    except (*ZIP_ERRORS, OSError) as error:
        if isinstance(error, OSError) and error.errno:  # the one for bad bzip2 data has none
            raise
        raise damaged(path, str(error)) from None
    return sorted(files, key=lambda name: name == layout.MANIFEST)


def _remove(folder: Path, owner: int) -> None:
    if os.getpid() == owner:  # and not a fork, whose parent still reads it
        shutil.rmtree(folder, ignore_errors=True)
