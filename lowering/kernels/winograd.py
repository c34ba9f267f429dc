"""Winograd convolution: transform patches, multiply per point, transform back.

A task does all three for its block of patches, so what passes between them stays in its cache.
An uneven patch is kept as it is, in the place of its points, and then filtered directly.
"""

from __future__ import annotations

import functools
import itertools
import math
from collections.abc import Sequence
from dataclasses import dataclass

from satura.ir import dims, ops
from satura.ir.dims import Dim, Shape, ceil_div
from satura.ir.dtypes import Array, DType
from satura.ir.graph import Node
from satura.ir.loops import expressions as ex
from satura.ir.loops.builder import Registers
from satura.ir.loops.index import Index, flatten, maximum, minimum, unflatten
from satura.ir.loops.syntax import Buffer, Expr, Fn
from satura.ir.ops import Combine
from satura.ir.ops.native.winograd import transforms
from satura.ir.target import Target
from satura.ir.types import TensorType
from satura.lowering.registry import KernelRecord, Workload
from satura.lowering.scheduling.blocking import choose, parallel_tasks
from satura.lowering.scheduling.context import KernelBuilder, lanes_of
from satura.lowering.scheduling.epilogue import Epilogue
from satura.lowering.scheduling.microkernel import Lookahead, Tile
from satura.lowering.scheduling.splits import Product, best_microseconds
from satura.lowering.scheduling.streams import Reader
from satura.lowering.scheduling.vectors import (
    across_lanes,
    first_lane,
    inside,
    lanes_below,
    literal,
    masked_vectors,
    nest,
    odd_vectors,
    provided,
    weighted,
)

#: Cycles to transform one point of one vector, either way.
TRANSFORM_CYCLES = 3.0
#: How much larger than one of its middle pixels the pixels of an even patch may be, on average.
_MOST_CONTRAST = 16
#: A smaller sum of squares may have lost some of them.
_TINY = 1e-30


def _grid(op: ops.WinogradConv, result: TensorType) -> Shape:
    images, height, width, _ = result.shape
    return images, ceil_div(height, op.tile[0]), ceil_div(width, op.tile[1])


def describe(
    target: Target, op: ops.WinogradConv, panels: TensorType, result: TensorType
) -> Product:
    points, count, channels, width, _ = panels.extents
    lanes = lanes_of(target)
    return Product(
        1,
        result.with_shape(_grid(op, result)).size,
        points * channels,
        count,
        width // lanes,
        panels.bytes,
        points * (channels + width) * panels.dtype.bytes,
        TRANSFORM_CYCLES * points * math.ceil(channels / lanes),
        passes=points * 2,
    )


@dataclass(frozen=True)
class _Planes:
    """Scratch with one matrix per point, whose rows are the task's patches."""

    buffer: Buffer
    pitch: int

    @staticmethod
    def of(b: KernelBuilder, hint: str, node: Node, points: int, rows: Dim, pitch: int) -> _Planes:
        size = odd_vectors(rows * pitch, b.lanes)
        return _Planes(b.scratch(hint, node.dtype, (points, size)), pitch)

    def at(self, point: Index | int, row: Index, column: Index) -> Index:
        return row * self.pitch + column + point * self.buffer.extents[1]


