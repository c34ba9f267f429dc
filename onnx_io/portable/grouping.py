"""Writes several primitives as one ONNX node: Gemm, Clip, Split, and long Concats and Slices.

These say in fewer nodes exactly what extraction chose; none of them is a rewrite.
"""

from __future__ import annotations

import contextlib
import math
from collections import defaultdict
from collections.abc import Sequence

from satura.ir import build, dims, ops
from satura.ir.graph import Node, postorder
from satura.ir.ops import BinaryFn, Combine
from satura.ir.types import TupleType
from satura.onnx_io.portable import selection, views
from satura.onnx_io.portable.dialect import Dialect, NotPortable
from satura.onnx_io.portable.operands import single_value, trimmed
from satura.onnx_io.source import source_of


class Grouping:
    def __init__(self, dialect: Dialect, outputs: Sequence[Node]) -> None:
        self._dialect = dialect
        self._outputs = set(outputs)
        self._readers: dict[Node, list[Node]] = defaultdict(list)
        for node in postorder(outputs):
            for x in node.inputs:
                self._readers[x].append(node)

    def group(self, node: Node) -> Node | None:
        """One ONNX node for `node` together with its operands or its siblings, if there is one."""
        patterns = self._gemm, self._clip, self._concat, self._split, self._slices, self._reduction
        for pattern in (*patterns, self._average_pool):
            with contextlib.suppress(NotPortable):
                if grouped := pattern(node):
                    return grouped
        return None

    def _is_private(self, node: Node, reader: Node) -> bool:
        """Whether nothing but `reader` needs `node`, which may then disappear into it."""
        return self._readers.get(node, [reader]) == [reader] and node not in self._outputs

    def _gemm(self, node: Node) -> Node | None:
        if not _is(node, ops.Binary(BinaryFn.ADD), "Add") or node.rank != 2:
            return None
        for product, bias in node.inputs, node.inputs[::-1]:
            if not (_is(product, ops.MatMul(), "MatMul") and self._is_private(product, node)):
                continue
            if product.type != node.type or any(x.rank != 2 for x in product.inputs):
                continue
            factors, flags = list(product.inputs), {}
            for index, flag in enumerate(("transA", "transB")):
                if factors[index].op == ops.Transpose((1, 0)):
                    factors[index], flags[flag] = factors[index].inputs[0], 1
            return self._dialect.call("Gemm", node.type, *factors, trimmed(bias), **flags)
        return None

    def _clip(self, node: Node) -> Node | None:
        if not _is(node, ops.Binary(BinaryFn.MIN), "Min"):
            return None
        raised, high = node.inputs
        if not (_is(raised, ops.Binary(BinaryFn.MAX), "Max") and self._is_private(raised, node)):
            return None
        x, low = raised.inputs
        least, most = single_value(low), single_value(high)
        if least is None or most is None or not least <= most or x.type != node.type:
            return None
        if self._dialect.opset < 11:
            return self._dialect.call("Clip", node.type, x, min=least, max=most)
        return self._dialect.call("Clip", node.type, x, trimmed(low), trimmed(high))

    def _concat(self, node: Node) -> Node | None:
        axis = _concat_axis(node)
        if axis is None:
            return None
        parts, pending = [], [(x, node) for x in reversed(node.inputs)]
        while pending:
            part, reader = pending.pop()
            if _concat_axis(part) == axis and self._is_private(part, reader):
                pending += [(x, part) for x in reversed(part.inputs)]
            else:
                parts.append(part)
        is_longer = len(parts) > len(node.inputs)
        return self._dialect.call("Concat", node.type, *parts, axis=axis) if is_longer else None

    def _split(self, node: Node) -> Node | None:
        if not isinstance(node.op, ops.Slice):
            return None
        (x,), axis = node.inputs, node.op.axis
        by_start = {
            reader.op.start: reader
            for reader in self._readers.get(x, ())
            if isinstance(reader.op, ops.Slice) and (reader.op.axis, reader.op.step) == (axis, 1)
        }
        parts: list[Node] = []
        end: dims.Dim = 0
        while end in by_start and isinstance(end, int):
            parts.append(by_start.pop(end))
            end += parts[-1].shape[axis]
        if node not in parts or len(parts) < 2 or end != x.shape[axis] or not isinstance(end, int):
            return None
        sizes = tuple(part.shape[axis] for part in parts)
        types = TupleType(tuple(part.type for part in parts))
        split = views.with_list(self._dialect, "Split", types, x, "split", sizes, axis=axis)  # type: ignore[arg-type]
        return ops.Result(parts.index(node))(split)

    def _slices(self, node: Node) -> Node | None:
        cuts: dict[int, ops.Slice] = {}
        x = reader = node
        while isinstance(x.op, ops.Slice) and x.op.axis not in cuts:
            if x is not node and (not self._is_private(x, reader) or self._split(x)):
                break
            cuts[x.op.axis] = x.op
            reader, x = x, x.inputs[0]
        if len(cuts) < 2:
            return None
        return views.slices(self._dialect, node.type, x, [cuts[axis] for axis in sorted(cuts)])

    def _reduction(self, node: Node) -> Node | None:
        if not isinstance(node.op, ops.Reshape):
            return None
        (reduced,) = node.inputs
        if not (isinstance(reduced.op, ops.Reduce) and self._is_private(reduced, node)):
            return None
        if build.squeeze(reduced, reduced.op.axes).type != node.type:
            return None
        x = reduced.inputs[0]
        return selection.reduction(self._dialect, node.type, x, reduced.op, keep=False)

    def _average_pool(self, node: Node) -> Node | None:
        if node.op != ops.Binary(BinaryFn.MUL):
            return None
        total, factor = node.inputs
        if not isinstance(total.op, ops.Pool) or total.op.combine is not Combine.SUM:
            return None
        reciprocal = build.div(1, build.scalar(math.prod(total.op.window.kernel), node.dtype))
        if single_value(factor) != single_value(reciprocal):
            return None
        return selection.pool(self._dialect, "AveragePool", total, total.op.window)


def _is(node: Node, primitive: object, op_type: str) -> bool:
    """Whether `node` applies a primitive of two operands, or spells it."""
    return len(node.inputs) == 2 and (node.op == primitive or _spells(node, op_type))


def _spells(node: Node, op_type: str) -> bool:
    op = node.op
    return isinstance(op, ops.Onnx) and op.op_type == op_type and source_of(op).is_spelling


def _concat_axis(node: Node) -> int | None:
    if isinstance(node.op, ops.Concat):
        return node.op.axis
    if isinstance(node.op, ops.Onnx) and _spells(node, "Concat"):
        axes = [x.i for x in source_of(node.op).proto.attribute if x.name == "axis"]
        return axes[0] % node.rank if axes else None
    return None
