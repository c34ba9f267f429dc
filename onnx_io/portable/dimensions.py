"""Computes symbolic dimensions at run time, from the shapes of the model's inputs."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Sequence

from satura.ir import build, dims, ops
from satura.ir.dims import Dim
from satura.ir.dtypes import DType
from satura.ir.graph import Node
from satura.ir.ops import BinaryFn
from satura.ir.types import TensorType
from satura.onnx_io.portable.dialect import Dialect


def computed(dialect: Dialect, op: ops.Dims) -> Node:
    if not op.extents:
        return _dimension(dialect, op.values[0], rank=0)

    def source(dim: Dim) -> Node | type[Dim]:
        atom = dims.sole_atom(dim)
        return dialect.axis_holding(atom)[0] if isinstance(atom, dims.Symbol) else type(dim)

    parts = []
    for origin, group in itertools.groupby(op.values, source):
        run = list(group)
        if isinstance(origin, Node):
            parts.append(_extents(dialect, origin, [origin.shape.index(dim) for dim in run]))
        elif origin is int:
            parts.append(build.dims_tensor(run))
        else:
            parts += [_dimension(dialect, dim, rank=1) for dim in run]
    return build.reshape(build.concat(parts, 0), op.extents)


def _extents(dialect: Dialect, x: Node, axes: int | Sequence[int]) -> Node:
    shape = dialect.call("Shape", TensorType(DType.I64, (x.rank,)), x)
    is_whole = axes == list(range(x.rank))
    return shape if is_whole else build.gather(shape, build.constant(axes, DType.I64))


def _dimension(dialect: Dialect, dim: Dim, rank: int) -> Node:
    """One dimension as a tensor of rank 0 or 1."""

    def factor(atom: dims.Symbol | dims.Opaque) -> Node:
        if isinstance(atom, dims.Symbol):
            x, axis = dialect.axis_holding(atom)
            return _extents(dialect, x, [axis] if rank else axis)
        left, right = _dimension(dialect, atom.left, rank), _dimension(dialect, atom.right, rank)
        match atom.function:
            case "min" | "max" if not dialect.has("Min", DType.I64):
                choices = (left, right) if atom.function == "min" else (right, left)
                return build.where(build.less(left, right), *choices)
            case "min":
                return build.minimum(left, right)
            case "max":
                return build.maximum(left, right)
            case "broadcast":
                return build.where(build.equal(left, 1), right, left)
        if not (dims.at_least(atom.left, 0) and dims.at_least(atom.right, 0)):
            left = build.sub(left, build.binary(BinaryFn.MOD, left, right))  # Div truncates
        return build.div(left, right)

    def term(monomial: dims.Monomial, coefficient: int) -> Node:
        factors = [factor(atom) for atom in monomial]
        if coefficient != 1 or not factors:
            factors.append(build.with_rank(build.scalar(coefficient, DType.I64), rank))
        return functools.reduce(build.mul, factors)

    if isinstance(dim, int):
        return term((), dim)
    return functools.reduce(build.add, itertools.starmap(term, dim.terms))
