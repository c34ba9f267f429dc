"""Measures how far rounding alone moves each element of the original model's outputs.

The interpreter runs the graph as written, and moves what each operator rounds by a random error.
Inputs and weights are exact, so `x - mean` stays exact, while a sum that cancels, an ArgMax at a
tie or a requantization moves as far as another order of operations could move it.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from satura._verify.randomness import with_pinned_draws
from satura._verify.samples import Sample
from satura.ir import ops
from satura.ir.dtypes import Array, DType, widened
from satura.ir.errors import Error
from satura.ir.graph import Node, Trait
from satura.ir.interface import Runner
from satura.ir.interpreter import Apply, Step
from satura.ir.ops import BinaryFn, Combine, UnaryFn
from satura.ir.ops.blocks import ACTIVATION_STEPS, block_length

#: The largest relative error that a trial adds. That of float32 is 512 roundings, well above the
#: few tens that a kernel may make, so that a trial crosses any threshold which a result crosses.
_ERRORS = {DType.F64: 1e-12, DType.F32: 3e-5, DType.F16: 2e-3, DType.BF16: 1.6e-2}
#: A pair of trials has opposite errors. Each misses a legitimate difference once in ten at worst.
_PAIRS = 8
#: A fine trial has this share of those errors, which is still above what kernels usually make.
_FINE = 1 / 64
#: A value this near to the middle between two steps is a tie: one rounding of a byte in float32.
_TIE = 2e-5
#: From the step below a tie, the one that it may go to. A quarter of the averages of four bytes are
#: ties, and they move together: with a reciprocal of the scale, or with an odd zero point that is
#: added before the rounding, as ONNX Runtime's QLinear operators do.
_TIE_BREAKS: tuple[Callable[[Array], Array], ...] = (
    lambda below: below + 1 - below % 2,
    lambda below: below,
    lambda below: below + 1,
)
#: Whole numbers up to this are taken for counts, sizes or masks, which have no rounding error.
_LARGEST_COUNT = 1 << 16

_EXACT = {
    *map(ops.Unary, (UnaryFn.NEG, UnaryFn.ABS, UnaryFn.RELU)),
    *map(ops.Binary, (BinaryFn.MAX, BinaryFn.MIN)),
    ops.Where(),
}
#: These end in a difference, so their error follows their operand.
_CANCELLING = {*map(ops.Unary, (UnaryFn.GELU, UnaryFn.GELU_TANH, UnaryFn.HARD_SWISH))}
_PRODUCTS = (ops.MatMul, ops.Conv, ops.ConvTranspose, ops.Attention, ops.BlockMatMul)


@dataclass(frozen=True)
class Evaluation:
    """The interpreter's outputs with no noise, and what it met on the way."""

    outputs: list[Any]
    #: Whether finite values gave an infinity, which another order of operations may avoid.
    overflows: bool
    #: Whether an integer operator got operands for which the standard defines no result.
    is_undefined: bool
    #: Whether a value lay halfway between two steps of a quantizer.
    has_ties: bool


class Noise:
    def __init__(self, interpreter: Callable[[Step], Runner], precision: str) -> None:
        """With a `precision` of bf16, the operands of float32 products are rounded to that."""
        self._run = interpreter(lambda *arguments: self._step(*arguments))
        self._step: Step = _Watcher()
        self._coarse_products = precision == "bf16"
        self._plain: dict[str, Evaluation | Error] = {}
        # Of one sample only, since each trial is as large as the outputs.
        self._label = ""
        self._trials: list[list[Any] | None] = []

    def plain(self, sample: Sample) -> Evaluation | Error:
        if sample.label not in self._plain:
            self._step = watcher = _Watcher()
            try:
                outputs = self._run(sample.feeds)
            except Error as error:
                self._plain[sample.label] = error
            else:
                found = Evaluation(
                    outputs, watcher.overflows, watcher.is_undefined, watcher.has_ties
                )
                self._plain[sample.label] = found
        return self._plain[sample.label]

    def trials(self, sample: Sample) -> Iterator[list[Any] | None]:
        """Each runs only when it is asked for. None is one in which the noise caused an error."""
        if sample.label != self._label:
            self._label, self._trials = sample.label, []
        steps: list[Step] = [
            _Trial(seed, sign, self._coarse_products) for seed in range(_PAIRS) for sign in (1, -1)
        ]
        if isinstance(plain := self.plain(sample), Evaluation) and plain.has_ties:
            steps += [partial(_with_ties_broken, rule) for rule in _TIE_BREAKS]
        for number, step in enumerate(steps):
            if number == len(self._trials):
                self._trials.append(self._trial(sample, step))
            yield self._trials[number]

    def fine_trial(self, sample: Sample) -> list[Any] | None:
        return self._trial(sample, _Trial(0, _FINE, self._coarse_products))

    def _trial(self, sample: Sample, step: Step) -> list[Any] | None:
        self._step = step
        try:
            return self._run(sample.feeds)
        except Error:
            return None


class _Watcher:
    overflows = is_undefined = has_ties = False

    def __call__(self, node: Node, operands: Sequence[Any], apply: Apply) -> Any:
        result = with_pinned_draws(node, operands, apply)
        if node.is_constant or not operands or not isinstance(result, np.ndarray):
            return result
        self.has_ties = self.has_ties or (_quantizes(node) and bool(_ties(operands[0]).any()))
        if _is_float(result) and np.isinf(result).any():
            self.overflows |= not any(_is_float(x) and np.isinf(x).any() for x in operands)
        elif result.dtype.kind in "iu":
            self.is_undefined |= _is_undefined(node, operands)
        return result


