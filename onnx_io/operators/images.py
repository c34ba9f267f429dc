"""Operators that move pixels between channels, blocks and images, and LRN."""

from __future__ import annotations

from satura.ir import build, dims, ops
from satura.ir.graph import Node
from satura.ir.ops import BinaryFn, Combine, UnaryFn
from satura.ir.types import agreed, require, require_at_most
from satura.onnx_io.context import Context
from satura.onnx_io.operators.elementwise import widened
from satura.onnx_io.operators.extents import listed
from satura.onnx_io.operators.idioms import one_of, padded_axis, require_rank, total
from satura.onnx_io.operators.positions import (
    flattened,
    padded_extents,
    scatter_flat,
    window_positions,
)
from satura.onnx_io.operators.windows import written_window
from satura.onnx_io.registry import converter


def _blocks(ctx: Context) -> tuple[Node, int, bool]:
    """The image, the block's side, and whether a channel's blocks lie next to each other."""
    side = ctx.attribute("blocksize")
    require(side > 0, "blocksize must be positive")
    channel_first = one_of(ctx, "mode", "DCR", "CRD", default="DCR") == "CRD"
    return require_rank(ctx.input(0), "the input", 4), side, channel_first


@converter("DepthToSpace")
def depth_to_space(ctx: Context) -> Node:
    x, side, channel_first = _blocks(ctx)
    batch, depth, height, width = x.shape
    channels = depth // side**2
    split = (channels, side, side) if channel_first else (side, side, channels)
    order = (0, 1, 4, 2, 5, 3) if channel_first else (0, 3, 4, 1, 5, 2)
    blocks = build.transpose(build.reshape(x, (batch, *split, height, width)), order)
    return build.reshape(blocks, (batch, channels, height * side, width * side))


@converter("SpaceToDepth")
def space_to_depth(ctx: Context) -> Node:
    x, side, channel_first = _blocks(ctx)
    batch, channels, height, width = *x.shape[:2], x.shape[2] // side, x.shape[3] // side
    order = (0, 1, 3, 5, 2, 4) if channel_first else (0, 3, 5, 1, 2, 4)
    blocks = build.transpose(build.reshape(x, (batch, channels, height, side, width, side)), order)
    return build.reshape(blocks, (batch, channels * side**2, height, width))


@converter("Col2Im", limits="Compiled for `block_shape`")
def col2im(ctx: Context) -> Node:
    """Adds each tap of each window to the pixel that it would be read from."""
    x = require_rank(widened(ctx.input(0)), "the input", 3)
    kernel = ctx.ints(ctx.input(2))
    spatial = ctx.shape(listed(ctx.input(1), len(kernel), "sizes"))
    require(min(kernel, default=0) > 0, f"{list(kernel)} is not the shape of a block")
    batch, taps = x.shape[0], dims.product(kernel)
    channels = x.shape[1] // taps
    window = written_window(ctx, build.full((batch, channels, *spatial), 0, x.dtype), kernel)
    windows = agreed(x.shape[2], dims.product(window.output(spatial)))

    planes, padded = batch * channels, padded_extents(window, spatial)
    updates = build.transpose(build.reshape(x, (planes, taps, windows)), (2, 1, 0))
    sums = ops.Scatter(Combine.SUM)(
        build.full((dims.product(padded), planes), 0, x.dtype),
        flattened(window_positions(window, spatial)),
        build.reshape(updates, (windows * taps, planes)),
    )
    image = build.reshape(build.transpose(sums, (1, 0)), (batch, channels, *padded))
    for axis, (start, size) in enumerate(zip(window.before, spatial), start=2):
        image = build.slice_axis(image, axis, start, size)
    return build.cast(image, ctx.input(0).dtype)


@converter("MaxUnpool")
def max_unpool(ctx: Context) -> Node:
    x, indices = ctx.input(0), ctx.input(1)
    if given := ctx.optional(2):
        shape = ctx.shape(listed(given, x.rank, "sizes"))
    else:
        window = written_window(ctx, x, ctx.attribute("kernel_shape"))
        axes = zip(x.shape[2:], window.strides, window.kernel, window.before, window.after)
        shape = (*x.shape[:2], *((n - 1) * s + k - lo - hi for n, s, k, lo, hi in axes))
    for size in shape:
        require_at_most(0, size, f"{x.type} cannot be unpooled to {list(shape)}")
    return scatter_flat(Combine.LAST, build.full(shape, 0, x.dtype), indices, x)


@converter("LRN")
def lrn(ctx: Context) -> Node:
    x, size, beta = widened(ctx.input(0)), ctx.attribute("size"), ctx.attribute("beta")
    require(size > 0, "size must be positive")
    require(x.rank >= 2, f"{x.type} has no channels")
    channels = x.shape[1]
    reach = channels if isinstance(channels, int) else size
    before, after = min((size - 1) // 2, reach), min(size // 2, reach)
    squares = padded_axis(build.mul(x, x), 1, before, after)
    sums = total(build.slice_axis(squares, 1, i, channels) for i in range(before + after + 1))
    base = build.add(build.mul(sums, ctx.attribute("alpha") / size), ctx.attribute("bias"))
    if beta == 0.75:  # the default, and two roots cost far less than a power
        root = build.unary(UnaryFn.SQRT, base)
        divisor = build.mul(root, build.unary(UnaryFn.SQRT, root))
    else:
        divisor = build.binary(BinaryFn.POW, base, beta)
    return build.cast(build.div(x, divisor), ctx.input(0).dtype)