def _build(b: KernelBuilder, node: Node, op: ops.WinogradConv, epilogue: Epilogue) -> None:
    panels = node.inputs[1]
    points, count, channels, width, _ = panels.tensor.extents
    product, grid = (
        describe(b.target, op, panels.tensor, b.typical.type(node.tensor)),
        _grid(op, node.tensor),
    )
    blocking = choose(b, product, dims.product(grid))
    tiles = blocking.tiles
    with parallel_tasks(b, blocking) as task:
        first, last = tiles.start(task.first_tile), tiles.start(task.last_tile)
        pitch = math.ceil(channels / b.lanes) * b.lanes
        inputs = _Planes.of(b, "inputs", node, points, blocking.block_rows, pitch)
        sums = _Planes.of(b, "sums", node, points, blocking.block_rows, width)
        is_even = b.scratch("is_even", DType.BOOL, (blocking.block_rows,))
        with provided(b, task.is_new_block), b.loop("patch", last, first) as patch:
            row, place = patch - first, unflatten(patch, grid)
            was_even = b.let(_transform_input(b, node, op, place, inputs, row))
            b.write(is_even, row, was_even)
            with b.when(ex.apply(Fn.NOT, was_even)):
                # Zeros are their own transform.
                b.write(is_even, row, _copy_input(b, node.inputs[0], op, place, inputs, row))
        with b.loop("panel", task.last_panel, task.first_panel) as panel:
            with (
                b.loop("point", points) as point,
                b.loop("tile", task.last_tile, task.first_tile) as tile,
            ):
                row, size = tiles.start(tile) - first, channels * width
                next_panel, next_point = unflatten(
                    (panel * points + point + 1) % (count * points), (count, points)
                )
                pace = blocking.pace(b, width)
                ahead = (next_point * count + next_panel) * size + (
                    tile - task.first_tile
                ) * channels * pace

                def read(i: Index, step: Index, point: Index = point, row: Index = row) -> Expr:
                    return ex.read(inputs.buffer, inputs.at(point, row + i, step))

                for height in tiles.heights(b, tile):
                    accumulators = Tile(b, height, width // b.lanes, node.dtype)
                    base = (point * count + panel) * size
                    accumulators.accumulate(
                        read,
                        b.buffers[panels],
                        base,
                        channels,
                        ahead=Lookahead(ahead, pace),
                    )
                    accumulators.save(sums.buffer, sums.at(point, row, Index()), width)
            with (
                b.loop("patch", last, first) as patch,
                masked_vectors(b, width, b.lanes) as (column, _),
            ):
                row, channel = patch - first, panel * width + column
                pixels = b.local("pixels", literal(0, node.dtype, b.lanes), math.prod(op.tile))
                with b.when(ex.read(is_even, row)):
                    _transform_output(b, op, sums, row, column, pixels)
                with b.otherwise():
                    _filter_directly(b, node, op, inputs, row, panel, column, pixels)
                _put(b, node, op, unflatten(patch, grid), channel, pixels, epilogue)


def _transform_input(
    b: KernelBuilder,
    node: Node,
    op: ops.WinogradConv,
    patch: Sequence[Index],
    planes: _Planes,
    row: Index,
) -> Expr:
    """Gives whether the patch is even. Each of its windows holds one of the four middle pixels."""
    x, _, _, sizes = node.inputs
    _, *spatial, channels = x.shape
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
        size = b.let(Reader(b, b.lanes, mask).value(sizes, (channel,)))
        weight = b.let(ex.mul(size, size))
        for j, (right, is_real) in enumerate(zip(nearest[1], real[1])):
            pixels = [b.let(reader.value(x, (patch[0], at, right, channel))) for at in nearest[0]]
            square = ex.mul(pixels[0], pixels[0])
            for pixel in pixels[1:]:
                square = ex.fma(pixel, pixel, square)
            squares.append(b.let(square))
            for slot, pixel in ((n, pixels[i]) for n, (i, k) in enumerate(middles, 1) if k == j):
                b.assign(energies[slot], ex.fma(ex.mul(pixel, pixel), weight, energies[slot]))
            column = _spread(b, down, list(map(zeroed, pixels, real[0])))
            columns.append([zeroed(value, is_real) for value in column])
        b.assign(energies[0], ex.fma(functools.reduce(ex.add, squares), weight, energies[0]))
        for i, line in enumerate(zip(*columns)):
            for j, value in enumerate(_spread(b, across, line)):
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
    x: Node,
    op: ops.WinogradConv,
    patch: Sequence[Index],
    planes: _Planes,
    row: Index,
) -> Expr:
    """Gives whether the patch is all zeros."""
    sides = [side + 2 for side in op.tile]
    total = b.local("total", literal(0, x.dtype, b.lanes))[0]
    with nest(b, "p", sides) as point, masked_vectors(b, x.shape[-1], b.lanes) as (channel, mask):
        corner = zip(patch[1:], op.tile, op.window.before, point)
        pixel = [at * side - before + i for at, side, before, i in corner]
        value = b.local("value", literal(0, x.dtype, b.lanes))[0]
        with provided(b, inside(pixel, x.shape[1:3])):
            nearest = (minimum(maximum(c, 0), n - 1) for c, n in zip(pixel, x.shape[1:3]))
            b.assign(value, Reader(b, b.lanes, mask).value(x, (patch[0], *nearest, channel)))
        b.write(planes.buffer, planes.at(flatten(point, sides), row, channel), value)
        b.assign(total, ex.add(total, ex.apply(Fn.ABS, value)))
    return ex.equal(first_lane(across_lanes(b, Combine.SUM, total)), 0)


