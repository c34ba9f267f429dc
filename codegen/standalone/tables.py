"""The public tables of a model's tensors, as C source and as data of the shared library."""

from __future__ import annotations

import struct
from collections.abc import Iterator, Sequence
from string import ascii_letters, digits
from typing import NamedTuple

from satura.codegen.standalone.containers import Data
from satura.ir import dims
from satura.ir.dtypes import DType
from satura.ir.interface import Interface, NodeArg
from satura.ir.native import NativeCode
from satura.ir.types import TensorType

#: ONNX's names and numbers for the element types.
TYPES = {
    DType.F32: ("FLOAT", 1),
    DType.U8: ("UINT8", 2),
    DType.I8: ("INT8", 3),
    DType.U16: ("UINT16", 4),
    DType.I16: ("INT16", 5),
    DType.I32: ("INT32", 6),
    DType.I64: ("INT64", 7),
    DType.BOOL: ("BOOL", 9),
    DType.F16: ("FLOAT16", 10),
    DType.F64: ("DOUBLE", 11),
    DType.U32: ("UINT32", 12),
    DType.U64: ("UINT64", 13),
    DType.BF16: ("BFLOAT16", 16),
}
#: Stands in a shape for an extent that is not fixed.
DYNAMIC = -1

_PLAIN_BYTES = frozenset(f"{ascii_letters}{digits} _-+.:/()[],".encode())


class Entry(NamedTuple):
    name: str
    type: TensorType
    #: None for a fixed extent, and "" for a dynamic one that has no name.
    dim_names: list[str | None]


#: The entries of "input" and of "output".
Tables = dict[str, list[Entry]]


def tables_of(code: NativeCode, interface: Interface | None) -> Tables:
    """Dynamic extents get the names that `interface` declares, or without one their symbols'."""
    inputs, outputs = (interface.inputs, interface.outputs) if interface else ((), ())
    return {
        "input": [_entry(*tensor, inputs) for tensor in code.inputs],
        "output": [_entry(*tensor, outputs) for tensor in code.outputs],
    }


def declared_shape(type: TensorType) -> list[int]:
    return [dim if isinstance(dim, int) else DYNAMIC for dim in type.shape]


def c_string(text: str) -> bytes:
    return text.encode(errors="replace") + b"\0"


def tables_source(tables: Tables) -> str:
    return "\n\n".join("\n".join(_definitions(*pair)) for pair in tables.items())


def tables_data(tables: Tables) -> Data:
    """What a C compiler would make of `tables_source`."""
    data = Data()

    def text(value: str | None) -> int | None:
        return None if value is None else data.add(c_string(value))

    for role, tensors in tables.items():
        rows, dimensions = list[bytes | int | None](), []
        for name, type, dim_names in tensors:
            shape = struct.pack(f"<{type.rank}q", *declared_shape(type))
            rows += [
                text(name),
                struct.pack("<ii", TYPES[type.dtype][1], type.rank),
                data.add(shape) if type.rank else None,
                struct.pack("<Q", _bytes(type)),
            ]
            dimensions.append(data.add(*map(text, dim_names), None))
        end = None, struct.pack("<ii", TYPES[DType.F32][1], 0), None, bytes(8)
        data.add(*rows, *end, name=f"satura_{role}s")
        data.add(*dimensions, None, name=f"satura_{role}_dim_names")
    return data


def _entry(name: str, type: TensorType, declared: Sequence[NodeArg]) -> Entry:
    labels: Sequence[int | str | None] = list(map(dims.symbol_name, type.shape))
    for shape in (x.shape for x in declared if x.name == name):
        labels = shape if shape and len(shape) == type.rank else [None] * type.rank
    names = (label if isinstance(label, str) else "" for label in labels)
    return Entry(name, type, [None if isinstance(x, int) else y for x, y in zip(type.shape, names)])


def _definitions(role: str, tensors: list[Entry]) -> Iterator[str]:
    rows, dimensions = [], []
    for number, (name, type, dim_names) in enumerate(tensors):
        shape = f"satura_{role}_{number}_shape" if type.rank else "NULL"
        if type.rank:
            yield f"static const int64_t {shape}[] = {_braced(*declared_shape(type))};"
        dimensions.append(f"satura_{role}_{number}_dim_names")
        names = _braced(*map(_literal, dim_names), "NULL")
        yield f"static const char *const {dimensions[-1]}[] = {names};"
        element = f"SATURA_{TYPES[type.dtype][0]}"
        rows.append(_braced(_literal(name), element, type.rank, shape, _bytes(type)))
    yield f"static const satura_tensor satura_{role}s[] = {{"
    yield from (f"  {row}," for row in rows)
    yield "  {NULL, SATURA_FLOAT, 0, NULL, 0}\n};"
    yield f"static const char *const *const satura_{role}_dim_names[] = {{"
    yield from (f"  {names}," for names in dimensions)
    yield "  NULL\n};"


def _bytes(type: TensorType) -> int:
    return type.bytes if type.is_static else 0


def _braced(*items: object) -> str:
    return f"{{{', '.join(map(str, items))}}}"


def _literal(text: str | None) -> str:
    """A C literal of the text's UTF-8 bytes, whatever they are."""
    if text is None:
        return "NULL"
    encoded = c_string(text)[:-1]
    return '"' + "".join(chr(c) if c in _PLAIN_BYTES else f"\\{c:03o}" for c in encoded) + '"'
