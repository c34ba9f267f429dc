"""Joins position-independent object files into one image."""

from __future__ import annotations

import struct
from collections.abc import Sequence

from satura.codegen.elf import ObjectFile
from satura.ir.native import STUB_BYTES, Image, aligned

X86_PC32, X86_PLT32 = 2, 4
ARM_PREL32, ARM_PAGE, ARM_JUMP, ARM_CALL, ARM_LOAD_64 = 261, 275, 282, 283, 286
#: The low 12 bits of an address, and by how many bits each instruction scales them.
ARM_LOW_BITS = {277: 0, 278: 0, 284: 1, 285: 2, ARM_LOAD_64: 3, 299: 4}

_EMPTY = Image(b"", {}, {})


def link(objects: Sequence[ObjectFile], base: Image = _EMPTY) -> Image:
    """`base` followed by `objects`. A function that none of them defines becomes an import."""
    code, symbols, imports = bytearray(base.code), dict(base.symbols), dict(base.imports)

    def append(contents: bytes, alignment: int) -> int:
        start = aligned(len(code), alignment)
        code.extend(bytes(start - len(code)) + contents)
        return start

    placed = [{n: append(*section) for n, section in file.sections.items()} for file in objects]
    for file, starts in zip(objects, placed):
        symbols.update((name, starts[at.section] + at.offset) for name, at in file.exports.items())
    for file, starts in zip(objects, placed):
        for at, kind, to, addend in file.relocations:
            if not isinstance(to, str):
                destination = starts[to.section] + to.offset
            elif to in symbols:
                destination = symbols[to]
            else:
                if to not in imports:
                    imports[to] = append(bytes(STUB_BYTES), STUB_BYTES)
                destination = imports[to]
            relocate(code, starts[at.section] + at.offset, kind, destination + addend)
    return Image(bytes(code), symbols, imports)


def relocate(code: bytearray, at: int, kind: int, destination: int) -> None:
    """Makes the field or the instruction at `at` refer to `destination`."""
    if kind in (X86_PC32, X86_PLT32, ARM_PREL32):
        struct.pack_into("<i", code, at, destination - at)
        return
    if kind in (ARM_JUMP, ARM_CALL):
        assert abs(destination - at) < 1 << 27, "a branch reaches 128 MB"
        bits = (destination - at) >> 2 & 0x3FFFFFF
    elif kind == ARM_PAGE:
        pages = (destination >> 12) - (at >> 12)
        bits = (pages & 3) << 29 | (pages >> 2 & 0x7FFFF) << 5
    else:
        bits = (destination & 0xFFF) >> ARM_LOW_BITS[kind] << 10
    (instruction,) = struct.unpack_from("<I", code, at)
    struct.pack_into("<I", code, at, instruction | bits)
