"""Wraps a linked image in an ELF file: a shared library, or an object for a linker."""

from __future__ import annotations

import struct
from collections.abc import Sequence
from dataclasses import dataclass, field
from enum import IntEnum

from satura.codegen import elf, linker
from satura.codegen.elf import ALLOCATED, EXECUTABLE, WRITABLE, SectionHeader, SectionKind
from satura.ir.native import Image, aligned
from satura.ir.target.features import Architecture

_IDENTITY = b"\x7fELF\x02\x01\x01"  # 64 bits, little-endian, version 1
_RELOCATABLE, _SHARED = 1, 3
_GLOBAL_OBJECT, _GLOBAL_FUNCTION, _WEAK_FUNCTION = 0x11, 0x12, 0x22
_INFO_IS_A_SECTION = 0x40
_READ, _WRITE, _EXECUTE = 4, 2, 1
#: aarch64 code finds its constants by 4 KB pages, so an image must start on one.
_IMAGE_ALIGNMENT = 4096
#: Room for the file's header and the segments'.
_HEADERS_BYTES = 512
_ENTRY_BYTES = {
    SectionKind.SYMTAB: elf.SYMBOL.size,
    SectionKind.DYNSYM: elf.SYMBOL.size,
    SectionKind.RELA: elf.RELOCATION.size,
    SectionKind.DYNAMIC: 16,
    SectionKind.HASH: 4,
}


class _Segment(IntEnum):
    LOAD = 1
    DYNAMIC = 2
    STACK = 0x6474E551
    READ_ONLY_AFTER_LOADING = 0x6474E552


class _Tag(IntEnum):
    NULL = 0
    NEEDED = 1
    HASH = 4
    STRTAB = 5
    SYMTAB = 6
    RELA = 7
    RELASZ = 8
    RELAENT = 9
    STRSZ = 10
    SYMENT = 11


@dataclass(frozen=True)
class _Stub:
    code: bytes
    #: The offset, kind and addend of each of its relocations.
    fields: tuple[tuple[int, int, int], ...]


@dataclass(frozen=True)
class _Machine:
    number: int
    largest_page: int
    #: The relocation that fills a slot with a symbol's address.
    glob_dat: int
    #: The one that fills it with an address in the library itself.
    relative: int
    jump: _Stub
    jump_through_slot: _Stub


_MACHINES = {
    Architecture.X86_64: _Machine(
        number=62,
        largest_page=4096,
        glob_dat=6,
        relative=8,
        jump=_Stub(b"\xe9\0\0\0\0", ((1, linker.X86_PLT32, -4),)),
        jump_through_slot=_Stub(b"\xff\x25\0\0\0\0", ((2, linker.X86_PC32, -4),)),
    ),
    Architecture.AARCH64: _Machine(
        number=183,
        largest_page=65536,
        glob_dat=1025,
        relative=1027,
        jump=_Stub(struct.pack("<I", 0x14000000), ((0, linker.ARM_JUMP, 0),)),
        jump_through_slot=_Stub(
            struct.pack("<III", 0x90000010, 0xF9400210, 0xD61F0200),  # adrp, ldr and br on x16
            ((0, linker.ARM_PAGE, 0), (4, linker.ARM_LOAD_64, 0)),
        ),
    ),
}


@dataclass
class Data:
    """Constants of a shared library that hold pointers to each other, which an image cannot."""

    contents: bytearray = field(default_factory=bytearray)
    #: For the offset of each pointer, the offset that it points to.
    pointers: dict[int, int] = field(default_factory=dict)
    #: The offset and the size of each constant that is exported.
    symbols: dict[str, tuple[int, int]] = field(default_factory=dict)

    def add(self, *fields: bytes | int | None, name: str | None = None) -> int:
        """Appends a constant and returns its offset. An int points to an offset; None is null."""
        start = len(self.contents)
        for x in fields:
            if isinstance(x, int):
                self.pointers[len(self.contents)] = x
            self.contents += x if isinstance(x, bytes) else bytes(8)
        if name:
            self.symbols[name] = start, len(self.contents) - start
        self.contents += bytes(-len(self.contents) % 8)
        return start


