"""Winograd convolution of bytes, on int16 points. It is exact, so it checks nothing."""

from __future__ import annotations

from satura.ir import dims, ops
from satura.ir.dtypes import DType
from satura.ir.graph import Node
from satura.ir.loops import expressions as ex
from satura.ir.loops.index import Index, maximum, minimum
from satura.ir.loops.syntax import Expr, Fn
from satura.ir.ops.native.winograd import transforms, whole_scale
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
from satura.lowering.scheduling.vectors import Coordinates, inside, masked_vectors


def _build(b: KernelBuilder, node: Node, op: ops.ByteWinogradConv, epilogue: Epilogue) -> None:
    odd, shift = whole_scale(op.tile)
    # A multiple of an odd number is divided by multiplying with its inverse, even if it wrapped.
    inverse = (pow(odd, -1, 2**32) + 2**31) % 2**32 - 2**31
    with patch_tasks(b, node, op, node.inputs[2]) as task:
        for row, patch in task.new_patches():
            _transform_input(b, node, op, patch, task.inputs, row)
        for row, _, column, pixels in task.results(epilogue):
            for slot, scaled in enumerate(output_transform(b, op, task.sums, row, column)):
                value = ex.mul(scaled, inverse) if odd > 1 else scaled
                b.assign(pixels[slot], ex.apply(Fn.SHR, value, shift))


def _transform_input(
    b: KernelBuilder,
    node: Node,
    op: ops.ByteWinogradConv,
    patch: Coordinates,
    planes: Planes,
    row: Index,
) -> None:
    (x, zero, _), lanes = node.inputs, 2 * b.lanes
    nearest, real = [], []
    for at, side, before, extent in zip(patch[1:], op.tile, op.window.before, x.shape[1:3]):
        # Every read goes to the nearest real pixel, and padding is zeroed afterwards.
        coordinates = [at * side - before + i for i in range(side + 2)]
        nearest.append([maximum(minimum(c, extent - 1), 0) for c in coordinates])
        real.append([_ones_if(b, inside([c], [extent]), lanes) for c in coordinates])
    down, across = (transforms(side, is_whole=True).inputs for side in op.tile)
    has_pixels = inside([Index()], [dims.product(x.shape[1:3])], lanes)
    offset = b.let(ex.convert(Reader(b, lanes).value(zero, ()), DType.I16))

    def zeroed(value: Expr, ones: Expr | None) -> Expr:
        return b.let(ex.apply(Fn.AND, value, ones) if ones else value)

    with masked_vectors(b, x.shape[-1], lanes) as (channel, mask):
        reader, columns = Reader(b, lanes, ex.both(mask, has_pixels)), []
        for right, is_real in zip(nearest[1], real[1]):
            pixels = (reader.value(x, (patch[0], at, right, channel)) for at in nearest[0])
            centred = (ex.sub(ex.convert(pixel, DType.I16), offset) for pixel in pixels)
            column = input_transform(b, down, list(map(zeroed, centred, real[0])))
            columns.append([zeroed(value, is_real) for value in column])
        for i, line in enumerate(zip(*columns)):
            for j, value in enumerate(input_transform(b, across, line)):
                b.write(planes.buffer, planes.at(i * len(line) + j, row, channel), value)


def _ones_if(b: KernelBuilder, condition: Expr | None, lanes: int) -> Expr | None:
    if condition is None:
        return None
    return b.let(ex.splat(ex.apply(Fn.NEG, ex.convert(condition, DType.I16)), lanes), "real")


BYTE_WINOGRAD = KernelRecord(
    operators=(ops.ByteWinogradConv,),
    schedule=_build,
    microseconds=lambda target, x: patch_microseconds(target, x.op, x.operands[2], x.result),
    flops=lambda x: patch_flops(x.operands[0], x.result),
    streams_weights=True,
)