def _transform_output(
    b: KernelBuilder,
    op: ops.WinogradConv,
    planes: _Planes,
    row: Index,
    column: Index,
    pixels: Registers,
) -> None:
    (height, width), (down, across) = op.tile, (transforms(side).outputs for side in op.tile)
    halves = []
    for j in range(width + 2):
        addresses = [planes.at(i * (width + 2) + j, row, column) for i in range(height + 2)]
        halves.append(
            _collect(b, down, [b.let(ex.read(planes.buffer, at, b.lanes)) for at in addresses])
        )
    for i, line in enumerate(zip(*halves)):
        for j, value in enumerate(_collect(b, across, line)):
            b.assign(pixels[i * width + j], value)


def _filter_directly(
    b: KernelBuilder,
    node: Node,
    op: ops.WinogradConv,
    planes: _Planes,
    row: Index,
    panel: Index,
    column: Index,
    pixels: Registers,
) -> None:
    x, _, taps, _ = node.inputs
    (height, width), (*_, depth, panel_width, _) = op.tile, taps.tensor.extents
    extents = 3, 3, x.shape[-1]
    with nest(b, "tap", extents) as (i, j, channel):
        address = (panel * depth + flatten((i, j, channel), extents)) * panel_width + column
        weight = b.let(ex.read(b.buffers[taps], address, b.lanes))
        with b.unroll("y", height) as y, b.unroll("x", width) as at:
            point, total = (y + i) * (width + 2) + at + j, pixels[y * width + at]
            pixel = ex.read(planes.buffer, planes.at(point, row, channel), b.lanes)
            b.assign(total, ex.fma(pixel, weight, total))


def _put(
    b: KernelBuilder,
    node: Node,
    op: ops.WinogradConv,
    patch: Sequence[Index],
    channel: Index,
    pixels: Registers,
    epilogue: Epilogue,
) -> None:
    (height, width), mask = op.tile, lanes_below(b, channel, op.channels, b.lanes)
    with b.unroll("y", height) as y, b.unroll("x", width) as x:
        pixel = patch[1] * height + y, patch[2] * width + x
        with provided(b, inside(pixel, node.shape[1:3])):
            epilogue.put((patch[0], *pixel, channel), pixels[y * width + x], mask)


def _spread(b: KernelBuilder, matrix: Array, values: Sequence[Expr]) -> list[Expr]:
    """The input transform. The rows of the points p and -p are even + odd and even - odd."""
    results = [weighted(b, matrix[0], values)]
    for row in matrix[1:-1:2]:
        scale = row[1]
        even, odd = (
            weighted(b, row[::2], values[::2]),
            weighted(b, row[1::2] / scale, values[1::2]),
        )
        results += [weighted(b, (1, sign * scale), (even, odd)) for sign in (1, -1)]
    return [*results, weighted(b, matrix[-1], values)]


def _collect(b: KernelBuilder, matrix: Array, values: Sequence[Expr]) -> list[Expr]:
    """The output transform. Even powers see the sum of the values at p and -p; odd, the gap."""
    pairs = list(zip(values[1:-1:2], values[2:-1:2]))
    paired = [[b.let(combine(*pair)) for pair in pairs] for combine in (ex.add, ex.sub)]
    return [
        weighted(b, (row[0], *row[1:-1:2], row[-1]), (values[0], *paired[power % 2], values[-1]))
        for power, row in enumerate(matrix)
    ]


def _microseconds(target: Target, work: Workload[ops.WinogradConv]) -> float:
    return best_microseconds(target, describe(target, work.op, work.operands[1], work.result))


def _flops(work: Workload[ops.WinogradConv]) -> Dim:
    return 2 * work.result.elements * math.prod(work.op.window.kernel) * work.operands[0].shape[-1]


WINOGRAD = KernelRecord(
    operators=(ops.WinogradConv,),
    schedule=_build,
    microseconds=_microseconds,
    flops=_flops,
    streams_weights=True,
)