def object_file(
    image: Image, exports: Sequence[str], weak: Sequence[str], architecture: Architecture
) -> bytes:
    machine, file, strings = _MACHINES[architecture], _File(), _Strings()
    code, relocations = bytearray(image.code), b""
    for number, stub in enumerate(image.imports.values(), 1):
        code[stub : stub + len(machine.jump.code)] = machine.jump.code
        for offset, kind, addend in machine.jump.fields:
            relocations += elf.RELOCATION.pack(stub + offset, kind, number, addend)
    text = file.add(".text", SectionKind.PROGBITS, code, ALLOCATED | EXECUTABLE, _IMAGE_ALIGNMENT)
    table = _symbol_table(image, exports, strings, text, 0)
    for name in weak:
        table += elf.SYMBOL.pack(strings.add(name), _WEAK_FUNCTION, 0, text, image.symbols[name], 0)
    names = file.add(".strtab", SectionKind.STRTAB, strings.data)
    symbols = file.add(".symtab", SectionKind.SYMTAB, table, link=names, info=1)
    file.add(".rela.text", SectionKind.RELA, relocations, _INFO_IS_A_SECTION, 8, symbols, text)
    file.add(".note.GNU-stack", SectionKind.PROGBITS, b"")
    return file.finish(_RELOCATABLE, machine, [])


