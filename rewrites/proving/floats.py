"""The elementwise functions of floats: as IEEE 754 numbers, or as reals."""

from __future__ import annotations

import itertools
import math
from abc import ABC, abstractmethod
from fractions import Fraction

import ml_dtypes
import z3

from satura.ir.dtypes import DType
from satura.ir.ops import BinaryFn, UnaryFn
from satura.rewrites.helpers.ranges import IMAGES
from satura.rewrites.proving import integers
from satura.rewrites.proving.case import Case, Impossible, Term, every

#: A value, and when it is defined.
Partial = tuple[Term, Term]

#: A literal that such a fraction rounds to, as 1/6 does, stands for the fraction.
_SMALL_DENOMINATOR = 10**6


class Floats(ABC):
    """Comparisons are left to the terms' own operators, which mean the right thing in both."""

    def __init__(self, case: Case) -> None:
        self.case = case
        #: Which of two zeros each Max and Min gives.
        self.open_choices: list[Term] = []

    @abstractmethod
    def sort(self, dtype: DType) -> z3.SortRef: ...

    @abstractmethod
    def literal(self, value: float, dtype: DType) -> Term: ...

    @abstractmethod
    def value_in(self, model: z3.ModelRef, x: Term) -> float: ...

    @abstractmethod
    def equal(self, a: Term, b: Term) -> Term:
        """As numbers, where `==` asks for the very same one."""

    @abstractmethod
    def is_nan(self, x: Term) -> Term: ...

    @abstractmethod
    def is_finite(self, x: Term) -> Term: ...

    @abstractmethod
    def unary(self, fn: UnaryFn, x: Term, dtype: DType) -> Partial: ...

    @abstractmethod
    def binary(self, fn: BinaryFn, a: Term, b: Term, dtype: DType) -> Partial: ...

    @abstractmethod
    def to_float(self, x: Term, source: DType, result: DType) -> Term: ...

    @abstractmethod
    def to_integer(self, x: Term, result: DType) -> Partial: ...


def _unknown(name: str, *operands: Term) -> Term:
    """The solver knows only that equal operands give equal results."""
    return z3.Function(name, *[operands[0].sort()] * (len(operands) + 1))(*operands)


