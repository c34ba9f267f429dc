"""Reads inputs from NumPy's files, which are never unpickled."""

from __future__ import annotations

import lzma
import tokenize
import zipfile
import zlib
from pathlib import Path

import numpy as np

from satura.ir.dtypes import Array
from satura.ir.errors import InputError

#: zipfile raises RuntimeError for a member that is encrypted, or compressed in an unknown way.
_DAMAGED = (ValueError, EOFError, OverflowError, RuntimeError, tokenize.TokenError)
_DAMAGED_ARCHIVE = (zipfile.BadZipFile, zlib.error, lzma.LZMAError)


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
    except (*_DAMAGED, *_DAMAGED_ARCHIVE):
        pass
    raise InputError(f"{subject} is not a .npy or .npz file of plain arrays")