def shared_library(
    image: Image,
    exports: Sequence[str],
    data: Data,
    needed: Sequence[str],
    architecture: Architecture,
) -> bytes:
    """Two segments: the code, then on pages of their own `data` and the loader's tables.

    It has no SONAME, so a program looks for it by the name that its linker was given. Any SONAME
    would override that, with a name that is found only through a run path or in one fixed place.
    """
    machine, file, strings = _MACHINES[architecture], _File(), _Strings()
    page, flags = machine.largest_page, ALLOCATED | WRITABLE
    text = file.add(
        ".text", SectionKind.PROGBITS, image.code, ALLOCATED | EXECUTABLE, _IMAGE_ALIGNMENT
    )
    got = file.add(".got", SectionKind.PROGBITS, bytes(8 * len(image.imports)), flags, page)
    origin, tables = file.address(text), file.address(got)

    relocations, jump = b"", machine.jump_through_slot
    for number, offset in enumerate(image.imports.values()):
        stub, slot = origin + offset, tables + 8 * number
        file.data[stub : stub + len(jump.code)] = jump.code
        for at, kind, addend in jump.fields:
            linker.relocate(file.data, stub + at, kind, slot + addend)
        relocations += elf.RELOCATION.pack(slot, machine.glob_dat, number + 1, 0)

    table = _symbol_table(image, exports, strings, text, origin)
    constants = file.add(".data.rel.ro", SectionKind.PROGBITS, data.contents, flags)
    start = file.address(constants)
    for at, to in data.pointers.items():
        relocations += elf.RELOCATION.pack(start + at, machine.relative, 0, start + to)
    for name, (at, size) in data.symbols.items():
        table += elf.SYMBOL.pack(strings.add(name), _GLOBAL_OBJECT, 0, constants, start + at, size)

    tags = [(_Tag.NEEDED, strings.add(library)) for library in needed]
    names = file.add(".dynstr", SectionKind.STRTAB, strings.data, ALLOCATED)
    symbols = file.add(".dynsym", SectionKind.DYNSYM, table, ALLOCATED, link=names, info=1)
    chain = _hash_table(len(table) // elf.SYMBOL.size)
    hashes = file.add(".hash", SectionKind.HASH, chain, ALLOCATED, link=symbols)
    rela = file.add(".rela.dyn", SectionKind.RELA, relocations, ALLOCATED, link=symbols)
    tags += [
        (_Tag.HASH, file.address(hashes)),
        (_Tag.STRTAB, file.address(names)),
        (_Tag.STRSZ, len(strings.data)),
        (_Tag.SYMTAB, file.address(symbols)),
        (_Tag.SYMENT, elf.SYMBOL.size),
        (_Tag.RELA, file.address(rela)),
        (_Tag.RELASZ, len(relocations)),
        (_Tag.RELAENT, elf.RELOCATION.size),
        (_Tag.NULL, 0),
    ]
    entries = b"".join(struct.pack("<QQ", *tag) for tag in tags)
    dynamic = file.add(".dynamic", SectionKind.DYNAMIC, entries, flags, link=names)
    table_bytes = file.pad(page) - tables
    segments = [
        _segment(_Segment.LOAD, _READ | _EXECUTE, 0, tables, page),
        _segment(_Segment.LOAD, _READ | _WRITE, tables, table_bytes, page),
        _segment(_Segment.DYNAMIC, _READ | _WRITE, file.address(dynamic), len(entries), 8),
        _segment(_Segment.READ_ONLY_AFTER_LOADING, _READ, tables, table_bytes, 1),
        _segment(_Segment.STACK, _READ | _WRITE, 0, 0, 16),
    ]
    return file.finish(_SHARED, machine, segments)


class _Strings:
    def __init__(self) -> None:
        self.data = bytearray(1)

    def add(self, text: str) -> int:
        start = len(self.data)
        self.data += text.encode() + b"\0"
        return start


class _File:
    """Sections in order. A loaded one's address is its offset in the file."""

    def __init__(self) -> None:
        self.data = bytearray(_HEADERS_BYTES)
        self._names = _Strings()
        self._sections = [SectionHeader(*[0] * len(SectionHeader._fields))]

    def add(
        self,
        name: str,
        kind: SectionKind,
        contents: bytes | bytearray,
        flags: int = 0,
        alignment: int = 8,
        link: int = 0,
        info: int = 0,
    ) -> int:
        """Appends a section, and returns its number."""
        start, offset = self._names.add(name), self.pad(alignment)
        self.data += contents
        entry = _ENTRY_BYTES.get(kind, 0)
        self._sections.append(
            SectionHeader(
                start, kind, flags, 0, offset, len(contents), link, info, alignment, entry
            )
        )
        return len(self._sections) - 1

    def address(self, section: int) -> int:
        return self._sections[section].offset

    def pad(self, alignment: int) -> int:
        self.data += bytes(aligned(len(self.data), alignment) - len(self.data))
        return len(self.data)

    def finish(self, kind: int, machine: _Machine, segments: Sequence[bytes]) -> bytes:
        names = self.add(".shstrtab", SectionKind.STRTAB, self._names.data)
        table = self.pad(8)
        for section in self._sections:
            address = section.offset if segments and section.flags & ALLOCATED else 0
            self.data += elf.SECTION_HEADER.pack(*section._replace(address=address))
        header = elf.FileHeader(
            identity=_IDENTITY,
            kind=kind,
            machine=machine.number,
            segments_offset=elf.FILE_HEADER.size if segments else 0,
            sections_offset=table,
            segment_count=len(segments),
            section_count=len(self._sections),
            names_section=names,
        )
        headers = elf.FILE_HEADER.pack(*header) + b"".join(segments)
        self.data[: len(headers)] = headers
        return bytes(self.data)


def _symbol_table(
    image: Image, exports: Sequence[str], strings: _Strings, text: int, origin: int
) -> bytes:
    """The null symbol, the imports in their order, then the exports."""
    entries = [(name, 0, 0) for name in image.imports]
    entries += [(name, text, origin + image.symbols[name]) for name in exports]
    return bytes(elf.SYMBOL.size) + b"".join(
        elf.SYMBOL.pack(strings.add(name), _GLOBAL_FUNCTION, 0, section, value, 0)
        for name, section, value in entries
    )


def _hash_table(symbols: int) -> bytes:
    """One bucket, whose chain runs from the last symbol to the first: there are only a few."""
    return struct.pack(f"<{3 + symbols}I", 1, symbols, symbols - 1, 0, *range(symbols - 1))


def _segment(kind: _Segment, access: int, start: int, size: int, alignment: int) -> bytes:
    return elf.PROGRAM_HEADER.pack(kind, access, start, start, start, size, size, alignment)
