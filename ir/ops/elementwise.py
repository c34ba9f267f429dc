"""Operators that compute each element on its own.

Operands have one rank, and axes of extent 1 broadcast. Every function is total: integers wrap,
and an integer divided by zero gives zero.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass
from enum import StrEnum

import numpy as np

from satura.ir.dtypes import Array, DType, widened
from satura.ir.graph import Op, Trait
from satura.ir.types import TensorType, broadcast_shapes, require, require_same_dtype


class UnaryFn(StrEnum):
    NEG = "Neg"
    ABS = "Abs"
    SIGN = "Sign"
    RELU = "Relu"
    NOT = "Not"  # logical for bool, bitwise for integers
    FLOOR = "Floor"
    CEIL = "Ceil"
    ROUND = "Round"  # ties to even
    SQRT = "Sqrt"
    RECIPROCAL = "Reciprocal"
    EXP = "Exp"
    LOG = "Log"
    ERF = "Erf"
    TANH = "Tanh"
    SIGMOID = "Sigmoid"
    SOFTPLUS = "Softplus"
    SIN = "Sin"
    COS = "Cos"
    TAN = "Tan"
    ASIN = "Asin"
    ACOS = "Acos"
    ATAN = "Atan"
    SINH = "Sinh"
    COSH = "Cosh"
    ASINH = "Asinh"
    ACOSH = "Acosh"
    ATANH = "Atanh"
    GELU = "Gelu"
    GELU_TANH = "GeluTanh"
    SILU = "Silu"
    HARD_SWISH = "HardSwish"
    IS_NAN = "IsNaN"


class BinaryFn(StrEnum):
    ADD = "Add"
    SUB = "Sub"
    MUL = "Mul"
    DIV = "Div"  # integers truncate toward zero
    MOD = "Mod"  # has the divisor's sign
    REM = "Rem"  # has the dividend's sign
    POW = "Pow"
    MAX = "Max"  # NaN wins
    MIN = "Min"
    AND = "And"  # logical for bool, bitwise for integers
    OR = "Or"
    XOR = "Xor"
    SHIFT_LEFT = "ShiftLeft"  # a count outside the type's width shifts every bit out
    SHIFT_RIGHT = "ShiftRight"
    EQUAL = "Equal"
    LESS = "Less"
    LESS_OR_EQUAL = "LessOrEqual"


COMPARISONS = frozenset({BinaryFn.EQUAL, BinaryFn.LESS, BinaryFn.LESS_OR_EQUAL})


@dataclass(frozen=True)
class Unary(Op):
    fn: UnaryFn

    traits = Trait.ELEMENTWISE

    def infer(self, x: TensorType) -> TensorType:
        if self.fn is UnaryFn.NOT:
            allowed = not x.dtype.is_float
        elif self.fn in (UnaryFn.NEG, UnaryFn.ABS, UnaryFn.SIGN, UnaryFn.RELU):
            allowed = x.dtype is not DType.BOOL
        else:
            allowed = x.dtype.is_float
        require(allowed, f"{self.fn} is not defined for {x.dtype}")
        return TensorType(DType.BOOL, x.shape) if self.fn is UnaryFn.IS_NAN else x

    def evaluate(self, x: Array) -> Array:
        return _UNARY[self.fn](widened(x))


@dataclass(frozen=True)
class Binary(Op):
    fn: BinaryFn

    traits = Trait.ELEMENTWISE

    def infer(self, a: TensorType, b: TensorType) -> TensorType:
        require_same_dtype(a, b)
        if self.fn in (BinaryFn.AND, BinaryFn.OR, BinaryFn.XOR):
            allowed = not a.dtype.is_float
        elif self.fn in (BinaryFn.SHIFT_LEFT, BinaryFn.SHIFT_RIGHT):
            allowed = a.dtype.is_integer
        else:
            allowed = a.dtype is not DType.BOOL or self.fn in (
                BinaryFn.EQUAL,
                BinaryFn.MAX,
                BinaryFn.MIN,
            )
        require(allowed, f"{self.fn} is not defined for {a.dtype}")
        dtype = DType.BOOL if self.fn in COMPARISONS else a.dtype
        return TensorType(dtype, broadcast_shapes(a.shape, b.shape))

    def evaluate(self, a: Array, b: Array) -> Array:
        return _BINARY[self.fn](widened(a), widened(b))


@dataclass(frozen=True)
class Where(Op):
    traits = Trait.ELEMENTWISE

    def infer(self, condition: TensorType, a: TensorType, b: TensorType) -> TensorType:
        require(condition.dtype is DType.BOOL, "the condition must be bool")
        require_same_dtype(a, b)
        return a.with_shape(broadcast_shapes(condition.shape, a.shape, b.shape))

    def evaluate(self, condition: Array, a: Array, b: Array) -> Array:
        return np.where(condition, a, b)


@dataclass(frozen=True)
class Cast(Op):
    """Floats truncate toward zero on their way to integers; out of range, any value may result."""

    dtype: DType

    traits = Trait.ELEMENTWISE

    def infer(self, x: TensorType) -> TensorType:
        return TensorType(self.dtype, x.shape)

    def evaluate(self, x: Array) -> Array:
        return widened(x).astype(self.dtype.numpy, copy=False)


@dataclass(frozen=True)
class Saturate(Op):
    """float32 to the nearest integer that `dtype` holds, ties to even. NaN gives the least."""

    dtype: DType

    traits = Trait.ELEMENTWISE

    def infer(self, x: TensorType) -> TensorType:
        is_narrow = self.dtype.is_integer and self.dtype.bytes <= 2
        require(x.dtype is DType.F32 and is_narrow, f"{x.dtype} does not saturate to {self.dtype}")
        return TensorType(self.dtype, x.shape)

    def evaluate(self, x: Array) -> Array:
        least, greatest = self.dtype.limits
        return np.minimum(np.fmax(np.rint(x), least), greatest).astype(self.dtype.numpy)


@dataclass(frozen=True)
class Bitcast(Op):
    dtype: DType

    traits = Trait.ELEMENTWISE

    def infer(self, x: TensorType) -> TensorType:
        require(x.dtype.bytes == self.dtype.bytes, f"{x.dtype} and {self.dtype} differ in width")
        return TensorType(self.dtype, x.shape)

    def evaluate(self, x: Array) -> Array:
        return x.view(self.dtype.numpy)


def _divide(a: Array, b: Array) -> Array:
    return a / b if a.dtype.kind == "f" else (a - np.fmod(a, b)) // b


def _power(a: Array, b: Array) -> Array:
    if a.dtype.kind == "f" and np.any(b == 0.5):  # NumPy may take a root, which differs at these
        a = np.where((b == 0.5) & ((a == 0) | np.isinf(a)), np.abs(a), a)
    if a.dtype.kind != "i":
        return np.power(a, b)
    # A negative exponent leaves a fraction, which truncates to 0 unless the base is 1 or -1.
    return np.where(b >= 0, np.power(a, np.maximum(b, 0)), np.power(a, b & 1) * (np.abs(a) == 1))


def _sigmoid(x: Array) -> Array:
    return np.exp(np.minimum(x, 0)) / (1 + np.exp(-np.abs(x)))


_erf = np.vectorize(math.erf, otypes=[np.float64])
_erfc = np.vectorize(math.erfc, otypes=[np.float64])

_UNARY: dict[UnaryFn, Callable[[Array], Array]] = {
    UnaryFn.NEG: np.negative,
    UnaryFn.ABS: np.abs,
    UnaryFn.SIGN: np.sign,
    UnaryFn.RELU: lambda x: np.maximum(x, 0),
    UnaryFn.NOT: np.invert,
    UnaryFn.FLOOR: np.floor,
    UnaryFn.CEIL: np.ceil,
    UnaryFn.ROUND: np.rint,
    UnaryFn.SQRT: np.sqrt,
    UnaryFn.RECIPROCAL: np.reciprocal,
    UnaryFn.EXP: np.exp,
    UnaryFn.LOG: np.log,
    UnaryFn.ERF: _erf,
    UnaryFn.TANH: np.tanh,
    UnaryFn.SIGMOID: _sigmoid,
    UnaryFn.SOFTPLUS: lambda x: np.logaddexp(x, 0),
    UnaryFn.SIN: np.sin,
    UnaryFn.COS: np.cos,
    UnaryFn.TAN: np.tan,
    UnaryFn.ASIN: np.arcsin,
    UnaryFn.ACOS: np.arccos,
    UnaryFn.ATAN: np.arctan,
    UnaryFn.SINH: np.sinh,
    UnaryFn.COSH: np.cosh,
    UnaryFn.ASINH: np.arcsinh,
    UnaryFn.ACOSH: np.arccosh,
    UnaryFn.ATANH: np.arctanh,
    UnaryFn.GELU: lambda x: x * 0.5 * _erfc(x * -math.sqrt(0.5)),
    UnaryFn.GELU_TANH: lambda x: x * _sigmoid(math.sqrt(8 / math.pi) * (x + 0.044715 * x**3)),
    UnaryFn.SILU: lambda x: x * _sigmoid(x),
    UnaryFn.HARD_SWISH: lambda x: x * np.clip(x / 6 + 0.5, 0, 1),
    UnaryFn.IS_NAN: np.isnan,
}

_BINARY: dict[BinaryFn, Callable[[Array, Array], Array]] = {
    BinaryFn.ADD: np.add,
    BinaryFn.SUB: np.subtract,
    BinaryFn.MUL: np.multiply,
    BinaryFn.DIV: _divide,
    BinaryFn.MOD: np.mod,
    BinaryFn.REM: np.fmod,
    BinaryFn.POW: _power,
    BinaryFn.MAX: np.maximum,
    BinaryFn.MIN: np.minimum,
    BinaryFn.AND: np.bitwise_and,
    BinaryFn.OR: np.bitwise_or,
    BinaryFn.XOR: np.bitwise_xor,
    BinaryFn.SHIFT_LEFT: np.left_shift,
    BinaryFn.SHIFT_RIGHT: np.right_shift,
    BinaryFn.EQUAL: np.equal,
    BinaryFn.LESS: np.less,
    BinaryFn.LESS_OR_EQUAL: np.less_equal,
}
