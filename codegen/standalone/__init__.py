"""Compiled code as a shared library, an object file, a C header and a program that uses them."""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence
from pathlib import Path

from satura.codegen.linker import link
from satura.codegen.standalone.containers import object_file, shared_library
from satura.codegen.standalone.example import example_text
from satura.codegen.standalone.header import header_text
from satura.codegen.standalone.interface import EXPORTS, WEAK_EXPORTS, c_functions, interface_object
from satura.codegen.standalone.tables import tables_data, tables_of
from satura.ir.interface import Interface
from satura.ir.native import WEIGHTS_FILE, NativeCode
from satura.ir.target.features import Architecture


def write_standalone(
    folder: str | os.PathLike[str],
    code: NativeCode,
    interface: Interface | None = None,
    shapes: Mapping[str, Sequence[int]] | None = None,
) -> list[str]:
    """Adds the files to a folder that `save_native` has filled, and returns their names.

    The library accepts the weights file that is there now, and no other. `interface` has the names
    that the model gives its dynamic dimensions, and `shapes` are those that main.c runs.
    """
    folder, architecture = Path(folder), Architecture.of(code.target.triple)
    image = link([interface_object(code, folder / WEIGHTS_FILE)], code.image)
    needed = ["libc.so.6"] + ["libm.so.6"] * bool(image.imports.keys() - c_functions())
    tables = tables_of(code, interface)
    files = {
        "model.so": shared_library(
            image, EXPORTS + WEAK_EXPORTS, tables_data(tables), needed, architecture
        ),
        "model.o": object_file(image, EXPORTS, WEAK_EXPORTS, architecture),
        "model.h": header_text(code, tables).encode(),
        "main.c": example_text(code, shapes or {}).encode(),
    }
    for name, contents in files.items():
        (folder / name).unlink(missing_ok=True)  # a running program may have the old one mapped
        (folder / name).write_bytes(contents)
    return list(files)
