"""What each `math` level promises, as a test of an equation's two sides on one draw.

strict: the same values, with NaN, infinities and each sign of zero that the matched side decides.
relaxed: the same up to rounding. What is not finite stays so, and nothing new overflows.
fast: the same up to rounding, with no new overflow, where every step of the matched side is finite.
approximate: as fast, but up to the rule's stated error, which is relative for values above 1.

A kernel may sum in any order at every level. So where sums are involved, strict allows rounding
too; and relaxed lets a value that is not finite reach more or fewer elements, but not vanish.
"""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace

import ml_dtypes
import numpy as np

from satura.ir import ops
from satura.ir.dtypes import Array, DType
from satura.ir.graph import Node, Op, Trait, postorder
from satura.rewrites.checking.draws import Draw, Kind, Undefined, draw_inputs
from satura.rewrites.checking.evaluation import EITHER_ZERO, evaluate
from satura.rewrites.checking.instances import numbers_in
from satura.rewrites.language.declarations import Fused
from satura.rewrites.language.rule import Rule

_FINITE_KINDS = [kind for kind in Kind if kind is not Kind.SPECIAL]
#: Constants such as sqrt(2 / pi) are written to about float32's precision, whatever the type.
_TOLERANCE = 1e-5
#: A narrow type's own rounding may be off by this many steps.
_STEPS = 4
#: With larger factors, float64's rounding of a score decides a softmax.
_LARGEST_FACTOR = 1e6
#: Two library functions that should agree may differ in float64's last digits.
_LAST_DIGITS = 1e-14


@dataclass(frozen=True)
class Difference:
    """Why an equation is false. `left` is the side that was matched."""

    reason: str
    left: Node
    right: Node
    draw: Draw | None = None
    left_value: Array | None = None
    right_value: Array | None = None


@dataclass(frozen=True)
class Trial:
    #: Whether any element was compared. An empty or undefined result proves nothing.
    is_conclusive: bool
    difference: Difference | None = None


def try_equation(
    left: Node,
    right: Node,
    rule: Rule,
    random: np.random.Generator,
    inputs: Mapping[Node, Array] | None = None,
) -> Trial:
    """`inputs` are given, and the others drawn."""
    math = "fast" if rule.math == "approximate" else rule.math
    equation, numbers = _Equation(left, right, math, rule.error), numbers_in(rule)
    is_conclusive = False
    for kind in _FINITE_KINDS if math == "fast" else Kind:
        try:
            draw = draw_inputs(equation.nodes, kind, random, numbers)
            trial = equation.test(replace(draw, inputs={**draw.inputs, **(inputs or {})}))
        except Undefined:
            continue
        if trial.difference:
            return trial
        is_conclusive |= trial.is_conclusive
    return Trial(is_conclusive)


