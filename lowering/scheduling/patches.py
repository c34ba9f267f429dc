"""The loop nest that the Winograd convolutions share: one product for each point of a patch."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import asdict, dataclass

from satura.ir import dims, ops
from satura.ir.dims import Dim, Shape, ceil_div
from satura.ir.dtypes import Array, DType
from satura.ir.graph import Node
from satura.ir.loops import expressions as ex
from satura.ir.loops.builder import Registers
from satura.ir.loops.index import Index, unflatten
from satura.ir.loops.syntax import Buffer, Expr
from satura.ir.ops.native.winograd import transforms
from satura.ir.target import Target
from satura.ir.types import TensorType
from satura.lowering.scheduling.blocking import Blocking, Task, choose, parallel_tasks
from satura.lowering.scheduling.context import KernelBuilder, lanes_of
from satura.lowering.scheduling.epilogue import Epilogue
from satura.lowering.scheduling.microkernel import Lookahead, Tile
from satura.lowering.scheduling.rates import rate
from satura.lowering.scheduling.splits import Product, best_microseconds
from satura.lowering.scheduling.vectors import (
    Coordinates,
    inside,
    lanes_below,
    literal,
    masked_vectors,
    odd_vectors,
    provided,
    weighted,
)

#: Cycles to transform one point of one vector, either way.
_TRANSFORM_CYCLES = 3.0

Winograd = ops.WinogradConv | ops.ByteWinogradConv


def _grid(op: Winograd, result: TensorType) -> Shape:
    images, height, width, _ = result.shape
    return images, ceil_div(height, op.tile[0]), ceil_div(width, op.tile[1])


def _points(op: Winograd) -> int:
    return math.prod(side + 2 for side in op.tile)


def _describe(target: Target, op: Winograd, panels: TensorType, result: TensorType) -> Product:
    matrices, count, steps, width, _ = panels.extents
    lanes, points = lanes_of(target), _points(op)
    return Product(
        matrices // points,
        result.with_shape(_grid(op, result)).size,
        points * steps,
        count,
        width // lanes,
        panels.bytes,
        points * (steps + width) * result.dtype.bytes,
        _TRANSFORM_CYCLES * points * math.ceil(steps / lanes),
        passes=points * 2,
        **asdict(rate(target, panels.dtype, panels.dtype)),
    )


@dataclass(frozen=True)
class Planes:
    """Scratch with one matrix per point, whose rows are the task's patches."""

    buffer: Buffer
    pitch: int

    @staticmethod
    def of(b: KernelBuilder, hint: str, dtype: DType, points: int, rows: Dim, row: int) -> Planes:
        lanes = b.target.vector_bytes // dtype.bytes
        pitch = math.ceil(row / lanes) * lanes
        return Planes(b.scratch(hint, dtype, (points, odd_vectors(rows * pitch, lanes))), pitch)

    def at(self, point: Index | int, row: Index, column: Index) -> Index:
        return row * self.pitch + column + point * self.buffer.extents[1]


