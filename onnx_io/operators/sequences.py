"""Sequences and optionals, which exist only while a model is imported."""

from __future__ import annotations

from collections.abc import Sequence

from satura.ir import build, dims
from satura.ir.conditions import Relation, assume
from satura.ir.dtypes import DType
from satura.ir.errors import InvalidIRError
from satura.ir.graph import Node
from satura.ir.ops import Combine
from satura.ir.types import ForeignType, TensorType, agreed, require, require_at_most
from satura.onnx_io.context import Context, Declined
from satura.onnx_io.operators.idioms import element, fixed
from satura.onnx_io.operators.lists import Parts, items_of
from satura.onnx_io.registry import converter


@converter("SequenceEmpty")
def sequence_empty(ctx: Context) -> Node:
    return ctx.sequence([], ctx.dtype_attribute("dtype", DType.F32))


@converter("SequenceConstruct")
def sequence_construct(ctx: Context) -> Node:
    return ctx.sequence(ctx.operands, ctx.input(0).dtype)


@converter("SequenceLength", takes_any_type=True)
def sequence_length(ctx: Context) -> Node:
    parts = Parts.of(ctx.input(0))
    return build.scalar(parts.count if parts else len(ctx.items(ctx.input(0))), DType.I64)


@converter("SequenceAt", takes_any_type=True)
def sequence_at(ctx: Context) -> Node:
    position = _tensor(ctx.input(1))
    if parts := Parts.of(ctx.input(0)):
        return parts.at(ctx, build.reshape(position, ()))
    items = ctx.items(ctx.input(0))
    if not position.is_constant and len({x.type for x in items}) == 1:
        return build.gather(build.stack(items, 0), build.reshape(position, ()))
    return items[_position(ctx, position, len(items), len(items) - 1)]


@converter("SequenceInsert", takes_any_type=True)
def sequence_insert(ctx: Context) -> Node:
    items, x, position = list(items_of(ctx, ctx.input(0))), _tensor(ctx.input(1)), ctx.optional(2)
    items.insert(_position(ctx, position, len(items), len(items)), x)
    return ctx.sequence(items, x.dtype)


@converter("SequenceErase", takes_any_type=True)
def sequence_erase(ctx: Context) -> Node:
    items = list(items_of(ctx, ctx.input(0)))
    require(items, "the sequence is empty")
    erased = items.pop(_position(ctx, ctx.optional(1), len(items), len(items) - 1))
    return ctx.sequence(items, erased.dtype)


def _position(ctx: Context, position: Node | None, length: int, last: int) -> int:
    """A position from -length to `last`, which is also the default."""
    index = last if position is None else ctx.number(_tensor(position))
    require(-length <= index <= last, f"position {index} is outside a sequence of {length}")
    return index


@converter("ConcatFromSequence", takes_any_type=True)
def concat_from_sequence(ctx: Context) -> Node:
    if parts := Parts.of(ctx.input(0)):
        return parts.joined(ctx.attribute("axis"), bool(ctx.attribute("new_axis")))
    join = build.stack if ctx.attribute("new_axis") else build.concat
    return join(ctx.items(ctx.input(0)), ctx.attribute("axis"))


@converter("SplitToSequence")
def split_to_sequence(ctx: Context) -> Node:
    x, split = ctx.input(0), ctx.optional(1)
    axis = build.axis_of(ctx.attribute("axis"), x.rank)
    if not ctx.scope.state.departs() and (parts := _open_parts(ctx, x, axis, split)):
        return parts.sequence(ctx)
    sizes: Sequence[dims.Dim]
    if split is None and not ctx.attribute("keepdims"):
        return ctx.sequence([element(x, axis, i) for i in range(fixed(x.shape[axis]))], x.dtype)
    if split is None or split.rank == 0:
        chunk, length = ctx.number(split) if split else 1, fixed(x.shape[axis])
        require(chunk > 0, f"cannot split into parts of {chunk}")
        sizes = [min(chunk, length - start) for start in range(0, length, chunk)]
    else:
        sizes = ctx.shape(split)
        assume(sum(sizes), Relation.EQUAL, x.shape[axis], f"{list(sizes)} do not fit {x.type}")
    return ctx.sequence(build.split(x, axis, sizes), x.dtype)


def _open_parts(ctx: Context, x: Node, axis: int, split: Node | None) -> Parts | None:
    """The result of SplitToSequence, if its length is no number."""
    extent = x.shape[axis]
    if split is not None and split.rank:
        if split.tensor.is_static:
            return None
        lengths = build.cast(split, DType.I64)
        agreed(ctx.size(build.reduce(Combine.SUM, lengths, [0])), extent)
        return Parts(x, axis, lengths)
    chunk = ctx.size(split) if split else 1
    if isinstance(extent, int) and isinstance(chunk, int):
        return None
    if split is None:
        kept = build.unsqueeze(x, [axis + 1]) if ctx.attribute("keepdims") else x
        return Parts(build.move_axis(kept, axis, 0))
    require_at_most(1, chunk, f"cannot split into parts of {chunk}")
    starts = build.mul(build.iota(dims.ceil_div(extent, chunk)), chunk)
    return Parts(x, axis, build.minimum(build.sub(extent, starts), chunk))


@converter("SequenceMap", takes_any_type=True)
def sequence_map(ctx: Context) -> list[Node]:
    length = len(items_of(ctx, ctx.input(0)))
    if length == 0:
        raise Declined("the element type of an empty result is not known")
    columns = [
        [x] * length if isinstance(x.type, TensorType) else items_of(ctx, x) for x in ctx.operands
    ]
    require(all(len(items) == length for items in columns), "the sequences differ in length")
    rows = [[_tensor(y) for y in ctx.inline("body", arguments)] for arguments in zip(*columns)]
    return [ctx.sequence(items, items[0].dtype) for items in zip(*rows)]


@converter("Optional", takes_any_type=True)
def optional(ctx: Context) -> list[Node | None]:
    return [_content(ctx)]


@converter("OptionalHasElement", takes_any_type=True)
def optional_has_element(ctx: Context) -> Node:
    return build.constant(_content(ctx) is not None)


@converter("OptionalGetElement", takes_any_type=True)
def optional_get_element(ctx: Context) -> Node:
    content = _content(ctx)
    if content is None:
        raise InvalidIRError("the optional is empty")
    return content


def _content(ctx: Context) -> Node | None:
    """An optional that holds a value is that value, and an empty one is None."""
    x = ctx.optional(0)
    kind = x.type.description if x and isinstance(x.type, ForeignType) else "tensor"
    if not kind.startswith(("tensor", "seq")):
        raise Declined("whether it has an element is known only at run time")
    return x


def _tensor(x: Node) -> Node:
    if not isinstance(x.type, TensorType):
        raise Declined(f"{x.type} is not a tensor of known rank")
    return x
