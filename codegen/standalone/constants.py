"""The constants that describe one model to the C interface's templates, as LLVM text."""

from __future__ import annotations

import itertools
from collections.abc import Iterable, Sequence

from satura.codegen.standalone.status import STATUSES
from satura.codegen.standalone.tables import c_string, declared_shape
from satura.ir.calls import Fault
from satura.ir.native import FAULT_CODES, NativeCode

_STATUS_BYTES = 64
#: How many inputs' shapes a message gives at most.
_INPUTS_NAMED = 6


def model_constants(code: NativeCode) -> dict[str, int | str]:
    texts = _Texts()
    tables = _tensors(code, texts) | _causes(code, texts) | _statuses()
    return tables | {"texts": byte_array(texts.data)}


def array(element: str, items: Iterable[object]) -> str:
    typed = [f"{element} {item}" for item in items]
    return f"[{len(typed)} x {element}] [{', '.join(typed)}]"


def byte_array(data: bytes | bytearray) -> str:
    escaped = "".join(f"\\{byte:02X}" for byte in data)
    return f'[{len(data)} x i8] c"{escaped}"'


class _Texts:
    """Strings end to end. Tables hold their offsets, since pointers would need relocating."""

    def __init__(self) -> None:
        self.data = bytearray()
        self._offsets: dict[str, int] = {}

    def offset(self, text: str) -> int:
        if text not in self._offsets:
            self._offsets[text] = len(self.data)
            self.data += c_string(text)
        return self._offsets[text]


def _tensors(code: NativeCode, texts: _Texts) -> dict[str, int | str]:
    """A %tensor of tensors.ll.in for each input, then for each output."""
    tensors = code.inputs + code.outputs
    words = list(itertools.accumulate((type.rank for _, type in tensors), initial=0))
    late = {len(code.inputs) + number for number in code.lent_outputs}
    rows = [
        _record(texts.offset(name), type.rank, words[number], type.dtype.bytes, int(number in late))
        for number, (name, type) in enumerate(tensors)
    ]
    return {
        "tensors": array("%tensor", rows),
        "extents": array("i64", (x for _, type in tensors for x in declared_shape(type))),
        "input_count": len(code.inputs),
        "output_count": len(code.outputs),
        "tensor_count": len(tensors),
        "input_words": words[len(code.inputs)],
        "output_words": words[-1] - words[len(code.inputs)],
        "words": words[-1],
        "has_fixed_shapes": int(all(type.is_static for _, type in tensors)),
    }


def _causes(code: NativeCode, texts: _Texts) -> dict[str, int | str]:
    """A %cause of errors.ll.in for a lack of memory, for each call, then for each requirement."""

    def cause(text: str, inputs: Sequence[int] = ()) -> str:
        numbers = [*inputs, *[-1] * _INPUTS_NAMED][:_INPUTS_NAMED]
        return f"{{i32 {texts.offset(text)}, {array('i32', [*numbers, -1])}}}"

    dynamic = [number for number, (_, type) in enumerate(code.inputs) if not type.is_static]
    rows = [
        cause("", dynamic),
        *(cause(f" in {', '.join(map(repr, x.origins)) or x.kernel}") for x in code.calls),
        *(cause(f": {x.message}", x.inputs) for x in code.requirements),
    ]
    return {
        "causes": array("%cause", rows),
        "cause_inputs": _INPUTS_NAMED + 1,
        "first_requirement": 1 + len(code.calls),
    }


def _statuses() -> dict[str, int | str]:
    """Their messages are rows of one size, of which the last is a default."""
    codes = {status.name: status.code for status in STATUSES}
    known = {status.code: status.message for status in STATUSES}
    texts = [known.get(code, "unknown status") for code in range(max(known) + 2)]
    assert all(len(text) < _STATUS_BYTES for text in texts)
    faults = sorted(Fault, key=FAULT_CODES.__getitem__)
    return {
        **codes,
        "fault_statuses": array("i32", [codes["OK"], *(codes[fault.name] for fault in faults)]),
        "status_messages": byte_array(
            b"".join(x.encode().ljust(_STATUS_BYTES, b"\0") for x in texts)
        ),
        "status_bytes": _STATUS_BYTES,
        "last_status": len(texts) - 1,
    }


def _record(*fields: int) -> str:
    return f"{{{', '.join(f'i64 {field}' for field in fields)}}}"
