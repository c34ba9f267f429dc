"""Compiles the C interface: the templates beside this file, filled in for one model.

They are LLVM IR in which `$name` is a value of the model, and `@name = text "..."` a C string.
"""

from __future__ import annotations

import dataclasses
import re
from functools import cache
from importlib.resources import files
from pathlib import Path
from string import Template

from satura.codegen import backend, support
from satura.codegen.elf import ObjectFile, read_object
from satura.codegen.standalone.constants import array, byte_array, model_constants
from satura.codegen.standalone.tables import c_string
from satura.ir.checksum import file_crc32
from satura.ir.native import MAX_THREADS, SHAPES_ENTRY, NativeCode, aligned, weights_layout
from satura.ir.target import Target
from satura.ir.target.features import FEATURES, Architecture, Word

EXPORTS = (
    "satura_create",
    "satura_create_from_memory",
    "satura_run",
    "satura_free",
    "satura_status_message",
)
#: Weak in model.o, so that a program which links several models need rename only what it calls.
WEAK_EXPORTS = ("satura_infer", "satura_infer_into", "satura_infer_shapes", "satura_last_error")

#: A type must be defined before the template that uses it.
_TEMPLATES = (
    "handle",
    "tensors",
    "errors",
    "creation",
    "weights",
    "limits",
    "memory",
    "inputs",
    "outputs",
    "running",
)
_TEXT = re.compile(r'^(@\w+) = text "(.*)"$', re.MULTILINE)
#: A longer message is cut short.
_ERROR_BYTES = 4096
_BANKS = 2
_CRC32_POLYNOMIAL = 0xEDB88320
#: The bits of XCR0 by which the system says that it saves the registers of an extension.
_SAVED_REGISTERS = {"avx": 0x06, "avx512f": 0xE6}


def interface_object(code: NativeCode, weights_file: Path) -> ObjectFile:
    """Built with no extension, since it runs before the CPU has been checked."""
    offsets, size = weights_layout(code.weights)
    values = {
        **model_constants(code),
        **_required_bits(code.target),
        "max_threads": MAX_THREADS,
        "error_bytes": _ERROR_BYTES,
        "shapes_entry": SHAPES_ENTRY if code.is_dynamic else "no_sizes",
        "arenas": code.arenas,
        "all_arenas": code.arenas + _BANKS,
        "arena_bytes": aligned(code.arena_bytes),
        "scratch_bytes": code.scratch_bytes,
        "weight_count": len(offsets),
        "weight_offsets": array("i64", offsets),
        "weights_bytes": size,
        "weights_checksum": file_crc32(weights_file),
        "crc_tables": array("i32", _crc_tables()),
    }
    text = Template(_source(Architecture.of(code.target.triple))).substitute(values)
    baseline = dataclasses.replace(code.target, features=frozenset())
    return read_object(backend.to_object(text, baseline, backend.Effort.FULL))


def c_functions() -> set[str]:
    """What the hand-written code imports from libc. Kernels import only from libm."""
    sources = [support.source("context", "arenas", "pool", "waiting"), *map(_source, Architecture)]
    return set(re.findall(r"^declare \w+ @(\w+)", "".join(sources), re.MULTILINE))


def _source(architecture: Architecture) -> str:
    names = *_TEMPLATES, architecture
    templates = "".join(files(__package__).joinpath(f"{x}.ll.in").read_text() for x in names)
    return support.source("types") + _TEXT.sub(_string_constant, templates)


def _string_constant(line: re.Match[str]) -> str:
    return f"{line[1]} = private constant {byte_array(c_string(line[2]))}"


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
