"""A tensor as its element at one position, which is all that an elementwise rule depends on.

Broadcasting picks the same element of an operand by every route, so shapes play no part.
"""

from __future__ import annotations

import itertools
import math
import operator
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
import z3

from satura.ir import ops
from satura.ir.dtypes import Array, DType
from satura.ir.errors import InvalidIRError
from satura.ir.graph import Node, Op
from satura.ir.ops import BinaryFn, UnaryFn
from satura.ir.types import TensorType
from satura.rewrites.helpers.registry import TENSOR
from satura.rewrites.proving import integers
from satura.rewrites.proving.case import Case, Impossible, OutOfReach, Term, every, negated, some
from satura.rewrites.proving.floats import Floats, Ieee, Reals
from satura.rewrites.proving.theory import Tensor, Theory

_FINITE_SORTS: dict[str, Sequence[Any]] = {
    "DType": sorted(DType, key=lambda dtype: dtype is not DType.F32),
    "UnaryFn": list(UnaryFn),
    "BinaryFn": list(BinaryFn),
    "bool": (False, True),
}
_ORDERS = {"<": operator.lt, "<=": operator.le, ">": operator.gt, ">=": operator.ge}
_CIRCUITS = (
    *(z3.Z3_OP_FPA_ADD, z3.Z3_OP_FPA_MUL, z3.Z3_OP_FPA_DIV, z3.Z3_OP_FPA_SQRT),
    *(z3.Z3_OP_BMUL, z3.Z3_OP_BSDIV, z3.Z3_OP_BUDIV),
)
#: Stands for every shape.
_SHAPE = object()
#: Each doubles the goal.
_MOST_OPEN_CHOICES = 6


@dataclass(frozen=True, eq=False)
class Element(Tensor):
    dtype: DType
    value: Term
    #: False after a Cast out of range, and for reals outside a function's domain.
    is_defined: Term = True


@dataclass(frozen=True)
class Number:
    """An f64 of the rule language that holds a value of `dtype` exactly."""

    dtype: DType
    value: Term


