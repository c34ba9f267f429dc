"""Winograd convolution: transform patches, multiply per point, transform back.

A task does all three for its block of patches, so what passes between them stays in its cache.
A patch is even if its pixels are of like size. An uneven one is kept as it is, in the place of its
points, and then filtered directly.
"""

from __future__ import annotations

import functools
import itertools
import math
from collections.abc import Sequence

from satura.ir import dims, ops
from satura.ir.dtypes import DType
from satura.ir.graph import Node
from satura.ir.loops import expressions as ex
from satura.ir.loops.builder import Registers
from satura.ir.loops.index import Index, flatten, maximum, minimum
from satura.ir.loops.syntax import Expr, Fn
from satura.ir.ops import Combine
from satura.ir.ops.native.winograd import transforms
from satura.lowering.registry import KernelRecord
from satura.lowering.scheduling.context import KernelBuilder
from satura.lowering.scheduling.epilogue import Epilogue
from satura.lowering.scheduling.patches import (
    Planes,
    input_transform,
    output_transform,
    patch_flops,
    patch_microseconds,
    patch_tasks,
)
from satura.lowering.scheduling.streams import Reader
from satura.lowering.scheduling.vectors import (
    across_lanes,
    first_lane,
    inside,
    literal,
    masked_vectors,
    nest,
    provided,
)

#: How much larger than one of its middle pixels the pixels of an even patch may be, on average.
_MOST_CONTRAST = 16
#: A smaller sum of squares may have lost some of them.
_TINY = 1e-30


def _build(b: KernelBuilder, node: Node, op: ops.WinogradConv, epilogue: Epilogue) -> None:
    with patch_tasks(b, node, op, node.inputs[1]) as task:
        inputs, sums, group = task.inputs, task.sums, task.task.batch
        is_even = b.scratch("is_even", DType.BOOL, (task.blocking.block_rows,))
        for row, patch in task.new_patches():
            was_even = b.let(_transform_input(b, node, op, group, patch, inputs, row))
            b.write(is_even, row, was_even)
            with b.when(ex.apply(Fn.NOT, was_even)):
                # Zeros are their own transform.
                b.write(is_even, row, _copy_input(b, node, op, group, patch, inputs, row))
        for row, panel, column, pixels in task.results(epilogue):
            with b.when(ex.read(is_even, row)):
                for slot, value in enumerate(output_transform(b, op, sums, row, column)):
                    b.assign(pixels[slot], value)
            with b.otherwise():
                _filter_directly(b, node, op, inputs, row, (group, panel), column, pixels)


def _channels_per_group(node: Node) -> int:
    x, _, taps, _ = node.inputs
    return x.tensor.extent(-1) // taps.tensor.extent(0)