@dataclass(frozen=True)
class PatchTask:
    """A block of patches against some panels, in one group of the convolution.

    Its generators emit the caller's body.
    """

    b: KernelBuilder
    node: Node
    op: Winograd
    panels: Node
    blocking: Blocking
    task: Task
    inputs: Planes
    sums: Planes

    def new_patches(self) -> Iterator[tuple[Index, Coordinates]]:
        """The row and the place of each patch that `inputs` does not hold yet."""
        with provided(self.b, self.task.is_new_block):
            yield from self._patches()

    def results(self, epilogue: Epilogue) -> Iterator[tuple[Index, Index, Index, Registers]]:
        """A row of `sums`, its panel and a column in that, and the pixels to make from them."""
        b, width = self.b, self.sums.pitch
        with b.loop("panel", self.task.last_panel, self.task.first_panel) as panel:
            self._multiply(panel)
            for row, patch in self._patches():
                with masked_vectors(b, width, b.lanes) as (column, _):
                    zero = literal(0, self.node.dtype, b.lanes)
                    pixels = b.local("pixels", zero, math.prod(self.op.tile))
                    yield row, panel, column, pixels
                    self._put(patch, panel * width + column, pixels, epilogue)

    def _patches(self) -> Iterator[tuple[Index, Coordinates]]:
        tiles, task = self.blocking.tiles, self.task
        first = tiles.start(task.first_tile)
        with self.b.loop("patch", tiles.start(task.last_tile), first) as patch:
            yield patch - first, unflatten(patch, _grid(self.op, self.node.tensor))

    def _multiply(self, panel: Index) -> None:
        b, tiles, task, inputs = self.b, self.blocking.tiles, self.task, self.inputs
        _, count, steps, width, group = self.panels.tensor.extents
        size, pace = steps * width * group, self.blocking.pace(b, width * group)
        points = _points(self.op)
        first = task.batch * points * count * size
        with (
            b.loop("point", points) as point,
            b.loop("tile", task.last_tile, task.first_tile) as tile,
        ):
            row = tiles.start(tile) - tiles.start(task.first_tile)
            following = (panel * points + point + 1) % (count * points)
            next_panel, next_point = unflatten(following, (count, points))
            ahead = first + (next_point * count + next_panel) * size
            ahead += (tile - task.first_tile) * steps * pace

            def read(i: Index, step: Index) -> Expr:
                at = inputs.at(point, row + i, step * group + Index.lane(group))
                return ex.read(inputs.buffer, at, group)

            for height in tiles.heights(b, tile):
                sums = Tile(b, height, width // b.lanes, self.node.dtype)
                base = first + (point * count + panel) * size
                sums.accumulate(
                    read, b.buffers[self.panels], base, steps, ahead=Lookahead(ahead, pace)
                )
                sums.save(self.sums.buffer, self.sums.at(point, row, Index()), width)

    def _put(
        self, patch: Coordinates, channel: Index, pixels: Registers, epilogue: Epilogue
    ) -> None:
        b, (height, width) = self.b, self.op.tile
        per_group = self.op.channels // self.blocking.batch
        mask = lanes_below(b, channel, per_group, b.lanes)
        channel += self.task.batch * per_group
        with b.unroll("y", height) as y, b.unroll("x", width) as x:
            pixel = patch[1] * height + y, patch[2] * width + x
            with provided(b, inside(pixel, self.node.shape[1:3])):
                epilogue.put((patch[0], *pixel, channel), pixels[y * width + x], mask)


@contextmanager
def patch_tasks(b: KernelBuilder, node: Node, op: Winograd, panels: Node) -> Iterator[PatchTask]:
    points, (_, _, steps, width, group) = _points(op), panels.tensor.extents
    product = _describe(b.target, op, panels.tensor, b.typical.type(node.tensor))
    blocking = choose(b, product, dims.product(_grid(op, node.tensor)), product.batch)
    with parallel_tasks(b, blocking) as task:
        inputs = Planes.of(b, "inputs", panels.dtype, points, blocking.block_rows, steps * group)
        sums = Planes.of(b, "sums", node.dtype, points, blocking.block_rows, width)
        yield PatchTask(b, node, op, panels, blocking, task, inputs, sums)


def output_transform(
    b: KernelBuilder, op: Winograd, sums: Planes, row: Index, column: Index
) -> Iterator[Expr]:
    """The pixels of a tile, line by line."""
    height, width = op.tile
    down, across = (transforms(side, sums.buffer.dtype.is_integer).outputs for side in op.tile)
    halves = []
    for j in range(width + 2):
        addresses = [sums.at(i * (width + 2) + j, row, column) for i in range(height + 2)]
        halves.append(
            _output_pass(b, down, [b.let(ex.read(sums.buffer, at, b.lanes)) for at in addresses])
        )
    for line in zip(*halves):
        yield from _output_pass(b, across, line)


def input_transform(b: KernelBuilder, matrix: Array, values: Sequence[Expr]) -> list[Expr]:
    """Along one axis. The rows of the points p and -p are even + odd and even - odd."""
    results = [weighted(b, matrix[0], values)]
    for row in matrix[1:-1:2]:
        scale = row[-3]
        even = weighted(b, row[::2], values[::2])
        odd = weighted(b, row[1::2] / scale, values[1::2])
        results += [weighted(b, (1, sign * scale), (even, odd)) for sign in (1, -1)]
    return [*results, weighted(b, matrix[-1], values)]


def _output_pass(b: KernelBuilder, matrix: Array, values: Sequence[Expr]) -> list[Expr]:
    """Along one axis. Even powers see the sum of the values at p and -p; odd, their difference."""
    pairs = list(zip(values[1:-1:2], values[2:-1:2]))
    paired = [[b.let(combine(*pair)) for pair in pairs] for combine in (ex.add, ex.sub)]
    return [
        weighted(b, (row[0], *row[1:-1:2], row[-1]), (values[0], *paired[power % 2], values[-1]))
        for power, row in enumerate(matrix)
    ]


def patch_microseconds(
    target: Target, op: Winograd, panels: TensorType, result: TensorType
) -> float:
    return best_microseconds(target, _describe(target, op, panels, result))


def patch_flops(x: TensorType, result: TensorType, groups: int = 1) -> Dim:
    return 2 * result.elements * 9 * (x.shape[-1] // groups)
