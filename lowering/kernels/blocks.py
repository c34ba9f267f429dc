"""Products with block-quantized weights, which stay packed in memory.

A row or two decode the weights in registers, at the speed of memory. More rows share a slab that
is decoded once into scratch. The result's sums stay in scratch too, and take one group at a time.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace

from satura.ir import dims, ops
from satura.ir.dtypes import DType
from satura.ir.graph import Node
from satura.ir.loops import expressions as ex
from satura.ir.loops.builder import Registers
from satura.ir.loops.index import Index, maximum, minimum, unflatten
from satura.ir.loops.syntax import Buffer, Expr
from satura.ir.ops.blocks import BLOCK_UNIT
from satura.ir.target import Target
from satura.ir.types import TensorType
from satura.lowering.kernels.matmul import packed, product_flops
from satura.lowering.registry import KernelRecord, Workload
from satura.lowering.scheduling.blocking import Blocking, Task, choose, parallel_tasks
from satura.lowering.scheduling.codes import Layout, Panel, RoundedRows, table_of
from satura.lowering.scheduling.context import KernelBuilder, lanes_of
from satura.lowering.scheduling.epilogue import Dense, Epilogue
from satura.lowering.scheduling.maps import copy_box, materialize
from satura.lowering.scheduling.microkernel import Tile, broadcast, widened_pairs
from satura.lowering.scheduling.rates import INTEGER_WIDTH, dot_slowdown
from satura.lowering.scheduling.splits import Product, best_microseconds
from satura.lowering.scheduling.streams import padded
from satura.lowering.scheduling.tasks import ISSUE_WIDTH, parallel_microseconds
from satura.lowering.scheduling.vectors import below, lanes_below, literal, provided, share

#: Up to this many rows decode in registers.
_FEW_ROWS = 2
#: How far ahead few rows ask for codes. Measured on Zen 3, where 1 to 4 KB do equally well.
_AHEAD_BYTES = 2048
#: Cycles for a vector of activations: to copy it, and to round it too.
_COPYING_CYCLES, _ROUNDING_CYCLES = 1.5, 6.0
#: Cycles to decode a vector of weights to floats, and to bytes.
_FLOAT_CYCLES, _BYTE_CYCLES = 1.4, 0.6
#: Instructions to add one group's sums to the result.
_SCALING = 4


@dataclass(frozen=True)
class _Floats:
    """A task's rows, and their product with a panel into `sums`."""

    b: KernelBuilder
    layout: Layout
    rows: Buffer
    sums: Buffer

    @property
    def steps(self) -> int:
        """Per group."""
        return self.layout.group

    def slab_type(self, panel: Panel) -> DType:
        return DType.F32

    def decode(self, panel: Panel, group: Index, vector: Index) -> Iterator[tuple[Index, Expr]]:
        """Emits the caller's body for each step of a group."""
        scale, zero = panel.scale(group, vector), panel.zero(group, vector)
        with self.b.loop("word", words := self.steps // self.layout.per_word) as word:
            weights = panel.floats(panel.word(group * words + word, vector), zero)
            for i, weight in enumerate(weights):
                yield word * self.layout.per_word + i, ex.mul(weight, scale)

    def multiply_slab(
        self, panel: Panel, slab: Buffer, groups: tuple[Index, Index], first: Index, height: int
    ) -> None:
        b, width = self.b, self.layout.vectors * self.b.lanes
        tile = Tile(b, height, self.layout.vectors, DType.F32)
        tile.restore(self.sums, first * width, width)
        # A loop that may be empty makes LLVM spill a sum on every step.
        with b.loop("group", maximum(groups[1] - groups[0], 1)) as nth:
            start = first * self.layout.depth + (groups[0] + nth) * self.steps

            def left(row: Index, step: Index) -> Expr:
                return ex.read(self.rows, start + row * self.layout.depth + step)

            tile.accumulate(left, slab, nth * self.steps * width, self.steps)
        tile.save(self.sums, first * width, width)

    def multiply_group(self, panel: Panel, group: Index, height: int) -> None:
        """Decodes as it goes."""
        b, layout, vectors = self.b, self.layout, range(self.layout.vectors)
        totals = b.local("acc", literal(0, DType.F32, b.lanes), height * layout.vectors)
        zeros = [panel.zero(group, vector) for vector in vectors]
        with b.loop("word", words := self.steps // layout.per_word) as nth:
            word = group * words + nth
            columns = [panel.floats(panel.word(word, j), zeros[j]) for j in vectors]
            for i, weights in enumerate(zip(*columns)):
                with b.unroll("i", height) as row:
                    at = row * layout.depth + word * layout.per_word + i
                    for j, weight in enumerate(weights):
                        total = totals[row * layout.vectors + j]
                        b.assign(total, ex.fma(ex.read(self.rows, at, b.lanes), weight, total))
        for row, vector, at in _cells(b, Index(), height, layout.vectors):
            total, scale = totals[row * layout.vectors + vector], panel.scale(group, vector)
            b.write(self.sums, at, ex.fma(total, scale, ex.read(self.sums, at, b.lanes)))


@dataclass(frozen=True)
class _Bytes:
    """The same for rounded rows. A step takes four of their bytes."""

    b: KernelBuilder
    layout: Layout
    rows: RoundedRows
    sums: Buffer

    @property
    def steps(self) -> int:
        return self.layout.group // 4

    def slab_type(self, panel: Panel) -> DType:
        return DType.I8 if panel.is_signed else DType.U8

    def decode(self, panel: Panel, group: Index, vector: Index) -> Iterator[tuple[Index, Expr]]:
        parts = 8 // self.layout.bits
        with self.b.unroll("word", words := self.steps // parts) as word:
            for i, part in enumerate(panel.bytes(panel.word(group * words + word, vector))):
                yield word * parts + i, part

    def multiply_slab(
        self, panel: Panel, slab: Buffer, groups: tuple[Index, Index], first: Index, height: int
    ) -> None:
        b, vectors, lanes = self.b, self.layout.vectors, 4 * self.b.lanes
        with b.loop("group", groups[1], groups[0]) as group:
            totals = self._totals(height)
            # With more steps in a trip, LLVM spills sums.
            with b.loop("k", self.steps // 2) as trip, b.unroll("u", 2) as nth:
                step = 2 * trip + nth
                at = ((group - groups[0]) * self.steps + step) * vectors * lanes + Index.lane(lanes)
                weights = [b.let(ex.read(slab, at + j * lanes, lanes), "w") for j in range(vectors)]
                self._step(totals, first, height, group * self.steps + step, weights)
            self._scale(totals, panel, group, first, height)

    def multiply_group(self, panel: Panel, group: Index, height: int) -> None:
        totals, parts = self._totals(height), 8 // self.layout.bits
        with self.b.unroll("word", words := self.steps // parts) as nth:
            word = group * words + nth
            columns = [panel.bytes(panel.word(word, j)) for j in range(self.layout.vectors)]
            for part, weights in enumerate(zip(*columns)):
                self._step(totals, Index(), height, word * parts + part, weights)
        self._scale(totals, panel, group, Index(), height)

    def _totals(self, height: int) -> Registers:
        b = self.b
        dtype = DType.I16 if self.layout.is_paired else DType.I32
        zero = literal(0, dtype, b.target.vector_bytes // dtype.bytes)
        return b.local("acc", zero, height * self.layout.vectors)

    def _step(
        self, totals: Registers, first: Index, height: int, step: Index, weights: Sequence[Expr]
    ) -> None:
        with self.b.unroll("i", height) as row:
            four = self.b.let(broadcast(self.rows.four(first + row, step), self.b.lanes), "a")
            for vector, weight in enumerate(weights):
                total = totals[row * len(weights) + vector]
                self.b.assign(total, ex.dot(total, weight, four))

    def _scale(
        self, totals: Registers, panel: Panel, group: Index, first: Index, height: int
    ) -> None:
        b, vectors = self.b, self.layout.vectors
        for row, vector, at in _cells(b, first, height, vectors):
            total: Expr = totals[row * vectors + vector]
            if self.layout.is_paired:
                total = widened_pairs(literal(0, DType.I32, b.lanes), total)
            # Whole numbers, so a weight that equals its zero point adds exactly nothing.
            negated = self.rows.negated_sum(first + row, group, b.lanes)
            centred = ex.fma(
                panel.zero_of_bytes(group, vector), negated, ex.convert(total, DType.F32)
            )
            scaled = ex.mul(centred, panel.scale(group, vector))
            scale = self.rows.scale(first + row, group, b.lanes)
            b.write(self.sums, at, ex.fma(scaled, scale, ex.read(self.sums, at, b.lanes)))


def _cells(
    b: KernelBuilder, first: Index, height: int, vectors: int
) -> Iterator[tuple[Index, Index, Index]]:
    """Emits the caller's body for each row and vector of a tile, with their place in the sums."""
    with b.unroll("i", height) as row, b.unroll("j", vectors) as vector:
        yield row, vector, ((first + row) * vectors + vector) * b.lanes + Index.lane(b.lanes)


def _build(b: KernelBuilder, node: Node, op: ops.PanelBlockMatMul, epilogue: Epilogue) -> None:
    x, codes, scales, _ = node.inputs
    layout, leading = Layout.of(b.target, op.bits, codes.tensor, scales.tensor), node.shape[:-1]
    types = [b.typical.type(value.tensor) for value in node.inputs]
    blocking = choose(b, _describe(b.target, op, types), dims.product(leading))
    width = layout.vectors * b.lanes
    with parallel_tasks(b, blocking) as task:
        first, last = (blocking.tiles.start(tile) for tile in (task.first_tile, task.last_tile))
        sums = b.scratch("sums", DType.F32, (blocking.block_rows, width))
        rows: _Floats | _Bytes
        if op.rounds:
            rows = _Bytes(b, layout, RoundedRows.of(b, blocking.block_rows, layout), sums)
        else:
            staged = b.scratch("rows", DType.F32, (blocking.block_rows, layout.depth))
            rows = _Floats(b, layout, staged, sums)
        with provided(b, task.is_new_block), b.loop("row", last, first) as row:
            _stage(b, x, rows, row, first)
        table = table_of(b, op)
        with b.loop("panel", task.last_panel, task.first_panel) as number:
            with b.loop("v", (last - first) * layout.vectors) as vector:
                b.write(
                    sums, vector * b.lanes + Index.lane(b.lanes), literal(0, DType.F32, b.lanes)
                )
            _multiply(rows, Panel(b, node, layout, number, table), blocking, task)
            with b.loop("row", last, first) as row, b.unroll("j", layout.vectors) as vector:
                within = vector * b.lanes + Index.lane(b.lanes)
                total = ex.read(sums, (row - first) * width + within, b.lanes)
                column = number * width + within
                mask = lanes_below(b, column, op.columns, b.lanes)
                epilogue.put((*unflatten(row, leading), column), total, mask)


def _stage(b: KernelBuilder, x: Node, rows: _Floats | _Bytes, row: Index, first: Index) -> None:
    depth = rows.layout.depth
    flat = ops.Reshape((dims.product(x.shape[:-1]), x.shape[-1]))(x)
    source = padded(flat, (0, 0), (0, depth - x.shape[-1]))
    if isinstance(rows, _Floats):
        to = Dense(rows.rows, rows.rows.extents, (first, Index()))
        copy_box(b, source, (row, Index()), (1, depth), to)
    elif isinstance(x.op, ops.Input) and depth == x.shape[-1]:
        rows.rows.write(b, row - first, _reading(b.buffers[x], row * depth))
    else:
        line = b.scratch("line", DType.F32, (1, depth))
        copy_box(b, source, (row, Index()), (1, depth), Dense(line, (1, depth), (row, Index())))
        rows.rows.write(b, row - first, _reading(line, Index()))


def _reading(buffer: Buffer, start: Index) -> Callable[[Index], Expr]:
    return lambda at: ex.read(buffer, start + at, BLOCK_UNIT)


def _multiply(rows: _Floats | _Bytes, panel: Panel, blocking: Blocking, task: Task) -> None:
    b, layout, tiles = rows.b, rows.layout, blocking.tiles
    few = min(_FEW_ROWS, tiles.tallest)

    def in_registers(height: int) -> None:
        ahead = math.ceil(
            _AHEAD_BYTES * 8 / (layout.group * layout.bits * layout.vectors * b.lanes)
        )
        with b.loop("group", layout.groups) as group:
            panel.prefetch(group + ahead, level=1)
            rows.multiply_group(panel, group, height)

    if isinstance(tiles.rows, int):
        if tiles.rows <= few:
            in_registers(tiles.rows)
        else:
            _by_slabs(rows, panel, blocking, task)
        return
    with b.when(below(few, tiles.rows)):
        _by_slabs(rows, panel, blocking, task)
    for height in range(1, few + 1):
        with b.when(ex.equal(ex.position(tiles.rows), height)):
            in_registers(height)


def _by_slabs(rows: _Floats | _Bytes, panel: Panel, blocking: Blocking, task: Task) -> None:
    b, layout, tiles = rows.b, rows.layout, blocking.tiles
    dtype, group_bytes = rows.slab_type(panel), rows.steps * layout.vectors * b.target.vector_bytes
    slabs = math.ceil(layout.groups / max(1, b.target.l1_bytes // 2 // group_bytes))
    longest, lanes = math.ceil(layout.groups / slabs), b.target.vector_bytes // dtype.bytes
    slab = b.scratch("slab", dtype, (longest, rows.steps, layout.vectors * lanes))
    with b.loop("slab", math.ceil(layout.groups / longest)) as number:
        start, stop = number * longest, minimum((number + 1) * longest, layout.groups)
        with b.loop("group", stop, start) as group, b.unroll("j", layout.vectors) as vector:
            for step, weights in rows.decode(panel, group, vector):
                at = ((group - start) * rows.steps + step) * layout.vectors + vector
                b.write(slab, at * lanes + Index.lane(lanes), weights)
        with b.loop("tile", task.last_tile, task.first_tile) as tile:
            # Each tile of a block prefetches its share of the next slab.
            parts = (
                share(tile - task.first_tile + i, blocking.block_tiles, longest) for i in (1, 0)
            )
            with b.loop("ahead", *parts) as ahead:
                panel.prefetch(stop + ahead, level=2)
            first = tiles.start(tile) - tiles.start(task.first_tile)
            for height in tiles.heights(b, tile):
                rows.multiply_slab(panel, slab, (start, stop), first, height)


def _describe(target: Target, op: ops.PanelBlockMatMul, types: Sequence[TensorType]) -> Product:
    x, codes, scales, _ = types
    layout = Layout.of(target, op.bits, codes, scales)
    vectors = layout.depth / lanes_of(target)
    floats = Product(
        1,
        math.prod(x.extents[:-1]),
        layout.depth,
        codes.extent(0),
        layout.vectors,
        sum(weights.bytes for weights in types[1:]),
        4 * layout.depth,
        _COPYING_CYCLES * vectors,
        passes=2,
        density=op.bits / 32,
        decoding_cycles=_FLOAT_CYCLES,
    )
    if not op.rounds:
        return floats
    slowdown = dot_slowdown(target, layout.group // 4 if layout.is_paired else 0)
    return replace(
        floats,
        steps=layout.depth // 4,
        row_bytes=layout.depth,
        staging_cycles_per_row=_ROUNDING_CYCLES * vectors,
        slowdown=slowdown + _SCALING * ISSUE_WIDTH / INTEGER_WIDTH / (layout.group // 4),
        density=op.bits / 8,
        decoding_cycles=_BYTE_CYCLES,
        latency=1,
        temporaries=int(not target.has_byte_dot),
    )


def _in_panels(target: Target, op: ops.BlockMatMul, x: Node, *weights: Node) -> Node:
    """The same product on panels that are streams."""
    width = 2 * lanes_of(target)
    panels = (
        w if i == 2 and w.shape == (1, 1) else packed(ops.Transpose((1, 0))(w), width)
        for i, w in enumerate(weights)
    )
    return ops.PanelBlockMatMul(op.bits, op.levels, op.rounds, weights[0].tensor.extent(0))(
        x, *panels
    )


def _build_packing(b: KernelBuilder, node: Node, op: ops.BlockMatMul, epilogue: Epilogue) -> None:
    streamed = _in_panels(b.target, op, *node.inputs)
    x, *weights = streamed.inputs
    stored = (materialize(b, w, "panels") if w.rank > 2 else w for w in weights)
    assert isinstance(streamed.op, ops.PanelBlockMatMul)
    _build(b, streamed.op(x, *stored), streamed.op, epilogue)


def _packed_microseconds(target: Target, work: Workload[ops.PanelBlockMatMul]) -> float:
    if work.is_empty:
        return 0.0
    return best_microseconds(target, _describe(target, work.op, work.operands))


def _packing_microseconds(target: Target, work: Workload[ops.BlockMatMul]) -> float:
    operands = (ops.Input(str(i), type)() for i, type in enumerate(work.operands))
    node = _in_panels(target, work.op, *operands)
    assert isinstance(node.op, ops.PanelBlockMatMul)
    packing = parallel_microseconds(target, 200 + 2 * work.operands[1].size)
    types = tuple(x.tensor for x in node.inputs)
    return packing + _packed_microseconds(target, Workload(node.op, types, work.result))


BLOCK_MATMUL = KernelRecord(
    operators=(ops.BlockMatMul,),
    schedule=_build_packing,
    microseconds=_packing_microseconds,
    flops=product_flops,
    streams_weights=False,
)
PANEL_BLOCK_MATMUL = KernelRecord(
    operators=(ops.PanelBlockMatMul,),
    schedule=_build,
    microseconds=_packed_microseconds,
    flops=product_flops,
    streams_weights=True,
)
