"""Reads and writes NumPy's files, which are never pickled."""

from __future__ import annotations

import lzma
import tokenize
import zipfile
import zlib
from collections.abc import Mapping
from pathlib import Path
from typing import BinaryIO

import numpy as np

from satura.ir.dtypes import Array
from satura.ir.errors import InputError

#: zipfile raises RuntimeError for a member that is encrypted, or compressed in an unknown way.
ZIP_ERRORS = (zipfile.BadZipFile, zlib.error, lzma.LZMAError, EOFError, RuntimeError, ValueError)
_NPY_ERRORS = (ValueError, EOFError, OverflowError, tokenize.TokenError)


def read_arrays(file: str | Path, subject: str) -> Array | dict[str, Array]:
    """The array of a .npy file, or those of a .npz file by name. Errors call it `subject`."""
    try:
        with open(file, "rb") as stream:
            loaded = np.load(stream, allow_pickle=False)
            if isinstance(loaded, np.ndarray):
                return loaded
            arrays = dict(loaded)
        if all(isinstance(array, np.ndarray) for array in arrays.values()):
            return arrays
    except OSError as error:
        raise InputError(f"cannot read {subject}: {error.strerror or error}") from None
    except MemoryError:
        raise InputError(f"{subject} declares an array that does not fit in memory") from None
    except (*_NPY_ERRORS, *ZIP_ERRORS):
        pass
    raise InputError(f"{subject} is not a .npy or .npz file of plain arrays")


def write_arrays(file: Path | BinaryIO, arrays: Mapping[str, Array]) -> None:
    """As `np.savez`, which cannot take the name "file". Equal arrays give equal bytes."""
    with zipfile.ZipFile(file, "w") as archive:
        for name, array in arrays.items():
            with archive.open(zipfile.ZipInfo(f"{name}.npy"), "w", force_zip64=True) as member:
                np.save(member, array, allow_pickle=False)