class Pointwise(Theory[Element]):
    derives_rows = True

    def __init__(self, case: Case, is_exact: bool) -> None:
        super().__init__(case)
        self._floats: Floats = Ieee(case) if is_exact else Reals(case)
        self._is_exact = is_exact
        self.meanings |= {
            "Unary": self._unary,
            "Binary": self._binary,
            "Where": self._where,
            "Cast": self._cast,
            "Broadcast": lambda x, _: replace(x, operands=[x]),
            "Fill": lambda value, dtype, _: self._fill(value, dtype),
            "broadcasted": lambda x, _: x,
            "converted": self._cast,
            "scalar": lambda value, like: self._fill(value, like.dtype),
            "zeros-like": lambda like: self._fill(0.0, like.dtype),
            "times": lambda x, k: self._binary(BinaryFn.MUL, x, self._fill(k, x.dtype)),
            "dtype": lambda x: x.dtype,
            "shape": lambda x: _SHAPE,
            "uniform": self._uniform,
            "number": self._uniform,
            "least": partial(self._bound, "<=", is_constant=True),
            "greatest": partial(self._bound, ">=", is_constant=True),
            "lower-bound": partial(self._bound, "<=", is_constant=False),
            "upper-bound": partial(self._bound, ">=", is_constant=False),
            "no-nan": lambda x: negated(self._is_nan(x)),
            "all-zeros": lambda x: self._compare("=", self._uniform(x), 0.0),
            "all-ones": lambda x: self.equal(self._uniform(x), 1.0),
            "all-nonzero": lambda x: negated(self._compare("=", self._uniform(x), 0.0)),
            "all-finite": self._is_finite,
            "all-moderate": self._is_finite,
            "all-small": self._is_finite,
            "all-near": self._is_near,
            "is-number": self._is_near,
            "folds-safely": self._folds_safely,
            "!=": lambda a, b: negated(self._compare("=", a, b)),
            **{name: partial(self._compare, name) for name in _ORDERS},
        }

    def claim(self) -> str:
        if self._is_exact:
            return "each element is the same, for all IEEE floats and integers"
        return (
            "each element is the same for all integers, and for floats as real numbers where the "
            "matched side is defined; rounding, also of constants, and NaN are only tested"
        )

    def free(self, sort: str, operator: str, position: int, arguments: Sequence[Any]) -> Any:
        if sort in _FINITE_SORTS:
            return self.case.choose(_FINITE_SORTS[sort])
        if sort == "f64":
            return Number(DType.F64, self._fresh(DType.F64))
        if sort == "Shape":
            return _SHAPE
        if sort != TENSOR:
            raise OutOfReach(f"a variable of sort {sort}")
        peers = {"Binary": arguments, "Where": arguments[1:]}.get(operator, ())
        types = [x.dtype for x in peers if isinstance(x, Element)][:1] or _FINITE_SORTS["DType"]
        dtype = self.case.choose([DType.BOOL] if (operator, position) == ("Where", 0) else types)
        return Element(dtype, self._fresh(dtype))

    def equal(self, a: Any, b: Any) -> Term:
        if isinstance(a, Element):
            return a.dtype is b.dtype and every(a.value == b.value, a.is_defined == b.is_defined)
        if isinstance(b, Number) and not isinstance(a, Number):
            a, b = b, a
        if isinstance(a, Number) and a.dtype.is_float and isinstance(b, float):
            with np.errstate(over="ignore"):
                is_held = math.isnan(b) or float(np.array(b).astype(a.dtype.numpy)) == b
            return (is_held or not self._is_exact) and a.value == self._floats.literal(b, a.dtype)
        if isinstance(a, Number) and isinstance(b, Number):
            return self._fill(a, DType.F64).value == self._fill(b, DType.F64).value
        if isinstance(a, float):
            return a.hex() == b.hex()
        return self._compare("=", a, b)

    def agree(self, left: Element, right: Element) -> Term:
        """Each zero that the result may give must be one that the matched side may give."""
        if left.dtype is not right.dtype:
            raise Impossible
        if left.value.eq(right.value) and left.is_defined is right.is_defined:
            return True
        choices, value = self._floats.open_choices, left.value
        used = {x.get_id() for x in z3.z3util.get_vars(value)} if choices else set()
        choices = [x for x in choices if x.get_id() in used]
        if len(choices) > _MOST_OPEN_CHOICES:
            raise OutOfReach(f"more than {_MOST_OPEN_CHOICES} of Max, Min and Relu")
        settings = itertools.product(map(z3.BoolVal, (False, True)), repeat=len(choices))
        same = some(*(z3.substitute(value, *zip(choices, x)) == right.value for x in settings))
        return some(negated(left.is_defined), every(right.is_defined, same))

    def example(self, name: str, leaf: Element, model: z3.ModelRef) -> tuple[Node, Array | None]:
        if leaf.dtype.is_float:
            number = self._floats.value_in(model, leaf.value)
        else:
            bits = model.eval(leaf.value, model_completion=True)
            number = bits.as_signed_long() if leaf.dtype.is_signed else bits.as_long()
        with np.errstate(over="ignore"):
            array = np.array([number]).astype(leaf.dtype.numpy)
        if leaf in self.constants:
            return ops.constant(array), None
        return ops.Input(name, TensorType(leaf.dtype, (1,)))(), array

    def generalized(self, fact: Term) -> Term:
        """With any number for each product and the like, which spares the solver their circuits."""
        found, seen, pending = [], set(), [fact]
        while pending:
            if (term := pending.pop()).get_id() not in seen:
                seen.add(term.get_id())
                if term.decl().kind() in _CIRCUITS:
                    found.append((term, z3.FreshConst(term.sort())))
                else:
                    pending += term.children()
        return z3.substitute(fact, *found)

    def _fresh(self, dtype: DType) -> Term:
        return self.case.fresh(self._floats.sort(dtype) if dtype.is_float else integers.sort(dtype))

    def _made(self, op: Op, operands: Sequence[Element], value: Callable[[], Any]) -> Element:
        """`value` gives the term, or that and when it is defined."""
        try:
            type = op.infer(*(TensorType(x.dtype, ()) for x in operands))
        except InvalidIRError:
            raise Impossible from None
        assert isinstance(type, TensorType)
        term, is_defined = found if isinstance(found := value(), tuple) else (found, True)
        is_defined = every(is_defined, *(x.is_defined for x in operands))
        return Element(type.dtype, term, is_defined, operands=operands)

    def _unary(self, fn: UnaryFn, x: Element) -> Element:
        def value() -> Any:
            if fn is UnaryFn.IS_NAN:
                return integers.as_bit(self._is_nan(x))
            return (self._floats if x.dtype.is_float else integers).unary(fn, x.value, x.dtype)

        return self._made(ops.Unary(fn), [x], value)

    def _binary(self, fn: BinaryFn, a: Element, b: Element) -> Element:
        comparisons = {
            BinaryFn.EQUAL: self._floats.equal,
            BinaryFn.LESS: operator.lt,
            BinaryFn.LESS_OR_EQUAL: operator.le,
        }

        def value() -> Any:
            if not a.dtype.is_float:
                return integers.binary(fn, a.value, b.value, a.dtype)
            if fn in comparisons:
                return integers.as_bit(comparisons[fn](a.value, b.value))
            return self._floats.binary(fn, a.value, b.value, a.dtype)

        return self._made(ops.Binary(fn), [a, b], value)

    def _where(self, condition: Element, a: Element, b: Element) -> Element:
        result = self._made(
            ops.Where(), [condition, a, b], lambda: z3.If(condition.value == 1, a.value, b.value)
        )
        if a.is_defined is b.is_defined:
            return result
        chosen = z3.If(condition.value == 1, a.is_defined, b.is_defined)
        return replace(result, is_defined=every(condition.is_defined, chosen))

    def _cast(self, x: Element, dtype: DType) -> Element:
        def value() -> Any:
            if dtype.is_float:
                return self._floats.to_float(x.value, x.dtype, dtype)
            if not x.dtype.is_float:
                return integers.cast(x.value, x.dtype, dtype)
            if dtype is DType.BOOL:
                zero = self._floats.literal(0.0, x.dtype)
                return integers.as_bit(z3.Not(self._floats.equal(x.value, zero)))
            return self._floats.to_integer(x.value, dtype)

        return self._made(ops.Cast(dtype), [x], value)

    def _fill(self, value: float | Number, dtype: DType) -> Element:
        if isinstance(value, Number):
            if not (value.dtype is dtype or dtype.is_float):
                raise OutOfReach("an integer made from a variable of sort f64")
            return self._cast(Element(value.dtype, value.value), dtype)
        if dtype.is_float:
            return Element(dtype, self._floats.literal(value, dtype), operands=None)
        with np.errstate(invalid="ignore"):
            whole = int(ops.Fill(value, dtype, ()).evaluate())
        return Element(dtype, z3.BitVecVal(whole, integers.sort(dtype)), operands=None)

    def _is_nan(self, x: Element) -> Term:
        return x.dtype.is_float and self._floats.is_nan(x.value)

    def _is_finite(self, x: Element) -> Term:
        return self.constant(x) and (not x.dtype.is_float or self._floats.is_finite(x.value))

    def _uniform(self, x: Element) -> Number:
        self.constant(x)
        return Number(x.dtype, x.value)

    def _bound(self, order: str, x: Element, is_constant: bool) -> Number:
        """A bound on any tensor may lie between two values of its type, or beyond them."""
        dtype = x.dtype if is_constant else DType.F64
        if is_constant and x.dtype.is_integer and x.dtype.bytes == 8:
            raise OutOfReach("a bound of 64-bit integers, which an f64 rounds")
        bound, own = Number(dtype, self._fresh(dtype)), Number(dtype, self._cast(x, dtype).value)
        holds = self._compare(order, bound, own)
        self.constant(x)
        self.case.assume(holds if is_constant else some(holds, self._is_nan(x)))
        return bound

    def _is_near(self, x: Element, number: Any) -> Term:
        """Among reals, a constant that is a number up to rounding is taken to be that number."""
        if self._is_exact and x.dtype.is_float:
            raise OutOfReach("a constant that is a number up to rounding")
        return self._compare("=", self._uniform(x), number)

    def _folds_safely(self, fn: BinaryFn, a: Element, b: Element) -> Term:
        folded = self._binary(fn, a, b)
        return every(self._is_finite(folded), folded.is_defined)

    def _compare(self, order: str, a: Any, b: Any) -> Term:
        if a is _SHAPE or b is _SHAPE or isinstance(a, Element):
            raise OutOfReach("a comparison of shapes or tensors")
        if not isinstance(a, Number) and not isinstance(b, Number):
            return _ORDERS.get(order, operator.eq)(a, b)
        if not isinstance(a, Number):
            return self._compare(order.translate(str.maketrans("<>", "><")), b, a)
        if not a.dtype.is_float and not isinstance(b, Number):
            return _compare_integer(order, a, b)
        if not a.dtype.is_float and a.dtype is b.dtype:
            return _compare_bits(order, a.value, b.value, a.dtype)
        if isinstance(b, float) and math.isinf(b) and not self._is_exact:
            return _ORDERS.get(order, operator.eq)(0, b)
        left, right = (self._fill(x, DType.F64).value for x in (a, b))
        return _ORDERS.get(order, self._floats.equal)(left, right)


def _compare_integer(order: str, a: Number, b: float) -> Term:
    least, greatest = a.dtype.limits
    if not least <= b <= greatest or (order == "=" and b % 1):
        return _ORDERS.get(order, operator.eq)(least, b)
    whole = math.ceil(b) if order in ("<", ">=") else math.floor(b)
    return _compare_bits(order, a.value, z3.BitVecVal(whole, a.value.sort()), a.dtype)


def _compare_bits(order: str, a: Term, b: Term, dtype: DType) -> Term:
    if order == "=":
        return a == b
    is_less = integers.less(*((a, b) if order in ("<", ">=") else (b, a)), dtype)
    return is_less if len(order) == 1 else z3.Not(is_less)
