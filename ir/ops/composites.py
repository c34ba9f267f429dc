"""Operators that equal a pattern of simpler ones, and that have a kernel or an ONNX node."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from satura.ir.dtypes import Array, DType, widened
from satura.ir.graph import Op, Trait
from satura.ir.ops.linear import MatMul
from satura.ir.types import (
    TensorType,
    broadcast_shapes,
    require,
    require_axis,
    require_broadcast,
    require_same_dtype,
)


@dataclass(frozen=True)
class Softmax(Op):
    axis: int

    traits = Trait.ROW_WISE

    def infer(self, x: TensorType) -> TensorType:
        require_axis(self.axis, x)
        require(x.dtype.is_float, "Softmax needs floats")
        return x

    def evaluate(self, x: Array) -> Array:
        x = widened(x)
        powers = np.exp(x - x.max(self.axis, keepdims=True, initial=-np.inf))
        return powers / powers.sum(self.axis, keepdims=True)


@dataclass(frozen=True)
class LayerNorm(Op):
    """(x - mean) / sqrt(variance + epsilon) * scale + bias, over `axis` and every later axis.

    `scale` and `bias` have the rank of `x`, and broadcast to it.
    """

    axis: int
    epsilon: float

    traits = Trait.ROW_WISE

    def infer(self, x: TensorType, scale: TensorType, bias: TensorType) -> TensorType:
        require_axis(self.axis, x)
        return _with_broadcast(x, scale, bias)

    def evaluate(self, x: Array, scale: Array, bias: Array) -> Array:
        x = widened(x)
        centred = x - _mean(x, self.axis)
        return RMSNorm(self.axis, self.epsilon).evaluate(centred, scale) + widened(bias)


@dataclass(frozen=True)
class RMSNorm(Op):
    """x / sqrt(mean(x * x) + epsilon) * scale, with axes and broadcasting as in LayerNorm."""

    axis: int
    epsilon: float

    traits = Trait.ROW_WISE

    def infer(self, x: TensorType, scale: TensorType) -> TensorType:
        require_axis(self.axis, x)
        return _with_broadcast(x, scale)

    def evaluate(self, x: Array, scale: Array) -> Array:
        x = widened(x)
        return x / np.sqrt(_mean(x * x, self.axis) + self.epsilon) * widened(scale)


@dataclass(frozen=True)
class Attention(Op):
    """Softmax(q @ keys * scale + mask) @ values, over the last axis.

    The operands have one rank: q[..., S, D], keys[..., D, T], values[..., T, E], and a mask that
    broadcasts to [..., S, T]. With `zero_nan`, weights that are NaN (a row masked whole) become 0.
    """

    scale: float
    zero_nan: bool

    traits = Trait.ROW_WISE | Trait.CONTRACTING

    def infer(
        self, q: TensorType, keys: TensorType, values: TensorType, mask: TensorType
    ) -> TensorType:
        require(q.rank == keys.rank == values.rank, "the operands must have one rank")
        return MatMul().infer(self.scores(q, keys, mask), values)

    def scores(self, q: TensorType, keys: TensorType, mask: TensorType) -> TensorType:
        """A symbolic extent of q @ keys may turn out to be 1, and then the mask's decides."""
        product = MatMul().infer(q, keys)
        pairs = zip(product.shape, broadcast_shapes(product.shape, mask.shape))
        shape = tuple(own if isinstance(own, int) else common for own, common in pairs)
        return _with_broadcast(product.with_shape(shape), mask)

    def evaluate(self, q: Array, keys: Array, values: Array, mask: Array) -> Array:
        return self._attend(MatMul().evaluate(q, keys) * self.scale + widened(mask), values)

    def _attend(self, scores: Array, values: Array) -> Array:
        weights = Softmax(scores.ndim - 1).evaluate(scores)
        if self.zero_nan:
            weights = np.where(np.isnan(weights), 0, weights)
        return MatMul().evaluate(weights, values)


@dataclass(frozen=True)
class MaskedAttention(Attention):
    """Attention with a fifth operand, `keep`, which broadcasts as the mask does.

    Where it is false the product counts as 0, whatever it is, so that the score is the mask alone.
    """

    def infer(self, *operands: TensorType) -> TensorType:
        q, keys, values, mask, keep = operands
        require(keep.dtype is DType.BOOL, f"expected bools, found {keep.dtype}")
        require(keep.rank == mask.rank, "the operands must have one rank")
        both = mask.with_shape(broadcast_shapes(mask.shape, keep.shape))
        return super().infer(q, keys, values, both)

    def evaluate(self, *operands: Array) -> Array:
        q, keys, values, mask, keep = operands
        kept = np.where(keep, MatMul().evaluate(q, keys) * self.scale, 0)
        return self._attend(kept + widened(mask), values)


@dataclass(frozen=True)
class BfloatAttention(Attention):
    """Attention whose kernel may round the factors of both its products to bfloat16."""

    def infer(
        self, q: TensorType, keys: TensorType, values: TensorType, mask: TensorType
    ) -> TensorType:
        require(q.dtype is DType.F32, f"{q} does not hold float32")
        return super().infer(q, keys, values, mask)


def _with_broadcast(x: TensorType, *others: TensorType) -> TensorType:
    require_same_dtype(x, *others)
    require(x.dtype.is_float, f"expected floats, found {x.dtype}")
    for other in others:
        require_broadcast(other.shape, x.shape)
    return x


def _mean(x: Array, axis: int) -> Array:
    total = x.sum(tuple(range(axis, x.ndim)), keepdims=True)
    return total / x.dtype.type(np.prod(x.shape[axis:]))
