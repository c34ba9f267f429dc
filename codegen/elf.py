"""The records of 64-bit little-endian ELF files, and a reader of LLVM's object files."""

from __future__ import annotations

from dataclasses import dataclass
from enum import IntEnum
from struct import Struct
from typing import NamedTuple

FILE_HEADER = Struct("<16sHHIQQQIHHHHHH")
PROGRAM_HEADER = Struct("<IIQQQQQQ")
SECTION_HEADER = Struct("<IIQQQQIIQQ")
SYMBOL = Struct("<IBBHQQ")
RELOCATION = Struct("<QIIq")

WRITABLE, ALLOCATED, EXECUTABLE = 1, 2, 4


class SectionKind(IntEnum):
    NULL = 0
    PROGBITS = 1
    SYMTAB = 2
    STRTAB = 3
    RELA = 4
    HASH = 5
    DYNAMIC = 6
    DYNSYM = 11


class FileHeader(NamedTuple):
    identity: bytes
    kind: int
    machine: int
    version: int = 1
    entry: int = 0
    segments_offset: int = 0
    sections_offset: int = 0
    flags: int = 0
    size: int = FILE_HEADER.size
    segment_size: int = PROGRAM_HEADER.size
    segment_count: int = 0
    section_size: int = SECTION_HEADER.size
    section_count: int = 0
    names_section: int = 0


class SectionHeader(NamedTuple):
    name: int
    kind: int
    flags: int
    address: int
    offset: int
    size: int
    link: int
    info: int
    alignment: int
    entry_size: int


class Location(NamedTuple):
    section: int
    offset: int


class Relocation(NamedTuple):
    at: Location
    kind: int
    #: A place in the same file, or the name of a function in another.
    to: Location | str
    addend: int


@dataclass(frozen=True, eq=False)
class ObjectFile:
    #: The contents and the alignment of each section that is loaded, by number.
    sections: dict[int, tuple[bytes, int]]
    exports: dict[str, Location]
    relocations: list[Relocation]


def read_object(data: bytes) -> ObjectFile:
    file = FileHeader(*FILE_HEADER.unpack_from(data))
    listed = data[file.sections_offset :][: file.section_size * file.section_count]
    headers = [SectionHeader(*fields) for fields in SECTION_HEADER.iter_unpack(listed)]
    contents = [data[header.offset : header.offset + header.size] for header in headers]
    sections = {}
    for number, header in enumerate(headers):
        if header.flags & ALLOCATED:
            assert not header.flags & WRITABLE, "generated code keeps its state in its context"
            sections[number] = contents[number], max(header.alignment, 1)

    table = next(n for n, header in enumerate(headers) if header.kind == SectionKind.SYMTAB)
    names = contents[headers[table].link]
    symbols: list[Location | str] = []
    exports = {}
    for start, info, _, section, offset, _ in SYMBOL.iter_unpack(contents[table]):
        name = names[start : names.index(0, start)].decode()
        symbols.append(Location(section, offset) if section else name)
        if section and info >> 4:
            exports[name] = Location(section, offset)

    relocations = [
        Relocation(Location(header.info, offset), kind, symbols[symbol], addend)
        for header, entries in zip(headers, contents)
        if header.kind == SectionKind.RELA and header.info in sections
        for offset, kind, symbol, addend in RELOCATION.iter_unpack(entries)
    ]
    return ObjectFile(sections, exports, relocations)