class _Equation:
    def __init__(self, left: Node, right: Node, math: str, error: float) -> None:
        self.left, self.right, self.math, self.error = left, right, math, error
        self.nodes = postorder([left, right])
        self.has_sums = any(_may_sum(node.op) for node in self.nodes)
        self.is_exact = math == "strict" and not self.has_sums
        self.has_open_zeros = any(node.op in EITHER_ZERO for node in self.nodes)
        formats = [ml_dtypes.finfo(x.dtype.numpy) for x in postorder([right]) if x.dtype.is_float]
        self.tolerance = max([_TOLERANCE, *(_STEPS * float(x.eps) for x in formats)])
        self.underflow = max((_STEPS * float(x.smallest_subnormal) for x in formats), default=0)

    def test(self, draw: Draw) -> Trial:
        """Raises Undefined if the left side is."""
        tests_overflow = draw.kind is Kind.LARGE and not self.is_exact
        rounded = self.is_exact or tests_overflow
        steps = evaluate(self.left, draw, rounded)
        expected = steps[self.left]
        if self.math == "fast" and not _all_finite(steps.values()):
            return Trial(False)
        factors = (y for x in steps if isinstance(x.op, ops.Attention) for y in x.inputs[:2])
        if any(_magnitude(steps[x]) > _LARGEST_FACTOR for x in factors):
            return Trial(False)
        try:
            actual = evaluate(self.right, draw, rounded)[self.right]
        except Undefined as error:
            if not expected.size:
                raise
            failure = f"the result cannot be computed: {error}"
            return Trial(True, Difference(failure, self.left, self.right, draw, expected))

        with np.errstate(all="ignore"):
            if tests_overflow:
                reason = self._overflow(steps.values(), actual)
            elif self.is_exact and self.left.dtype.is_float:
                expected, actual = self._as_zeros_may_fall(draw, expected, actual)
                reason = _inexactness(expected, actual)
            else:
                reason = self._disagreement(expected, actual, list(draw.inputs.values()))
        if reason is None:
            return Trial(not tests_overflow and bool(np.isfinite(expected).any()))
        return Trial(True, Difference(reason, self.left, self.right, draw, expected, actual))

    def _as_zeros_may_fall(self, draw: Draw, expected: Array, actual: Array) -> tuple[Array, Array]:
        """The result may give only what the matched side may, whichever zero Max and Min prefer."""
        if not self.has_open_zeros:
            return expected, actual
        allowed, other = (evaluate(x, draw, True, -0.0)[x] for x in (self.left, self.right))
        is_allowed = _are_same(expected, actual) | _are_same(allowed, actual)
        actual = np.where(is_allowed, other, actual)
        return np.where(_are_same(allowed, actual), allowed, expected), actual

    def _overflow(self, steps: Iterable[Array], actual: Array) -> str | None:
        if any(node.dtype is DType.F16 for node in self.nodes):  # any product may overflow that
            return None
        overflows = _all_finite(steps) and not _all_finite([actual])
        return "the result overflows where the matched form does not" if overflows else None

    def _disagreement(self, expected: Array, actual: Array, inputs: Sequence[Array]) -> str | None:
        if not self.left.dtype.is_float:
            return _first("the values differ", expected != actual)
        scale = max(map(_magnitude, [expected, *(x for x in inputs if x.dtype.kind not in "iub")]))
        finite = np.isfinite(expected) & np.isfinite(actual)
        finite &= np.abs(actual - expected) > self.error * np.maximum(np.abs(expected), 1)
        far = finite & (np.abs(actual - expected) > self.tolerance * scale + self.underflow)
        return _first("the values differ", far) or self._special_values(expected, actual)

    def _special_values(self, expected: Array, actual: Array) -> str | None:
        reason = f"NaN or infinity is lost or gained, which {self.math} does not allow"
        if self.math == "strict":
            changed = (np.isnan(expected) != np.isnan(actual)) | (
                np.isinf(expected) & (expected != actual)
            )
            return _first(reason, changed | (np.isinf(actual) & (expected != actual)))
        if self.has_sums and self.math == "relaxed":
            has_empty_sum = any(0 in node.shape for node in self.nodes)
            vanished = np.isfinite(actual).all() and not has_empty_sum
            return _first(reason, ~np.isfinite(expected) & vanished)
        opposite = np.isinf(expected) & (expected == -actual)
        return _first(reason, (np.isfinite(expected) != np.isfinite(actual)) | opposite)


def _are_same(a: Array, b: Array) -> Array:
    is_close = np.isclose(b, a, _LAST_DIGITS, 0, equal_nan=True)
    return is_close & ((a != 0) | (np.signbit(a) == np.signbit(b)))


def _inexactness(expected: Array, actual: Array) -> str | None:
    wrong = ~_are_same(expected, actual)
    return _first(
        "the values differ, which strict does not allow", wrong & (expected != actual)
    ) or _first("the sign of zero differs, which strict does not allow", wrong)


def _first(reason: str, wrong: Array) -> str | None:
    """`reason` with the first position that is wrong, if there is one."""
    if not np.any(wrong):
        return None
    return f"{reason} (at {np.argwhere(wrong)[0].tolist()})" if np.ndim(wrong) else reason


def _all_finite(arrays: Iterable[Array]) -> bool:
    return all(np.isfinite(array).all() for array in arrays)


def _magnitude(values: Array) -> float:
    wide = values.astype(np.float64)
    return float(np.abs(wide[np.isfinite(wide)]).max(initial=0))


def _may_sum(op: Op) -> bool:
    """True unless it is known not to."""
    if op.has(Trait.ELEMENTWISE | Trait.VIEW | Trait.SELECTING | Trait.MARKER):
        return isinstance(op, ops.WrapIndex)  # adds the axis's size to a negative index
    return not isinstance(op, ops.Input | ops.Const | ops.Fill | ops.Dims | ops.Iota | Fused)
