"""What is known of constants' values during saturation, mostly without computing weights."""

from __future__ import annotations

import math
from collections.abc import Callable

import numpy as np

from satura.ir import ops
from satura.ir.dtypes import Array, widened
from satura.ir.errors import InputError
from satura.ir.graph import Node, Trait, postorder
from satura.ir.interpreter import evaluate
from satura.ir.widening import is_widened

#: Constants of up to this many elements are computed as soon as they are written.
SMALL = 4096
#: Larger ones are computed when a guard asks, if no step has more elements than this.
_AFFORDABLE = 1 << 17


class Constants:
    """Remembers each answer. None always means "not known"."""

    def __init__(self) -> None:
        self._values: dict[Node, Array | None] = {}
        self._computed: dict[Node, Node] = {}
        self._uniform: dict[Node, float | None] = {}
        self._verdicts: dict[tuple[Callable[[Array], bool], Node], bool] = {}
        self._limits: dict[Node, tuple[float, float] | None] = {}

    def value(self, node: Node) -> Array | None:
        """The whole value, if it is given or cheap to compute."""
        if not node.is_constant:
            return None
        known = self._values
        if node not in known:
            for step in postorder([node], lambda x: () if x in known else x.inputs):
                if step not in known:
                    known[step] = self._compute(step)
        return known[node]

    def elements(self, node: Node) -> Array | None:
        """An array, never empty, with the same set of values. The node's shape may be symbolic."""
        if 0 in node.shape:
            return None
        while node.op.has(Trait.REARRANGING) or is_widened(node):
            node = node.inputs[0]
        if isinstance(node.op, ops.Fill):
            node = ops.Fill(node.op.value, node.dtype, ())()
        value = self.value(node)
        return value if value is not None and value.size else None

    def uniform(self, node: Node) -> float | None:
        """The value of every element, if they have the same bits and a float holds it exactly."""
        if node not in self._uniform:
            sample = self.elements(node)
            self._uniform[node] = None if sample is None else _uniform(sample)
        return self._uniform[node]

    def limits(self, node: Node) -> tuple[float, float] | None:
        """The least and the greatest element, if none is NaN."""
        if node not in self._limits:
            self._limits[node] = None
            if (sample := self.elements(node)) is not None:
                sample = widened(sample)
                least, greatest = float(sample.min()), float(sample.max())
                self._limits[node] = None if math.isnan(least) else (least, greatest)
        return self._limits[node]

    def holds(self, test: Callable[[Array], bool], node: Node) -> bool:
        """A test of the whole value, for the few facts that are worth computing a weight for."""
        if (test, node) not in self._verdicts:
            value = _evaluated(node)
            self._verdicts[test, node] = value is not None and test(value)
        return self._verdicts[test, node]

    def computed(self, node: Node) -> Node:
        """A small constant as a leaf, however large what it is made from. Else the node itself."""
        if (
            self.elements(node) is not None
            or not node.is_constant
            or node.tensor.size > _AFFORDABLE
        ):
            return node
        if node not in self._computed:
            value = _evaluated(node)
            self._computed[node] = node if value is None else ops.constant(value)
        return self._computed[node]

    def _compute(self, node: Node) -> Array | None:
        if isinstance(node.op, ops.Const):
            return node.op.value
        if isinstance(node.op, ops.Folded):
            return self.value(node.op.expression)
        operands = [self._values[x] for x in node.inputs]
        if node.tensor.size > _AFFORDABLE:
            return None
        if any(x is None or x.size > _AFFORDABLE for x in operands):
            return None
        try:
            with np.errstate(all="ignore"):
                return np.asarray(node.op.evaluate(*operands)).astype(node.dtype.numpy, copy=False)
        except InputError:  # an index is out of range, which is for run time to report
            return None


def _evaluated(node: Node) -> Array | None:
    try:
        return evaluate(node)
    except InputError:
        return None


def _uniform(values: Array) -> float | None:
    bits = values.view(f"u{values.itemsize}")
    first = bits.flat[0]
    if bits.flat[-1] != first or not (bits == first).all():
        return None
    exact = values.flat[0].item()
    return float(exact) if float(exact) == exact or exact != exact else None
