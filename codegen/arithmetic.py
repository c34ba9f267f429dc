"""The loop IR's functions as LLVM instructions."""

from __future__ import annotations

from collections.abc import Sequence

from satura.codegen import intrinsics
from satura.codegen.conversions import convert, from_bytes, llvm_type, to_bytes
from satura.codegen.dots import dot, matrix_dot
from satura.codegen.ssa import Function
from satura.codegen.values import I1, Value, constant
from satura.ir.dtypes import DType
from satura.ir.loops.syntax import Apply, Fn
from satura.ir.target import Target

#: For floats, signed integers, and unsigned integers or bools.
_OPCODES = {
    Fn.ADD: ("fadd", "add", "add"),
    Fn.SUB: ("fsub", "sub", "sub"),
    Fn.MUL: ("fmul", "mul", "mul"),
    Fn.DIV: ("fdiv", "sdiv", "udiv"),
    Fn.REM: ("frem", "srem", "urem"),
    Fn.AND: ("", "and", "and"),
    Fn.OR: ("", "or", "or"),
    Fn.XOR: ("", "xor", "xor"),
    Fn.SHL: ("", "shl", "shl"),
    Fn.SHR: ("", "ashr", "lshr"),
    Fn.EQ: ("fcmp oeq", "icmp eq", "icmp eq"),
    Fn.NE: ("fcmp une", "icmp ne", "icmp ne"),
    Fn.LT: ("fcmp olt", "icmp slt", "icmp ult"),
    Fn.LE: ("fcmp ole", "icmp sle", "icmp ule"),
}
_FLOAT_INTRINSICS = {
    Fn.ABS: "fabs",
    Fn.SQRT: "sqrt",
    Fn.FLOOR: "floor",
    Fn.CEIL: "ceil",
    Fn.ROUND: "rint",
}


def emit_apply(f: Function, expr: Apply, operands: Sequence[Value], target: Target) -> Value:
    fn, x, dtype = expr.fn, operands[0], expr.operands[0].type.dtype
    if fn in _FLOAT_INTRINSICS and dtype.is_float:
        return f.intrinsic(_FLOAT_INTRINSICS[fn], x.type, *operands)
    if fn in _OPCODES:
        opcode = _OPCODES[fn][0 if dtype.is_float else 1 if dtype.is_signed else 2]
        if expr.type.dtype is DType.BOOL:
            return _condition(f, opcode, x, operands[1])
        return f.binary(opcode, x, operands[1])
    match fn:
        case Fn.FMA if dtype.is_float:
            return intrinsics.fma(f, x, operands[1], operands[2], target.features)
        case Fn.FMA:
            return f.binary("add", f.binary("mul", x, operands[1]), operands[2])
        case Fn.NEG if dtype.is_float:
            return f.pure(x.type, f"fneg {x}")
        case Fn.NEG:
            return f.binary("sub", constant(x.type, 0), x)
        case Fn.ABS:
            return f.intrinsic("abs", x.type, x, constant(I1, False)) if dtype.is_signed else x
        case Fn.MAX | Fn.MIN if dtype.is_float:
            y = operands[1]
            return f.select(f.binary("fcmp olt" if fn is Fn.MAX else "fcmp ogt", x, y), y, x)
        case Fn.MAX | Fn.MIN:
            return f.intrinsic(f"{'s' if dtype.is_signed else 'u'}{fn}", x.type, *operands)
        case Fn.NOT if dtype is DType.BOOL:
            return _condition(f, "xor", x, constant(x.type, True))
        case Fn.NOT:
            return f.binary("xor", x, -1)
        case Fn.SELECT:
            return f.select(*operands)
        case Fn.CONVERT:
            return convert(f, x, dtype, expr.type.dtype, target)
        case Fn.BITCAST:
            element = "i8" if expr.type.dtype is DType.BOOL else llvm_type(expr.type).element
            return from_bytes(f, f.bitcast(to_bytes(f, x), element), expr.type.dtype)
        case Fn.SPLAT:
            return f.splat(x, expr.type.lanes)
        case Fn.SCALE | Fn.SCALE_NEAR:
            return intrinsics.scale(f, x, operands[1], target, expr.fn is Fn.SCALE_NEAR)
        case Fn.DOT:
            return dot(f, x, operands[1], operands[2], (dtype, expr.operands[1].type.dtype), target)
        case Fn.MATRIX_DOT:
            return matrix_dot(f, x, operands[1], operands[2], target.features)
        case Fn.SATURATE:
            return intrinsics.saturate(f, x, expr.type.dtype, target.features)
        case Fn.LOOKUP:
            return intrinsics.lookup(f, x, operands[1], target.features)
    raise AssertionError(f"{fn} is not defined for {dtype}")


def _condition(f: Function, opcode: str, a: Value, b: Value) -> Value:
    """Keeps track of masks that are known, or equal in all lanes: both make accesses cheaper."""
    if opcode in ("and", "or"):
        for known, other in (a, b), (b, a):
            if known.truth is not None:
                return other if known.truth == (opcode == "and") else known
    if opcode == "xor" and a.truth is not None and b.truth is not None:
        return constant(a.type, a.truth != b.truth)
    if a.scalar and b.scalar:
        return f.splat(f.binary(opcode, a.scalar, b.scalar, hoist=True), a.type.lanes)
    return f.binary(opcode, a, b)


def reduce_mask(f: Function, opcode: str, mask: Value) -> Value:
    """Whether all lanes hold ("and"), or any ("or")."""
    if mask.type.lanes == 1 or mask.scalar:
        return mask.scalar or mask
    return f.intrinsic(f"vector.reduce.{opcode}", I1, mask)
