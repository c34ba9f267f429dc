"""The C header of a standalone model."""

from __future__ import annotations

from importlib.resources import files
from string import Template, ascii_letters, digits

from satura.codegen.standalone.status import STATUSES
from satura.ir.dtypes import DType
from satura.ir.native import MAX_THREADS, NativeCode, weights_layout
from satura.ir.types import TensorType

#: ONNX's names and numbers for the element types.
_TYPES = {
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
_PLAIN_BYTES = frozenset(f"{ascii_letters}{digits} _-.:/".encode())


def header_text(code: NativeCode) -> str:
    return Template(files(__package__).joinpath("model.h.in").read_text()).substitute(
        triple=code.target.triple,
        features=" ".join(sorted(code.target.features)) or "none",
        statuses=",\n".join(f"  SATURA_{s.name} = {s.code} /* {s.message} */" for s in STATUSES),
        types=",\n".join(f"  SATURA_{name} = {number}" for name, number in _TYPES.values()),
        input_count=len(code.inputs),
        output_count=len(code.outputs),
        weights_bytes=weights_layout(code.weights)[1],
        max_threads=MAX_THREADS,
        inputs=_table("input", code.inputs),
        outputs=_table("output", code.outputs),
    )


def _table(role: str, tensors: tuple[tuple[str, TensorType], ...]) -> str:
    shapes, rows = [], []
    for number, (name, type) in enumerate(tensors):
        shape = f"satura_{role}_{number}_shape" if type.rank else "NULL"
        if type.rank:
            shapes.append(
                f"static const int64_t {shape}[] = {{{', '.join(map(str, type.shape))}}};"
            )
        fields = _string(name), f"SATURA_{_TYPES[type.dtype][0]}", type.rank, shape, type.bytes
        rows.append(f"  {{{', '.join(map(str, fields))}}},")
    opening = f"static const satura_tensor satura_{role}s[] = {{"
    return "\n".join([*shapes, opening, *rows, "  {NULL, SATURA_FLOAT, 0, NULL, 0}", "};"])


def _string(text: str) -> str:
    """A C literal of the text's UTF-8 bytes, whatever they are."""
    encoded = text.encode(errors="replace")
    return '"' + "".join(chr(c) if c in _PLAIN_BYTES else f"\\{c:03o}" for c in encoded) + '"'