class Ieee(Floats):
    """All NaNs are one. Pow is taken to round correctly for the exponents -1, 0, 1 and 2."""

    def sort(self, dtype: DType) -> z3.SortRef:
        info = ml_dtypes.finfo(dtype.numpy)
        return z3.FPSort(info.nexp, info.nmant + 1)

    def literal(self, value: float, dtype: DType) -> Term:
        exact = z3.FPVal(value, z3.Float64())
        return z3.simplify(z3.fpFPToFP(z3.RNE(), exact, self.sort(dtype)))

    def value_in(self, model: z3.ModelRef, x: Term) -> float:
        wide = model.eval(z3.fpFPToFP(z3.RNE(), x, z3.Float64()), model_completion=True)
        if wide.isNaN():
            return math.nan
        size = math.inf if wide.isInf() else abs(z3.simplify(z3.fpToReal(wide)).as_fraction())
        return math.copysign(size, -1 if wide.isNegative() else 1)

    def equal(self, a: Term, b: Term) -> Term:
        return z3.fpEQ(a, b)

    def is_nan(self, x: Term) -> Term:
        return z3.fpIsNaN(x)

    def is_finite(self, x: Term) -> Term:
        return z3.Not(z3.Or(z3.fpIsNaN(x), z3.fpIsInf(x)))

    def unary(self, fn: UnaryFn, x: Term, dtype: DType) -> Partial:
        zero, one = self.literal(0.0, dtype), self.literal(1.0, dtype)
        modes = {UnaryFn.FLOOR: z3.RTN, UnaryFn.CEIL: z3.RTP, UnaryFn.ROUND: z3.RNE}
        match fn:
            case UnaryFn.NEG:
                return z3.fpNeg(x), True
            case UnaryFn.ABS:
                return z3.fpAbs(x), True
            case UnaryFn.SIGN:
                return z3.If(x > 0, one, z3.If(x < 0, -one, z3.If(z3.fpIsNaN(x), x, zero))), True
            case UnaryFn.RELU:
                return self.binary(BinaryFn.MAX, x, zero, dtype)
            case UnaryFn.SQRT:
                return z3.fpSqrt(z3.RNE(), x), True
            case UnaryFn.RECIPROCAL:
                return self.binary(BinaryFn.DIV, one, x, dtype)
            case _ if fn in modes:
                return z3.fpRoundToIntegral(modes[fn](), x), True
        result = _unknown(f"{fn} {dtype}", x)
        if fn in IMAGES:
            low, high = IMAGES[fn]
            is_inside = z3.And(result >= low, result <= high, low < 0 or z3.fpIsPositive(result))
            self.case.axioms.append(z3.Or(z3.fpIsNaN(result), is_inside))
        return result, True

    def binary(self, fn: BinaryFn, a: Term, b: Term, dtype: DType) -> Partial:
        match fn:
            case BinaryFn.MUL if b.eq(self.literal(-1.0, dtype)):  # saves the solver a multiplier
                return z3.fpNeg(a), True
            case BinaryFn.ADD | BinaryFn.MUL:
                # The solver would need hours to find that a multiplier commutes.
                pair = sorted((a, b), key=z3.AstRef.get_id)
                return (z3.fpAdd if fn is BinaryFn.ADD else z3.fpMul)(z3.RNE(), *pair), True
            case BinaryFn.SUB:
                return self.binary(BinaryFn.ADD, a, z3.simplify(z3.fpNeg(b)), dtype)
            case BinaryFn.DIV:
                return z3.fpDiv(z3.RNE(), a, b), True
            case BinaryFn.MAX:
                return self._extreme(a, b, a > b), True
            case BinaryFn.MIN:
                return self._extreme(a, b, a < b), True
            case BinaryFn.POW:
                one = self.literal(1.0, dtype)
                result = _unknown(f"{fn} {dtype}", a, b)
                known = {-1: z3.fpDiv(z3.RNE(), one, a), 1: a, 2: z3.fpMul(z3.RNE(), a, a)}
                for exponent, power in known.items():
                    result = z3.If(b == exponent, power, result)
                return z3.If(z3.fpIsZero(b), one, result), True
        return _unknown(f"{fn} {dtype}", a, b), True

    def _extreme(self, a: Term, b: Term, is_first: Term) -> Term:
        self.open_choices.append(choice := self.case.fresh(z3.BoolSort()))
        return z3.If(z3.Or(z3.fpIsNaN(a), is_first, z3.And(z3.fpEQ(a, b), choice)), a, b)

    def to_float(self, x: Term, source: DType, result: DType) -> Term:
        if source is result:
            return x
        from_integer = z3.fpSignedToFP if source.is_signed else z3.fpUnsignedToFP
        return (z3.fpFPToFP if source.is_float else from_integer)(z3.RNE(), x, self.sort(result))

    def to_integer(self, x: Term, result: DType) -> Partial:
        least, greatest = result.limits
        wide = z3.fpFPToFP(z3.RNE(), x, z3.Float64())
        above = wide >= float(least) if float(least - 1) == least else wide > float(least - 1)
        convert = z3.fpToSBV if result.is_signed else z3.fpToUBV
        fits = z3.And(above, wide < float(greatest + 1))
        return convert(z3.RTZ(), x, integers.sort(result)), fits


