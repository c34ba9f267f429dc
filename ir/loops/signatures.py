"""The types that each function of the loop IR takes and gives."""

from __future__ import annotations

from collections.abc import Sequence

from satura.ir.dtypes import DType
from satura.ir.errors import InvalidIRError
from satura.ir.loops.syntax import Fn, VectorType

_FLOATS = frozenset({DType.F32, DType.F64})
_INTEGERS = frozenset(dtype for dtype in DType if dtype.is_integer)
_NUMBERS = _FLOATS | _INTEGERS
_BITS = _INTEGERS | {DType.BOOL}
_COMPARISONS = (Fn.EQ, Fn.NE, Fn.LT, Fn.LE)

#: For the functions whose operands have one type: how many there are, and their element types.
_UNIFORM = {
    **dict.fromkeys((Fn.ADD, Fn.SUB, Fn.MUL, Fn.DIV, Fn.REM), (2, _NUMBERS)),
    **dict.fromkeys((Fn.NEG, Fn.ABS), (1, _NUMBERS)),
    **dict.fromkeys((Fn.MAX, Fn.MIN, *_COMPARISONS), (2, _NUMBERS | _BITS)),
    **dict.fromkeys((Fn.SQRT, Fn.FLOOR, Fn.CEIL, Fn.ROUND), (1, _FLOATS)),
    **dict.fromkeys((Fn.AND, Fn.OR, Fn.XOR), (2, _BITS)),
    **dict.fromkeys((Fn.SHL, Fn.SHR), (2, _INTEGERS)),
    Fn.FMA: (3, _NUMBERS),
    Fn.NOT: (1, _BITS),
    Fn.SCALE: (2, frozenset({DType.F32})),
}
_DOT_FACTORS = {DType.F32: (DType.BF16, DType.BF16), DType.I32: (DType.U8, DType.I8)}


def check_signature(fn: Fn, operands: Sequence[VectorType], result: VectorType) -> None:
    if not operands or not _accepts(fn, list(operands), result):
        raise InvalidIRError(f"{fn} does not map ({', '.join(map(str, operands))}) to {result}")


def _accepts(fn: Fn, operands: list[VectorType], result: VectorType) -> bool:
    first, *rest = operands
    flags = VectorType(DType.BOOL, result.lanes)
    if fn in _UNIFORM:
        count, dtypes = _UNIFORM[fn]
        expected = VectorType(DType.BOOL, first.lanes) if fn in _COMPARISONS else first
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
        case Fn.DOT if result.dtype in _DOT_FACTORS:
            factors = [
                VectorType(x, 4 * result.lanes // x.bytes) for x in _DOT_FACTORS[result.dtype]
            ]
            return operands == [result, *factors]
    return False
