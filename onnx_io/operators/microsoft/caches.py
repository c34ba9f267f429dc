"""The key/value cache of GroupQueryAttention, in which each row of the batch has its own length."""

from __future__ import annotations

from dataclasses import dataclass

from satura.ir import build, ops
from satura.ir.codes import unpacked_codes
from satura.ir.dims import Dim, minimum
from satura.ir.dtypes import DType
from satura.ir.graph import Node
from satura.ir.ops import BinaryFn, Combine, UnaryFn
from satura.ir.types import require
from satura.onnx_io.context import Context, Declined
from satura.onnx_io.operators.elementwise import widened
from satura.onnx_io.operators.extents import lengthened, listed
from satura.onnx_io.operators.idioms import all_of, element, one_of


def appended(
    ctx: Context, past: Node, new: Node, kept: Node, added: build.Operand, size: Dim
) -> Node:
    """`size` positions by head: `kept` of the past, then `added` of the new ones, then zeros.

    `new` is [batch, positions, heads, size], and the counts are [batch, 1]. What every row keeps is
    a plain copy, so that only the few positions after it are chosen one by one.
    """
    common = minimum(ctx.size(build.reduce(Combine.LEAST, kept, [0])), size)
    offset = build.sub(build.add(build.iota(size - common, 1, 2), common), kept)
    held = minimum(past.shape[2], size)
    old = lengthened(build.slice_axis(past, 2, 0, held), 2, size - held)
    old = build.slice_axis(old, 2, common, size - common)
    rest = build.where(_by_position(build.less(offset, 0)), old, 0)
    if new.shape[1] != 0:
        is_new = all_of(build.less_or_equal(0, offset), build.less(offset, added))
        rest = build.where(_by_position(is_new), _picked(new, offset), rest)
    return build.concat([build.slice_axis(past, 2, 0, common), rest], 2)


def resident(length: Node, window: int, capacity: Dim) -> Node:
    """How many of `length` positions a sliding cache holds. It evicts all its slack at once."""
    slack = capacity - window + 1
    evictions = build.div(
        build.add(build.maximum(build.sub(length, capacity), 0), slack - 1), slack
    )
    return build.sub(length, build.mul(evictions, slack))


def shifted(cache: Node, dropped: Node, size: Dim) -> Node:
    """`size` positions of a tensor by head, after the first `dropped` of each row."""
    return _picked(build.move_axis(cache, 1, 2), build.add(build.iota(size, 1, 2), dropped))


def _by_position(x: Node) -> Node:
    return build.unsqueeze(x, [1, 3])


def _picked(x: Node, positions: Node) -> Node:
    """By head, these positions of x[batch, positions, heads, size], or the nearest that it has."""
    batch, length, *rest = x.shape
    at = build.add(build.mul(build.iota(batch, 0, 2), length), build.clip(positions, 0, length - 1))
    return build.move_axis(build.gather(build.reshape(x, (batch * length, *rest)), at), 2, 1)


@dataclass(frozen=True)
class Storage:
    """How the cache holds keys or values: as floats, as int8, or as pairs of 4 bits."""

    dtype: DType
    #: [heads, size], where each extent may be 1. None is for floats.
    scale: Node | None = None

    @staticmethod
    def of(ctx: Context, letter: str, scale: Node | None, heads: Dim, size: Dim) -> Storage:
        kinds = "NONE", "PER_TENSOR", "PER_CHANNEL"
        kind = one_of(ctx, f"{letter}_quant_type", *kinds, default="NONE")
        if kind == "NONE":
            return Storage(ctx.input(0).dtype)
        if scale is None or (bits := ctx.attribute("kv_cache_bit_width")) not in (4, 8):
            raise Declined("its quantized cache has no scale, or not 4 or 8 bits")
        shape = (1, 1) if kind == "PER_TENSOR" else (heads, size)
        scale = build.reshape(listed(scale, shape[0] * shape[1], f"of {letter}_scale"), shape)
        return Storage(DType.I8 if bits == 8 else DType.U8, scale)

    def stored(self, x: Node) -> Node:
        """x is [batch, positions, heads, size]."""
        if self.scale is None:
            return build.cast(x, self.dtype)
        steps = build.mul(x, build.unary(UnaryFn.RECIPROCAL, self.scale))
        if self.dtype is DType.I8:
            return build.apply(ops.Saturate(DType.I8), steps)
        require(x.shape[3] % 2 == 0, "a cache of 4 bits needs heads of an even size")
        codes = build.cast(
            build.add(build.clip(build.unary(UnaryFn.ROUND, steps), -8, 7), 8), DType.U8
        )
        pairs = build.reshape(codes, (*x.shape[:3], x.shape[3] // 2, 2))
        high = build.binary(BinaryFn.SHIFT_LEFT, element(pairs, 4, 1), 4)
        return build.binary(BinaryFn.OR, element(pairs, 4, 0), high)

    def loaded(self, cache: Node) -> Node:
        """The floats that a tensor by head stands for."""
        if self.scale is None:
            return widened(cache)
        if self.dtype is DType.I8:
            steps = build.cast(cache, DType.F32)
        else:
            steps = build.sub(build.cast(unpacked_codes(cache, 4), DType.F32), 8)
        return build.mul(steps, build.unsqueeze(self.scale, [1]))
