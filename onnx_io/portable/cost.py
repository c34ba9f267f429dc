"""The price of a portable model: the time that ONNX Runtime takes for it, within a profile."""

from __future__ import annotations

import math
from collections.abc import Collection, Hashable, Mapping, Sequence
from contextlib import suppress
from typing import Any

from satura.ir import ops
from satura.ir.cost import Value
from satura.ir.dims import Dim
from satura.ir.folding import SMALL_ELEMENTS
from satura.ir.graph import Graph, Node, Op, postorder
from satura.ir.ops import UnaryFn
from satura.ir.ops.named import Header, NotDefined, qualified
from satura.ir.profile import ANY, STANDARD, Profile
from satura.ir.types import TensorType, Type
from satura.onnx_io import calls, headers
from satura.onnx_io.inputs import input_types
from satura.onnx_io.model import Model
from satura.onnx_io.portable import links, rates
from satura.onnx_io.portable.dialect import Call, Dialect, NotPortable
from satura.onnx_io.portable.legality import refusal
from satura.onnx_io.portable.selection import FINAL, select
from satura.onnx_io.source import source_of

# What a node as written is cheaper by, so that nothing is rewritten for no gain.
_FIDELITY = 0.05

# A stored byte costs more than computing it on every run would, so that folding never inflates
# the file. Constants too small to matter to its size are spared that.
_STORED_BYTES_PER_MICROSECOND = 500.0
_NEGLIGIBLE_BYTES = 8 * SMALL_ELEMENTS
_NEGLIGIBLE_SHARE = 1e-3

# Standard operators with products that `rates` does not count. Recurrent ones are not among them:
# a Loop pays nothing for its body, so their expansions would look cheaper than they are.
_PRICED_BY_EXPANSION = frozenset({"Attention", "Einsum"})

# Where the opset lacks these they are several nodes, which ONNX Runtime fuses into that operator.
_FUSED_FUNCTIONS = {
    UnaryFn.GELU: "Gelu",
    UnaryFn.GELU_TANH: "com.microsoft.FastGelu",
    UnaryFn.SILU: "com.microsoft.QuickGelu",
    UnaryFn.HARD_SWISH: "HardSwish",
}