def _is_undefined(node: Node, operands: Sequence[Array]) -> bool:
    match node.op:
        case ops.Cast(dtype) if _is_float(operands[0]):
            x, (least, greatest) = operands[0].astype(np.float64), dtype.limits
            return not np.all((least - 1 < x) & (x < greatest + 1))
        case ops.Binary(BinaryFn.DIV | BinaryFn.MOD | BinaryFn.REM):
            return not operands[1].all()
        case ops.Binary(BinaryFn.POW):
            powers = np.power(operands[0].astype(np.float64), operands[1])
            return bool((np.abs(powers) > node.dtype.limits[1]).any())
    return False


def _quantizes(node: Node) -> bool:
    return isinstance(node.op, ops.Saturate) or node.op == ops.Unary(UnaryFn.ROUND)


def _ties(x: Array) -> Array:
    with np.errstate(invalid="ignore"):
        return np.abs(x - np.floor(x) - 0.5) <= _TIE


def _with_ties_broken(
    rule: Callable[[Array], Array], node: Node, operands: Sequence[Any], apply: Apply
) -> Any:
    """A step of the interpreter."""
    if _quantizes(node) and not node.is_constant:
        (x,) = operands
        with np.errstate(invalid="ignore"):
            operands = [np.where(_ties(x), rule(np.floor(x)), x).astype(x.dtype)]
    return with_pinned_draws(node, operands, apply)


class _Trial:
    def __init__(self, seed: int, strength: float, coarse_products: bool) -> None:
        self._random = np.random.default_rng(seed)
        self._strength, self._coarse_products = strength, coarse_products

    def __call__(self, node: Node, operands: Sequence[Any], apply: Apply) -> Any:
        op = node.op
        if node.is_constant or not _rounds(node):
            return with_pinned_draws(node, operands, apply)
        if op.has(Trait.ELEMENTWISE):
            result = apply(operands)
            if _is_count(result):
                return result
            return self._moved(result, operands[0] if op in _CANCELLING else result)
        if isinstance(op, ops.BlockMatMul) and op.rounds:
            # An engine need not round, or may round otherwise. Each element may be half a step off.
            operands = [self._stepped(op, *operands), *operands[1:]]
        # Each term of a sum has its own error, which stays when the terms cancel.
        if isinstance(op, _PRODUCTS):
            varying = next((i for i, x in enumerate(node.inputs) if not x.is_constant), 0)
            is_coarse = self._coarse_products and node.dtype is DType.F32
        else:
            varying, is_coarse = 0, False
        is_opaque = isinstance(op, ops.Onnx)
        moving = [
            (is_opaque or i == varying) and _is_float(x) and not (is_opaque and _is_count(x))
            for i, x in enumerate(operands)
        ]
        if not is_opaque and _is_count(operands[varying]) and _is_count(exact := apply(operands)):
            return exact
        result = apply([self._moved(x, x, is_coarse) if m else x for x, m in zip(operands, moving)])
        return self._moved(result, result) if _is_float(result) else result

    def _stepped(
        self, op: ops.BlockMatMul, x: Array, codes: Array, scales: Array, _: Array
    ) -> Array:
        block = block_length(codes.shape[1], scales.shape[1], op.bits)
        largest = np.maximum.reduceat(np.abs(x), range(0, x.shape[-1], block), axis=-1)
        steps = np.repeat(largest / ACTIVATION_STEPS, block, axis=-1)[..., : x.shape[-1]]
        halves = self._random.random(x.shape, np.float32) - 0.5
        return x + steps * halves * math.copysign(1, self._strength)

    def _moved(self, x: Array, size: Array, is_coarse: bool = False) -> Array:
        dtype = DType.BF16 if is_coarse else DType.of(x.dtype)
        # The errors of half floats are a few roundings already, and can be no finer.
        error = _ERRORS[dtype] * (
            self._strength if dtype.bytes > 2 else math.copysign(1, self._strength)
        )
        factors = (self._random.random(x.shape, np.float32) - 0.5) * (2 * error)
        moved = np.asarray(widened(x) + widened(size) * factors).astype(x.dtype)
        return np.where(np.isfinite(moved), moved, x)


def _rounds(node: Node) -> bool:
    match op := node.op:
        case ops.Onnx():
            return True
        case ops.If() | ops.Loop() | ops.Result() | ops.Bitcast():
            return False
        case ops.Reduce(combine) | ops.Pool(combine) | ops.Scatter(combine):
            return node.dtype.is_float and combine in (Combine.SUM, Combine.MEAN, Combine.PRODUCT)
        case ops.Cast(dtype):
            return dtype.is_float and dtype.bytes <= node.inputs[0].dtype.bytes
    copies = op in _EXACT or op.has(Trait.VIEW | Trait.SELECTING) or not node.inputs
    return not copies and node.dtype.is_float


def _is_float(x: Any) -> bool:
    return isinstance(x, np.ndarray) and any(x.dtype == dtype.numpy for dtype in _ERRORS)


def _is_count(x: Array) -> bool:
    def holds(values: Array) -> bool:
        return bool(np.all((values == np.rint(values)) & (np.abs(values) <= _LARGEST_COUNT)))

    return holds(x.flat[:16]) and holds(x)
