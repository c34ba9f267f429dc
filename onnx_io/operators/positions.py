"""Index arithmetic that reduces every kind of lookup to a Gather or Scatter of rows."""

from __future__ import annotations

from collections.abc import Sequence

from satura.ir import build, dims, ops
from satura.ir.dims import Dim, Shape
from satura.ir.dtypes import DType
from satura.ir.graph import Node
from satura.ir.ops import Combine, UnaryFn
from satura.onnx_io.operators.idioms import any_of, total


def checked(indices: Node, size: Dim) -> Node:
    """Indices into one axis, made non-negative. One that is out of range is an error."""
    return build.apply(ops.WrapIndex(size), indices)


def flat_position(coordinates: Sequence[Node], shape: Shape) -> Node:
    """The row-major position in `shape` of in-range `coordinates`, which broadcast together."""
    strides = [dims.product(shape[axis + 1 :]) for axis in range(len(shape))]
    terms = [
        x if stride == 1 else build.mul(x, stride)
        for x, stride, size in zip(coordinates, strides, shape, strict=True)
        if size != 1 or not isinstance(x.op, ops.Const)
    ]
    # Constants first, so that their sum folds.
    position = total(sorted(terms, key=lambda x: not x.is_constant) or coordinates[:1])
    return build.broadcast_to(position, build.common_shape(*(x.shape for x in coordinates)))


def element_positions(shape: Shape, indices: Node, axis: int) -> Node:
    """Flat positions in `shape`: `indices` along `axis`, and each index's own place elsewhere."""
    coordinates = [build.iota(size, i, indices.rank) for i, size in enumerate(indices.shape)]
    coordinates[axis] = indices
    return flat_position(coordinates, shape)


def take_along(x: Node, indices: Node, axis: int) -> Node:
    """NumPy's `take_along_axis`, for non-negative int64 indices that are in range."""
    positions = element_positions(x.shape, indices, build.axis_of(axis, x.rank))
    return build.gather(flattened(x), positions)


def flattened(x: Node) -> Node:
    return build.reshape(x, [dims.product(x.shape)])


def as_rows(x: Node, leading: int) -> Node:
    """A matrix with one row for each position of the first `leading` axes."""
    return build.reshape(x, (dims.product(x.shape[:leading]), dims.product(x.shape[leading:])))


def scatter_flat(combine: Combine, data: Node, positions: Node, updates: Node) -> Node:
    """`data` with single elements updated at flat `positions`."""
    result = ops.Scatter(combine)(
        as_rows(data, data.rank), flattened(positions), as_rows(updates, updates.rank)
    )
    return build.reshape(result, data.shape)


def arg_extreme(combine: Combine, x: Node, axis: int, last: bool = False) -> Node:
    """Where the greatest or least element of `axis` is, as int64. The axis stays; NaN wins."""
    size = x.shape[axis]
    found = build.equal(x, build.reduce(combine, x, [axis]))
    if x.dtype.is_float:
        found = any_of(found, build.unary(UnaryFn.IS_NAN, x))
    # int32 positions fill a vector as float32 values do.
    narrow = isinstance(size, int) and size < 2**31
    places = build.cast(build.iota(size, axis, x.rank), DType.I32 if narrow else DType.I64)
    candidates = build.where(found, places, 0 if last else size - 1)
    place = build.reduce(Combine.GREATEST if last else Combine.LEAST, candidates, [axis])
    return build.cast(place, DType.I64)


def window_positions(window: ops.Window, spatial: Shape) -> Node:
    """[*output, *kernel]: the flat position in the padded image that each tap reads."""
    rank = len(spatial)
    axes = enumerate(zip(window.output(spatial), window.kernel, window.strides, window.dilations))
    coordinates = [
        build.add(
            build.mul(build.iota(count, axis, 2 * rank), stride),
            build.mul(build.iota(taps, rank + axis, 2 * rank), dilation),
        )
        for axis, (count, taps, stride, dilation) in axes
    ]
    return flat_position(coordinates, padded_extents(window, spatial))


def padded_extents(window: ops.Window, spatial: Shape) -> Shape:
    return tuple(n + lo + hi for n, lo, hi in zip(spatial, window.before, window.after))
