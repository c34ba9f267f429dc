"""Compiles the C interface: the templates beside this file, filled in for one model."""

from __future__ import annotations

import dataclasses
import re
from collections.abc import Iterable
from functools import cache
from importlib.resources import files
from pathlib import Path
from string import Template

from satura.codegen import backend, support
from satura.codegen.elf import ObjectFile, read_object
from satura.codegen.standalone.status import FAULT_BASE, STATUSES
from satura.ir.checksum import file_crc32
from satura.ir.native import MAX_THREADS, NativeCode, aligned, weights_layout
from satura.ir.target import Target
from satura.ir.target.features import FEATURES, Architecture, Word

EXPORTS = (
    "satura_create",
    "satura_create_from_memory",
    "satura_run",
    "satura_free",
    "satura_status_message",
)

_MESSAGE_BYTES = 64
_CRC32_POLYNOMIAL = 0xEDB88320
#: The bits of XCR0 by which the system says that it saves the registers of an extension.
_SAVED_REGISTERS = {"avx": 0x06, "avx512f": 0xE6}


def interface_object(code: NativeCode, weights_file: Path) -> ObjectFile:
    """Built with no extension, since it runs before the CPU has been checked."""
    offsets, size = weights_layout(code.weights)
    values = {
        **{status.name: status.code for status in STATUSES},
        **_required_bits(code.target),
        "fault_base": FAULT_BASE,
        "max_threads": MAX_THREADS,
        "input_count": len(code.inputs),
        "output_count": len(code.outputs),
        "arena_bytes": aligned(code.arena_bytes),
        "scratch_bytes": code.scratch_bytes,
        "weight_count": len(offsets),
        "weight_offsets": _array("i64", offsets),
        "weights_bytes": size,
        "weights_checksum": file_crc32(weights_file),
        "crc_tables": _array("i32", _crc_tables()),
        **_messages(),
    }
    text = Template(_source(Architecture.of(code.target.triple))).substitute(values)
    baseline = dataclasses.replace(code.target, features=frozenset())
    return read_object(backend.to_object(text, baseline, backend.Effort.FULL))


def c_functions() -> set[str]:
    """What the hand-written code imports from libc. Kernels import only from libm."""
    sources = [support.source("context", "arenas", "pool", "waiting"), *map(_source, Architecture)]
    return set(re.findall(r"^declare \w+ @(\w+)", "".join(sources), re.MULTILINE))


def _source(architecture: Architecture) -> str:
    names = "interface", "weights", "threads", architecture
    templates = (files(__package__).joinpath(f"{name}.ll.in").read_text() for name in names)
    return support.source("types") + "".join(templates)


def _required_bits(target: Target) -> dict[str, int]:
    bits = {word.name: 0 for word in Word}
    for name in target.features:
        feature = FEATURES[Architecture.of(target.triple)][name]
        bits[feature.word.name] |= 1 << feature.bit
    return bits | {"XCR0": max([0, *(_SAVED_REGISTERS.get(name, 0) for name in target.features)])}


@cache
def _crc_tables() -> list[int]:
    """Eight tables end to end: entry b of table n is the CRC of byte b and n zero bytes."""
    row, tables = list(range(256)), []
    for _ in range(8):
        for _ in range(8):
            row = [crc >> 1 ^ (_CRC32_POLYNOMIAL if crc & 1 else 0) for crc in row]
        tables += row
    return tables


def _messages() -> dict[str, int | str]:
    """Rows of one size, since a table of pointers would need relocating. The last is a default."""
    known = {status.code: status.message for status in STATUSES}
    texts = [known.get(code, "unknown status") for code in range(max(known) + 2)]
    assert all(len(text) < _MESSAGE_BYTES for text in texts)
    encoded = b"".join(text.encode().ljust(_MESSAGE_BYTES, b"\0") for text in texts)
    return {
        "messages": _array("i8", encoded),
        "message_bytes": _MESSAGE_BYTES,
        "last_message": len(texts) - 1,
    }


def _array(element: str, numbers: Iterable[int]) -> str:
    items = [f"{element} {number}" for number in numbers]
    return f"[{len(items)} x {element}] [{', '.join(items)}]"
