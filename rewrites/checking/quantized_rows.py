"""Builds true rows of the relations about quantization, which take many rules to derive.

Each function gives a whole row that agrees with what is bound, or None.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from satura.ir import build, ops
from satura.ir.dtypes import DType
from satura.ir.graph import Node
from satura.ir.interpreter import evaluate
from satura.ir.ops import BinaryFn, UnaryFn
from satura.ir.ops.native.split import remainder_table
from satura.ir.types import TensorType
from satura.rewrites.checking.operands import Site
from satura.rewrites.checking.quantized_operands import QUANTIZED_PROPOSERS

Row = Sequence[Any] | None

_ADD, _SUB, _MUL, _DIV = map(ops.Binary, (BinaryFn.ADD, BinaryFn.SUB, BinaryFn.MUL, BinaryFn.DIV))
_FLOAT = ops.Cast(DType.F32)


def _parameter(site: Site, role: str, values: Sequence[float], like: Node, dtype: DType) -> Node:
    """Rows mostly agree in these, as rules that join two ask."""
    owner = site.pick(0, ("", "", site.names[0]), ("owner", role))
    return ops.constant(
        np.full((1,) * like.rank, site.leaves.choices.pick((owner, role), values)), dtype
    )


def _scale(site: Site, like: Node) -> Node:
    return _parameter(site, "scale", (0.31, 0.31, 0.073, 2.9), like, DType.F32)


def _zero(site: Site, like: Node, dtype: DType) -> Node:
    return _parameter(site, "zero", (0, 3, 100), like, dtype)


def _dequantized(site: Site) -> Row:
    t, given, *parameters = site.arguments
    if t or any(parameters):
        return None
    shape = site.leaves.shape(site.names[1])
    steps = given or site.leaves.tensor(site.names[1], TensorType(DType.U8, shape), ())
    zero, scale = _zero(site, steps, steps.dtype), _scale(site, steps)
    return _MUL(_SUB(_FLOAT(steps), _FLOAT(zero)), scale), steps, zero, scale


def _rescaled(site: Site) -> Row:
    if any(site.arguments):
        return None
    x = _FLOAT(ops.Input(site.names[0], TensorType(DType.U8, site.leaves.shape("")))())
    scale, bias = _scale(site, x), _zero(site, x, DType.F32)
    return _ADD(_MUL(x, scale), bias), x, scale, bias


def _quantized(site: Site) -> Row:
    q, t, *parameters = site.arguments
    if q or any(parameters):
        return None
    t = t or ops.Unary(UnaryFn.TANH)(site.first(1, floats_only=True))
    step, zero = _scale(site, t), _zero(site, t, DType.F32)
    steps = _ADD(build.unary(UnaryFn.ROUND, _DIV(t, step)), zero)
    return ops.Saturate(DType.U8)(steps), t, step, zero


def _integer_filtering(site: Site) -> Row:
    out, x, w, window, groups, _ = site.arguments
    names = [site.names[1], "zero", site.names[2], "zeros", *site.names[3:5]]
    conv = Site(site.leaves, (), names, [x, None, w, None, window, groups])
    QUANTIZED_PROPOSERS["ByteConv"](conv)
    x, _, w, _, window, groups = conv.arguments
    if out or w.shape[1] % 4:
        return None
    zero, zeros = ops.constant(0, DType.U8), ops.constant(np.zeros(w.shape[0]), DType.I8)
    return (
        ops.ByteConv(window, groups)(x, zero, w, zeros),
        x,
        w,
        window,
        groups,
        w.shape[0] // groups,
    )


def _split_filters(site: Site) -> Row:
    w, groups, *_ = site.arguments
    if w is None or w.dtype is not DType.I8:
        return None
    run = site.pick(2, [run for run in (1, 2) if w.shape[1] % (4 * run) == 0])
    table = remainder_table(evaluate(ops.FilterMatrix(groups)(w)), run, lanes=4)
    return w, groups, run, ops.constant(table)


FACTS: dict[str, Callable[[Site], Row]] = {
    "dequantized": _dequantized,
    "integer-filtering": _integer_filtering,
    "never-nan": lambda site: (row := _rescaled(site)) and row[:1],
    "quantized": _quantized,
    "requantized": _quantized,
    "rescaled": _rescaled,
    "signed-bytes": _dequantized,
    "split-filters": _split_filters,
    "unsigned-bytes": _dequantized,
}