class PortableCost:
    """An `ExportCostModel`, under which whatever `export_graph` cannot write is infinite."""

    def __init__(self, model: Model, profile: Profile = STANDARD) -> None:
        inputs = tuple(ops.Input(name, type)() for name, type in input_types(model).items())
        self._dialect = Dialect(dict(model.opsets), inputs, profile)
        self._negligible = max(_NEGLIGIBLE_BYTES, model.weight_bytes * _NEGLIGIBLE_SHARE)
        # A profile that lists its operators is for another runtime, whose fusions are not known.
        self._fuses = ANY in profile.operators
        self._definitions = model.definitions
        self._counted: dict[tuple[Header, tuple[Type, ...]], Dim] = {}

    def constant(self, type: TensorType) -> float:
        if type.bytes <= self._negligible:
            return min(type.bytes / self._negligible, 1) * _FIDELITY
        return type.bytes / _STORED_BYTES_PER_MICROSECOND

    def operator(self, op: Op, operands: tuple[Value, ...], result: Value) -> float:
        try:
            return self._price(op, operands, result)
        except NotPortable:
            return math.inf

    def link(
        self,
        type: Type,
        writers: Collection[tuple[Op, tuple[Hashable, ...]]],
        readers: Collection[Op],
        consumers: int,
    ) -> Hashable:
        return links.link_of(type, writers, readers, consumers) if self._fuses else None

    def refusal(self, graph: Graph, node: Node) -> str:
        operands = tuple(Value(x.type, x.is_constant) for x in node.inputs)
        reason = "nothing computes its operands"
        try:
            self._price(node.op, operands, Value(node.type))
        except NotPortable as error:
            reason = str(error)
        return refusal(graph, node, reason, self._dialect.profile)

    def _price(self, op: Op, operands: tuple[Value, ...], result: Value) -> float:
        match op:
            case ops.Input() | ops.Result():
                return 0.0
            case ops.Const() | ops.Folded():
                assert isinstance(result.type, TensorType)
                return self.constant(result.type)
            case ops.Fill() | ops.Iota() | ops.Dims() if is_stored(op()):
                return self.constant(op().tensor)
            case ops.Onnx():
                return self._as_written(op, operands, result)
        return self._selected(op, operands, result)

    def _as_written(self, op: ops.Onnx, operands: tuple[Value, ...], result: Value) -> float:
        source = source_of(op)
        name, attributes = qualified(source.domain, op.op_type), {}
        if not source.is_weight:
            self._dialect.require(name, operands, result.type)
        if name in rates.WITH_ATTRIBUTES:
            with suppress(NotDefined):
                attributes = dict(headers.header_of(source.proto).attributes)
        if name.endswith("Softmax") and source.opset < 13:  # it takes all later axes together
            attributes = {}
        # Cast says the same as CastLike without holding on to a second operand.
        is_faithful = source.is_spelling and op.op_type != "CastLike"
        fidelity = self._factor(name) * (-_FIDELITY if is_faithful else _FIDELITY)
        multiplications = self._multiplications(op, operands)
        return self._node(name, attributes, operands, result, multiplications) + fidelity

    def _multiplications(self, op: ops.Onnx, operands: tuple[Value, ...]) -> Dim:
        """Those that the operator would pay for if a rule had written it."""
        source, types = source_of(op), tuple(x.type for x in operands)
        is_standard = calls.is_standard(source.domain, op.op_type)
        if source.is_weight or (is_standard and op.op_type not in _PRICED_BY_EXPANSION):
            return 0
        if not all(isinstance(type, TensorType) for type in types):
            return 0
        try:
            key = headers.header_of(source.proto), types
        except NotDefined:
            return 0
        if key not in self._counted:
            inputs = (ops.Input(f"operand {i}", type)() for i, type in enumerate(types))
            call = calls.as_call(op(*inputs), self._definitions)
            self._counted[key] = call.op.work if call and isinstance(call.op, ops.OnnxCall) else 0
        return self._counted[key]

    def _selected(self, op: Op, operands: tuple[Value, ...], result: Value) -> float:
        given = {ops.Input(f"operand {i}", x.type)(): x for i, x in enumerate(operands)}
        root = op(*given)
        dialect = self._dialect.with_constants(x for x in given if given[x].is_constant)

        def following(node: Node) -> tuple[Node, ...]:
            return node.inputs if isinstance(node.op, FINAL) else (select(dialect, node),)

        written = [(x.op, x) for x in postorder([root], following) if isinstance(x.op, Call)]
        if self._fuses and written[1:] and (name := _fused_name(op)):
            factor = sum(self._factor(call.header.name) for call, _ in written) / len(written)
            return factor * (self._node(name, {}, operands, result) + _FIDELITY * len(written))
        price = 0.0
        for call, node in written:
            values = [given.get(x) or Value(x.type, x.is_constant) for x in node.inputs]
            value = result if node is written[-1][1] else Value(node.type)
            name, attributes = call.header.name, dict(call.header.attributes)
            work = op.work if isinstance(op, ops.OnnxCall) and op.name == name else 0
            price += self._node(name, attributes, values, value, work)
        return price

    def _node(
        self,
        name: str,
        attributes: Mapping[str, Any],
        operands: Sequence[Value],
        result: Value,
        multiplications: Dim = 0,
    ) -> float:
        alone = rates.NODE + rates.work(name, attributes, operands, result.type, multiplications)
        return self._factor(name) * links.linked(alone, name, operands, result)

    def _factor(self, name: str) -> float:
        return self._dialect.profile.costs.get(name, 1.0)


def is_stored(node: Node) -> bool:
    """Whether a generated constant is written as a weight rather than computed."""
    return node.is_constant and node.tensor.bytes <= _NEGLIGIBLE_BYTES


def _fused_name(op: Op) -> str | None:
    match op:
        case ops.LayerNorm():
            return "LayerNormalization"
        case ops.RMSNorm():
            return "RMSNormalization"
        case ops.Unary(fn):
            return _FUSED_FUNCTIONS.get(fn)
    return None