def _transform_input(
    b: KernelBuilder,
    node: Node,
    op: ops.WinogradConv,
    group: Index,
    patch: Sequence[Index],
    planes: Planes,
    row: Index,
) -> Expr:
    """Gives whether the patch is even. Each of its windows holds one of the four middle pixels."""
    x, _, _, sizes = node.inputs
    spatial, channels = x.shape[1:3], _channels_per_group(node)
    nearest, real = [], []
    for at, side, before, extent in zip(patch[1:], op.tile, op.window.before, spatial):
        # Every read goes to the nearest real pixel, and padding is zeroed afterwards.
        coordinates = [at * side - before + i for i in range(side + 2)]
        nearest.append([minimum(maximum(c, 0), extent - 1) for c in coordinates])
        tests = [inside([c], [extent]) for c in coordinates]
        real.append([test and b.let(ex.splat(test, b.lanes), "real") for test in tests])
    down, across = (transforms(side).inputs for side in op.tile)
    # Padding alone can make an output, of an image that has no nearest pixel.
    may_be_empty = any(lo + hi >= 3 for lo, hi in zip(op.window.before, op.window.after))
    has_pixels = inside([Index()], [dims.product(spatial)], b.lanes) if may_be_empty else None

    def zeroed(value: Expr, mask: Expr | None) -> Expr:
        return b.let(ex.select(mask, value, 0)) if mask else value

    middles = list(itertools.product(*((side // 2, side // 2 + 1) for side in op.tile)))
    energies = b.local("energy", literal(0, x.dtype, b.lanes), 1 + len(middles))
    with masked_vectors(b, channels, b.lanes) as (channel, mask):
        reader, columns, squares = Reader(b, b.lanes, ex.both(mask, has_pixels)), [], []
        source = group * channels + channel
        size = b.let(Reader(b, b.lanes, mask).value(sizes, (source,)))
        weight = b.let(ex.mul(size, size))
        for j, (right, is_real) in enumerate(zip(nearest[1], real[1])):
            pixels = [b.let(reader.value(x, (patch[0], at, right, source))) for at in nearest[0]]
            square = ex.mul(pixels[0], pixels[0])
            for pixel in pixels[1:]:
                square = ex.fma(pixel, pixel, square)
            squares.append(b.let(square))
            for slot, pixel in ((n, pixels[i]) for n, (i, k) in enumerate(middles, 1) if k == j):
                b.assign(energies[slot], ex.fma(ex.mul(pixel, pixel), weight, energies[slot]))
            column = input_transform(b, down, list(map(zeroed, pixels, real[0])))
            columns.append([zeroed(value, is_real) for value in column])
        b.assign(energies[0], ex.fma(functools.reduce(ex.add, squares), weight, energies[0]))
        for i, line in enumerate(zip(*columns)):
            for j, value in enumerate(input_transform(b, across, line)):
                b.write(planes.buffer, planes.at(i * len(line) + j, row, channel), value)
    total, *middle = (
        b.let(first_lane(across_lanes(b, Combine.SUM, energies[slot])))
        for slot in range(1 + len(middles))
    )
    allowed = _MOST_CONTRAST**2 * math.prod(side + 2 for side in op.tile)
    # NaN and infinity fail the second comparison.
    is_even = ex.less(total, ex.mul(functools.reduce(ex.smaller, middle), allowed))
    return ex.apply(Fn.AND, ex.less(_TINY, total), is_even)


def _copy_input(
    b: KernelBuilder,
    node: Node,
    op: ops.WinogradConv,
    group: Index,
    patch: Sequence[Index],
    planes: Planes,
    row: Index,
) -> Expr:
    """Gives whether the patch is all zeros."""
    x, channels, sides = node.inputs[0], _channels_per_group(node), [side + 2 for side in op.tile]
    total = b.local("total", literal(0, x.dtype, b.lanes))[0]
    with nest(b, "p", sides) as point, masked_vectors(b, channels, b.lanes) as (channel, mask):
        corner = zip(patch[1:], op.tile, op.window.before, point)
        pixel = [at * side - before + i for at, side, before, i in corner]
        value = b.local("value", literal(0, x.dtype, b.lanes))[0]
        with provided(b, inside(pixel, x.shape[1:3])):
            nearest = (minimum(maximum(c, 0), n - 1) for c, n in zip(pixel, x.shape[1:3]))
            source = patch[0], *nearest, group * channels + channel
            b.assign(value, Reader(b, b.lanes, mask).value(x, source))
        b.write(planes.buffer, planes.at(flatten(point, sides), row, channel), value)
        b.assign(total, ex.add(total, ex.apply(Fn.ABS, value)))
    return ex.equal(first_lane(across_lanes(b, Combine.SUM, total)), 0)


def _filter_directly(
    b: KernelBuilder,
    node: Node,
    op: ops.WinogradConv,
    planes: Planes,
    row: Index,
    panel: Sequence[Index],
    column: Index,
    pixels: Registers,
) -> None:
    """`panel` is a group, and a panel in that."""
    taps, extents = node.inputs[2], (3, 3, _channels_per_group(node))
    (height, width), (*panels, depth, panel_width, _) = op.tile, taps.tensor.extents
    with nest(b, "tap", extents) as (i, j, channel):
        step = flatten(panel, panels) * depth + flatten((i, j, channel), extents)
        address = step * panel_width + column
        weight = b.let(ex.read(b.buffers[taps], address, b.lanes))
        with b.unroll("y", height) as y, b.unroll("x", width) as at:
            point, total = (y + i) * (width + 2) + at + j, pixels[y * width + at]
            pixel = ex.read(planes.buffer, planes.at(point, row, channel), b.lanes)
            b.assign(total, ex.fma(pixel, weight, total))


WINOGRAD = KernelRecord(
    operators=(ops.WinogradConv,),
    schedule=_build,
    microseconds=lambda target, x: patch_microseconds(target, x.op, x.operands[1], x.result),
    flops=lambda x: patch_flops(x.operands[0], x.result, x.operands[2].extent(0)),
    streams_weights=True,
)
