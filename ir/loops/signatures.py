"""The types that each function of the loop IR takes and gives."""

from __future__ import annotations

from collections.abc import Sequence

from satura.ir.dtypes import DType
from satura.ir.errors import InvalidIRError
from satura.ir.loops.syntax import COMPARISONS, Fn, VectorType

_FLOATS = frozenset({DType.F32, DType.F64})
_INTEGERS = frozenset(dtype for dtype in DType if dtype.is_integer)
_NUMBERS = _FLOATS | _INTEGERS
_BITS = _INTEGERS | {DType.BOOL}

#: For the functions whose operands have one type: how many there are, and their element types.
_UNIFORM = {
    **dict.fromkeys((Fn.ADD, Fn.SUB, Fn.MUL, Fn.DIV, Fn.REM), (2, _NUMBERS)),
    **dict.fromkeys((Fn.NEG, Fn.ABS), (1, _NUMBERS)),
    **dict.fromkeys((Fn.MAX, Fn.MIN, *COMPARISONS), (2, _NUMBERS | _BITS)),
    **dict.fromkeys((Fn.SQRT, Fn.FLOOR, Fn.CEIL, Fn.ROUND), (1, _FLOATS)),
    **dict.fromkeys((Fn.AND, Fn.OR, Fn.XOR), (2, _BITS)),
    **dict.fromkeys((Fn.SHL, Fn.SHR), (2, _INTEGERS)),
    Fn.FMA: (3, _NUMBERS),
    Fn.NOT: (1, _BITS),
    Fn.SCALE: (2, frozenset({DType.F32})),
    Fn.SCALE_NEAR: (2, frozenset({DType.F32})),
}
_DOTS = {
    (DType.F32, DType.BF16, DType.BF16),
    (DType.I32, DType.I16, DType.I16),
    (DType.I32, DType.U8, DType.I8),
    (DType.I32, DType.I8, DType.I8),
    (DType.I16, DType.U8, DType.I8),
}


def check_signature(fn: Fn, operands: Sequence[VectorType], result: VectorType) -> None:
    if not operands or not _accepts(fn, list(operands), result):
        raise InvalidIRError(f"{fn} does not map ({', '.join(map(str, operands))}) to {result}")


def _accepts(fn: Fn, operands: list[VectorType], result: VectorType) -> bool:
    first, *rest = operands
    flags = VectorType(DType.BOOL, result.lanes)
    if fn in _UNIFORM:
        count, dtypes = _UNIFORM[fn]
        expected = VectorType(DType.BOOL, first.lanes) if fn in COMPARISONS else first
        return operands == [first] * count and first.dtype in dtypes and result == expected
    match fn:
        case Fn.SELECT:
            return first in (flags, VectorType(DType.BOOL)) and rest == [result, result]
        case Fn.CONVERT:
            return not rest and first.lanes == result.lanes
        case Fn.BITCAST:
            return not rest and first.lanes * first.dtype.bytes == result.lanes * result.dtype.bytes
        case Fn.SPLAT:
            return operands == [VectorType(result.dtype)]
        case Fn.SATURATE:
            is_narrow = result.dtype.is_integer and result.dtype.bytes <= 2
            return is_narrow and operands == [VectorType(DType.F32, result.lanes)]
        case Fn.LOOKUP:
            wanted = [VectorType(DType.F32, 16), VectorType(DType.U32, result.lanes)]
            return result.dtype is DType.F32 and operands == wanted
        case Fn.MATRIX_DOT:
            factors = [VectorType(dtype, 16) for dtype in (DType.U8, DType.I8)]
            return first == result == VectorType(DType.I32, 4) and rest == factors
        case Fn.DOT:
            widths = {x.lanes * x.dtype.bytes for x in operands}
            return (
                first == result and len(widths) == 1 and tuple(x.dtype for x in operands) in _DOTS
            )
    return False