class Reals(Floats):
    """Nothing rounds or overflows, and a function has no value outside its domain."""

    def __init__(self, case: Case) -> None:
        super().__init__(case)
        self._exponents: list[Term] = []
        self._logged: list[Term] = []

    def sort(self, dtype: DType) -> z3.SortRef:
        return z3.RealSort()

    def literal(self, value: float, dtype: DType) -> Term:
        if not math.isfinite(value):
            raise Impossible
        simple = Fraction(value).limit_denominator(_SMALL_DENOMINATOR)
        return z3.RealVal(simple if float(simple) == value else Fraction(value))

    def value_in(self, model: z3.ModelRef, x: Term) -> float:
        value = model.eval(x, model_completion=True)
        return float((value.approx(20) if z3.is_algebraic_value(value) else value).as_fraction())

    def equal(self, a: Term, b: Term) -> Term:
        return a == b

    def is_nan(self, x: Term) -> Term:
        return False

    def is_finite(self, x: Term) -> Term:
        return True

    def unary(self, fn: UnaryFn, x: Term, dtype: DType) -> Partial:
        match fn:
            case UnaryFn.NEG:
                return -x, True
            case UnaryFn.ABS:
                return z3.If(x < 0, -x, x), True
            case UnaryFn.SIGN:
                return z3.If(x > 0, z3.RealVal(1), z3.If(x < 0, -1, x)), True
            case UnaryFn.RELU:
                return z3.If(x < 0, 0, x), True
            case UnaryFn.FLOOR:
                return z3.ToReal(z3.ToInt(x)), True
            case UnaryFn.CEIL:
                return -z3.ToReal(z3.ToInt(-x)), True
            case UnaryFn.ROUND:
                up = z3.ToInt(x + 0.5)
                return z3.ToReal(z3.If(z3.IsInt(x + 0.5), up - up % 2, up)), True
            case UnaryFn.SQRT:
                return self._root(x), x >= 0
            case UnaryFn.RECIPROCAL:
                return 1 / x, x != 0
            case UnaryFn.EXP:
                return self._exp(x), True
            case UnaryFn.LOG:
                return self._log(x), x > 0
            case UnaryFn.SIGMOID:
                return 1 / (1 + self._exp(-x)), True
            case UnaryFn.SILU:
                return x / (1 + self._exp(-x)), True
            case UnaryFn.TANH:
                return 2 / (1 + self._exp(-2 * x)) - 1, True
            case UnaryFn.SOFTPLUS:
                return self._log(1 + self._exp(x)), True
            case UnaryFn.HARD_SWISH:
                return z3.If(x < -3, 0, z3.If(x > 3, x, x * (x + 3) / 6)), True
            case UnaryFn.ASIN | UnaryFn.ACOS:
                return _unknown(fn, x), z3.And(x >= -1, x <= 1)
            case UnaryFn.ATANH:
                return _unknown(fn, x), z3.And(x > -1, x < 1)
            case UnaryFn.ACOSH:
                return _unknown(fn, x), x >= 1
        return _unknown(fn, x), True

    def binary(self, fn: BinaryFn, a: Term, b: Term, dtype: DType) -> Partial:
        match fn:
            case BinaryFn.ADD:
                return a + b, True
            case BinaryFn.SUB:
                return a - b, True
            case BinaryFn.MUL:
                return a * b, True
            case BinaryFn.DIV:
                return a / b, b != 0
            case BinaryFn.MAX:
                return z3.If(a < b, b, a), True
            case BinaryFn.MIN:
                return z3.If(a < b, a, b), True
            case BinaryFn.POW:
                return self._power(a, b)
        return _unknown(fn, a, b), b != 0

    def to_float(self, x: Term, source: DType, result: DType) -> Term:
        return x if source.is_float else z3.ToReal(z3.BV2Int(x, source.is_signed))

    def to_integer(self, x: Term, result: DType) -> Partial:
        least, greatest = result.limits
        whole = z3.If(x < 0, -z3.ToInt(-x), z3.ToInt(x))
        return z3.Int2BV(whole, 8 * result.bytes), z3.And(whole >= least, whole <= greatest)

    def _power(self, a: Term, b: Term) -> Partial:
        known = {0.5: self._root(a), -0.5: 1 / self._root(a), -1: 1 / a, -2: 1 / (a * a)}
        for exponent in range(integers.HIGHEST_POWER + 1):
            known[exponent] = math.prod([a] * exponent, start=z3.RealVal(1))
        result = _unknown(BinaryFn.POW, a, b)
        for number, power in known.items():
            result = z3.If(b == number, power, result)
        return result, every(z3.Or(a >= 0, z3.IsInt(b)), z3.Or(a != 0, b >= 0))

    def _root(self, x: Term) -> Term:
        root = _unknown(UnaryFn.SQRT, x)
        self.case.axioms.append(z3.Implies(x >= 0, z3.And(root >= 0, root * root == x)))
        return root

    def _exp(self, x: Term) -> Term:
        power, axioms = _unknown(UnaryFn.EXP, x), self.case.axioms
        axioms += [power > 0, _unknown(UnaryFn.LOG, power) == x, (x == 0) == (power == 1)]
        self._exponents.append(x)
        for a, b in itertools.combinations_with_replacement(self._exponents, 2):
            product = _unknown(UnaryFn.EXP, a) * _unknown(UnaryFn.EXP, b)
            axioms.append(z3.Implies(a + b == 0, product == 1))
            for total in self._exponents:
                axioms.append(z3.Implies(a + b == total, product == _unknown(UnaryFn.EXP, total)))
        return power

    def _log(self, x: Term) -> Term:
        logarithm = _unknown(UnaryFn.LOG, x)
        self.case.axioms.append(z3.Implies(x > 0, _unknown(UnaryFn.EXP, logarithm) == x))
        for other, exponent in itertools.product(self._logged, self._exponents):
            for a, b in (x, other), (other, x):
                is_scaled = z3.And(b > 0, a == b * _unknown(UnaryFn.EXP, exponent))
                difference = _unknown(UnaryFn.LOG, a) - _unknown(UnaryFn.LOG, b)
                self.case.axioms.append(z3.Implies(is_scaled, difference == exponent))
        self._logged.append(x)
        return logarithm
