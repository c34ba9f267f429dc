"""Direct channels-last convolution: a product whose rows are the output's pixels.

A task copies the input rows that it needs, with their padding, so that no tap tests a bound.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import asdict, dataclass, replace

from satura.ir import dims, ops
from satura.ir.dims import Dim, Shape, ceil_div
from satura.ir.graph import Node, Op
from satura.ir.loops import expressions as ex
from satura.ir.loops.index import Index, unflatten
from satura.ir.loops.syntax import Expr
from satura.ir.ops.native.packed import dot_group
from satura.ir.ops.native.split import TABLE_UNIT
from satura.ir.ops.native.subpixel import phase_kernel
from satura.ir.target import Target
from satura.ir.types import Ints, TensorType
from satura.lowering.registry import KernelRecord, Workload
from satura.lowering.scheduling.blocking import Blocking, Task, choose, parallel_tasks
from satura.lowering.scheduling.context import KernelBuilder, lanes_of
from satura.lowering.scheduling.epilogue import Dense, Epilogue
from satura.lowering.scheduling.maps import copy_box
from satura.lowering.scheduling.microkernel import CACHE_LINE, RowTiles
from satura.lowering.scheduling.products import Left, Output, multiply, tile_for
from satura.lowering.scheduling.rates import dot_slowdown, rate
from satura.lowering.scheduling.split_tile import Remainder, split_tile
from satura.lowering.scheduling.splits import Product, best_microseconds
from satura.lowering.scheduling.streams import Reader, contiguous_axis, padded
from satura.lowering.scheduling.vectors import Coordinates, provided

#: To copy a band's input with its padding.
_STAGING_CYCLES_PER_VECTOR = 3
#: An entry of a remainder, relative to a step of the dense part, for its loads and its branch.
_SPARSE_SLOWDOWN = 1.3

Direct = ops.PanelConv | ops.SplitConv


@dataclass(frozen=True)
class _Geometry:
    """One ordinary convolution per matrix of weights: a group, or a phase of a transposed one."""

    window: ops.Window
    #: The extents over which the window slides.
    pixels: Shape
    #: Input channels per matrix.
    inner: int
    #: For a transposed convolution, the first of the strides that reach the result.
    first: Ints = ()


@dataclass(frozen=True)
class _Band:
    """The part of the output that is being computed: at most `lines` lines from `top` on."""

    image: Index
    top: Index
    lines: Dim
    #: The first input channel of its group.
    channel: Index
    #: The pixel of a row of the product.
    pixel: Callable[[Index], Coordinates]
    #: Whether its input can be read where it is, if it needs no padding.
    in_place: bool
    #: Whether its input has yet to be copied. None: always.
    is_new: Expr | None = None


def _geometry(op: Op, x: TensorType, result: TensorType) -> _Geometry:
    if isinstance(op, Direct):
        return _Geometry(op.window, result.shape[1:-1], x.extent(-1) // op.groups)
    assert isinstance(op, ops.PhaseConv)
    kernel, ones = phase_kernel(op.window), (1,) * (x.rank - 2)
    axes = list(zip(op.window.before, result.shape[1:-1], op.window.strides))
    first = tuple(crop // stride for crop, _, stride in axes)
    pixels = tuple((crop + n - 1) // stride + 1 - crop // stride for crop, n, stride in axes)
    before = tuple(k - 1 - start for k, start in zip(kernel, first))
    return _Geometry(ops.Window(kernel, ones, ones, before, before), pixels, x.extent(-1), first)


def describe(target: Target, op: Op, operands: Sequence[TensorType], result: TensorType) -> Product:
    x, panels, *remainder = operands
    geometry, lanes = _geometry(op, x, result), lanes_of(target)
    matrices, count, steps, width, _ = panels.extents
    per_pixel = geometry.inner * math.prod(geometry.window.strides)
    product = Product(
        x.extents[0] * matrices,
        result.with_shape(geometry.pixels).size,
        steps,
        count,
        width // lanes,
        panels.bytes,
        per_pixel * x.dtype.bytes,
        _STAGING_CYCLES_PER_VECTOR * per_pixel * x.dtype.bytes / target.vector_bytes,
        least_panels=1 if panels.dtype.is_float else math.ceil(CACHE_LINE / width),
        **asdict(rate(target, x.dtype, panels.dtype)),
    )
    if not isinstance(op, ops.SplitConv):
        return product
    # Half a unit of the table's size is unused, on average.
    entries = max(
        remainder[0].size / (1 + lanes) / (matrices * op.vectors * steps) - TABLE_UNIT / 2, 0
    )
    each = dot_slowdown(target, op.run) + entries * _SPARSE_SLOWDOWN * dot_slowdown(target, 1)
    return replace(
        product,
        steps=steps // op.run,
        parts=op.run,
        slowdown=op.run * each,
        latency=1,
        temporaries=1 + (op.run == 1),
    )


def _typical(b: KernelBuilder, node: Node) -> Product:
    *operands, result = (b.typical.type(value.tensor) for value in (*node.inputs, node))
    return describe(b.target, node.op, operands, result)


def _multiply(
    b: KernelBuilder,
    node: Node,
    blocking: Blocking,
    task: Task,
    band: _Band,
    matrix: Index,
    out: Output,
) -> None:
    op, (x, panels, *_) = node.op, node.inputs
    geometry = _geometry(op, x.tensor, node.tensor)
    kind, rest = tile_for(b.target, x.dtype, panels.dtype, geometry.inner), None
    if isinstance(op, ops.SplitConv):
        kind, table = split_tile(op.run), b.buffers[node.inputs[2]]
        rest = Remainder(op, table, matrix, panels.tensor.extent(2))
    left = _patches(b, x, geometry, band, dot_group(x.dtype) * kind.span)
    multiply(b, blocking, task, left, b.buffers[panels], matrix, out, kind, rest)


def _build(b: KernelBuilder, node: Node, op: Direct | ops.PhaseConv, epilogue: Epilogue) -> None:
    x, panels, *_ = node.inputs
    geometry, matrices = _geometry(op, x.tensor, node.tensor), panels.tensor.extents[0]
    transposed = isinstance(op, ops.PhaseConv)
    columns = op.channels if transposed else op.channels // matrices
    blocking = choose(b, _typical(b, node), dims.product(geometry.pixels), x.shape[0] * matrices)
    with parallel_tasks(b, blocking) as task:
        image, matrix = unflatten(task.batch, (x.shape[0], matrices))
        group = Index() if transposed else matrix

        def place(row: Index, column: Index) -> Coordinates:
            pixel = unflatten(row, geometry.pixels)
            if transposed:
                strides = op.window.strides
                axes = zip(
                    pixel, geometry.first, strides, unflatten(matrix, strides), op.window.before
                )
                pixel = tuple((at + first) * s + phase - crop for at, first, s, phase, crop in axes)
            return (image, *pixel, group * columns + column)

        line = dims.product(geometry.pixels[1:])
        top = blocking.tiles.start(task.first_tile) // line
        spanned = ceil_div(blocking.block_rows - 1, line) + 1
        lines = b.derive("lines", dims.minimum(geometry.pixels[0], spanned))
        in_place = isinstance(x.op, ops.Input) and not transposed
        band = _Band(
            image,
            top,
            lines,
            group * geometry.inner,
            lambda row: unflatten(row, geometry.pixels),
            in_place,
            task.is_new_block,
        )
        out = Output(columns, node.dtype, place, epilogue, overhangs=transposed)
        _multiply(b, node, blocking, task, band, matrix, out)


def convolve_line(
    b: KernelBuilder,
    node: Node,
    op: Direct,
    line: Coordinates,
    in_place: bool,
    epilogue: Epilogue,
) -> None:
    """Computes one line of an ungrouped 2-D convolution, whose weights stay in cache."""
    x = node.inputs[0]
    geometry = _geometry(op, x.tensor, node.tensor)
    product = _typical(b, node)
    tiles = RowTiles.of(geometry.pixels[1], product.most_rows(b.target), b)
    blocking = Blocking(
        product.vectors, 1, product.steps, product.panels, tiles, block_tiles=tiles.count
    )
    task = Task(Index(), Index(), Index.of(tiles.count), Index(), Index.of(product.panels))
    band = _Band(line[0], line[1], 1, Index(), lambda row: (line[1], row), in_place)
    out = Output(op.channels, node.dtype, lambda row, column: (*line, row, column), epilogue)
    _multiply(b, node, blocking, task, band, Index(), out)


def _patches(b: KernelBuilder, x: Node, geometry: _Geometry, band: _Band, group: int) -> Left:
    """The band's input as the matrix of its pixels' patches, copied unless it can stay in place."""
    window, inner = geometry.window, geometry.inner
    staged = None
    if any(window.before + window.after) or not band.in_place:
        counts = zip((band.lines, *geometry.pixels[1:]), window.strides, window.spans)
        box = (1, *((n - 1) * stride + span for n, stride, span in counts), inner)
        origin = (band.image, band.top * window.strides[0], *[Index()] * (x.rank - 3), band.channel)
        after = map(_overhang, origin[1:-1], box[1:-1], window.before, x.shape[1:])
        surrounded = padded(x, (0, *window.before, 0), (0, *after, 0))
        # Few channels that arrive in planes stay in planes, since a broadcast can read any layout.
        planar = inner < b.lanes and group == 1 and contiguous_axis(b, x) != x.rank - 1
        order = (0, x.rank - 1, *range(1, x.rank - 1)) if planar else tuple(range(x.rank))
        source = ops.Transpose(order)(surrounded)
        origin, box = tuple(origin[i] for i in order), tuple(box[i] for i in order)
        staged = Dense(b.scratch("patch", x.dtype, box), box, origin)
        with provided(b, band.is_new):
            copy_box(b, source, origin, box, staged)

    # A segment is a whole line of taps where those are adjacent in memory, or hold few channels.
    whole_lines = inner < b.lanes or (window.dilations[-1] == 1 and inner == x.shape[-1])
    outer = window.kernel[:-1] if whole_lines else window.kernel

    def read(row: Index, segment: Index, step: Index) -> Expr:
        tap, element = unflatten(segment, outer), step * group + Index.lane(group)
        if whole_lines:
            last, element = unflatten(element, (window.kernel[-1], inner))
            tap = (*tap, last)
        axes = zip(band.pixel(row), window.strides, tap, window.dilations)
        position = (band.image, *(at * s + t * d for at, s, t, d in axes), band.channel + element)
        if staged is None:
            return Reader(b, group).value(x, position)
        return ex.read(*staged.address(tuple(position[i] for i in order)), group)

    # Unrolling by a pixel's channels keeps a division by them out of the loop.
    return Left(math.prod(outer), read, inner // group if inner < b.lanes else None)


def _overhang(start: Index, size: Dim, before: int, extent: Dim) -> Dim:
    """Zeros enough after an axis for a box that starts there, counted from the padding's start."""
    if start.is_open or not isinstance(size - extent, int):
        return size + max(-before, 0)
    return dims.maximum(
        start.high + size - max(before, 0) - dims.maximum(extent + min(before, 0), 0), 0
    )


def _microseconds(target: Target, work: Workload[Direct | ops.PhaseConv]) -> float:
    return best_microseconds(target, describe(target, work.op, work.operands, work.result))


def _flops(work: Workload[Direct | ops.PhaseConv]) -> Dim:
    op, x = work.op, work.operands[0]
    if isinstance(op, ops.PhaseConv):
        return 2 * x.elements * math.prod(op.window.kernel) * op.channels
    return 2 * work.result.elements * math.prod(op.window.kernel) * (x.shape[-1] // op.groups)


CONVOLUTION = KernelRecord(
    operators=(ops.PanelConv, ops.PhaseConv, ops.SplitConv),
    schedule=_build,
    microseconds=_microseconds,
    flops=_flops,
    streams_weights=True,
)
