"""The ONNX nodes that a portable model of one opset and one profile may hold."""

from __future__ import annotations

from collections.abc import Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace

from satura.ir import dims, ops
from satura.ir.cost import Value
from satura.ir.dtypes import DType
from satura.ir.graph import Node, Op
from satura.ir.ops.named import Header
from satura.ir.profile import STANDARD, Profile
from satura.ir.types import TensorType, TupleType, Type
from satura.onnx_io import calls, schemas, tensors


class NotPortable(Exception):
    """No operator of the dialect computes the node."""


@dataclass(frozen=True)
class Call(Op):
    """One ONNX node that is about to be written."""

    header: Header
    type: Type
    #: The opset to import, if the model has none for the node's domain.
    version: int = 1

    foldable = False

    def infer(self, *operands: Type) -> Type:
        return self.type


_SINGLE = frozenset({DType.F32, DType.F16})  # ONNX Runtime runs float16 on its float32 kernels
_FLOATS = _SINGLE | {DType.F64}
_INDICES = frozenset({DType.I32, DType.I64})
_NUMBERS = _FLOATS | _INDICES
_UNSIGNED = frozenset({DType.U8, DType.U16, DType.U32, DType.U64})
_INTEGERS = _INDICES | _UNSIGNED | {DType.I8, DType.I16}
_BOOL = frozenset({DType.BOOL})
_CLASSIC = _FLOATS | _INTEGERS | _BOOL
_ALL = frozenset(DType)

#: For each operator, the element types that it takes from an opset on: those which both the
#: standard allows and ONNX Runtime's CPU provider has kernels for.
SUPPORT: Mapping[str, Mapping[int, frozenset[DType]]] = {
    op_type: by_opset
    for op_types, by_opset in {
        "Reshape Squeeze Unsqueeze Transpose Slice Split Concat": {7: _CLASSIC, 13: _ALL},
        "Gather Shape Cast": {7: _CLASSIC, 13: _ALL},
        "Expand": {8: _CLASSIC},
        "Pad": {7: _FLOATS, 11: _NUMBERS | {DType.I8, DType.U8}},
        "Range": {11: _INDICES},
        "BitCast": {26: _NUMBERS | _INTEGERS},
        "Add Sub Mul Div": {7: _NUMBERS, 14: _FLOATS | _INTEGERS},
        "Mod": {10: _FLOATS | _INTEGERS},
        "Pow": {7: _FLOATS},
        "Max Min": {8: _FLOATS, 12: _NUMBERS},
        "Clip": {7: _SINGLE, 12: _NUMBERS},
        "Abs": {7: _FLOATS | _INTEGERS},
        "Neg": {7: _NUMBERS | {DType.I8, DType.I16}},
        "Sign": {9: _FLOATS | _INTEGERS},
        "Relu": {7: _FLOATS, 14: _FLOATS | {DType.I8, DType.I32}},
        "Floor Ceil Sqrt Reciprocal Exp Log Tanh Sigmoid Sin Cos": {7: _FLOATS},
        "Softmax LogSoftmax": {7: _FLOATS},
        "Round": {11: _FLOATS},
        "IsNaN": {9: _FLOATS},
        "Softplus Tan Asin Acos Atan": {7: _SINGLE},
        "Erf Sinh Cosh Asinh Acosh Atanh": {9: _SINGLE},
        "HardSigmoid LeakyRelu Elu PRelu Softsign": {7: _SINGLE},
        "Mish": {18: _SINGLE},
        "Sum": {8: _FLOATS},
        "ArgMax ArgMin": {7: _SINGLE | {DType.I32}, 11: _FLOATS | {DType.I32}},
        "Resize": {11: _SINGLE | {DType.I32, DType.U8}},
        "HardSwish": {14: _SINGLE},
        "Gelu": {20: _SINGLE},
        "Not And Or Xor": {7: _BOOL},
        "BitwiseNot BitwiseAnd BitwiseOr BitwiseXor": {18: _INTEGERS},
        "Equal": {7: _INDICES | _BOOL, 11: _CLASSIC},
        "Less": {7: _FLOATS, 9: _FLOATS | _INTEGERS},
        "LessOrEqual": {12: _NUMBERS},
        "Where": {9: _NUMBERS | {DType.U8}},
        "MatMul": {7: _FLOATS, 9: _NUMBERS},
        "Gemm": {7: _FLOATS},
        "Conv ConvTranspose AveragePool GlobalAveragePool": {7: _SINGLE},
        "MaxPool": {7: _SINGLE, 8: _FLOATS, 12: _FLOATS | {DType.I8, DType.U8}},
        "ReduceSum ReduceMean ReduceProd ReduceMax ReduceMin": {7: _NUMBERS},
        "CumSum": {11: _INDICES | {DType.F32, DType.F64}},
        "LayerNormalization": {17: _FLOATS},
        "RMSNormalization": {23: _FLOATS},
    }.items()
    for op_type in op_types.split()
}


@dataclass(frozen=True)
class Dialect:
    opsets: Mapping[str, int]
    #: The graph's inputs, from whose shapes the values of symbols are read.
    inputs: tuple[Node, ...]
    profile: Profile = STANDARD
    #: Inputs that stand in for constants.
    constants: frozenset[Node] = frozenset()

    def with_constants(self, nodes: Iterable[Node]) -> Dialect:
        return replace(self, constants=frozenset(nodes))

    @property
    def opset(self) -> int:
        return self.opsets.get("", 0)

    def has(self, op_type: str, dtype: DType) -> bool:
        by_opset = SUPPORT.get(op_type, {}) if self.profile.allows(op_type) else {}
        return any(since <= self.opset and dtype in types for since, types in by_opset.items())

    def require(self, name: str, operands: Iterable[Value], result: Type) -> None:
        """Raises NotPortable unless the profile allows such a node."""
        profile = self.profile
        if not profile.allows(name):
            raise NotPortable(f"it has no {name}")
        for x in (*operands, Value(result)):
            if objection := profile.objection(x.type, x.is_constant):
                raise NotPortable(f"{name} would need {objection}")

    def _values(self, nodes: Iterable[Node]) -> Iterable[Value]:
        return (Value(x.type, x.is_constant or x in self.constants) for x in nodes)

    def call(self, op_type: str, result: Type, *inputs: Node, **attributes: Hashable) -> Node:
        """The ONNX node, without the attributes that are None."""
        self.require(op_type, self._values(inputs), result)
        data = inputs[-1] if op_type == "Where" else inputs[0]
        if not self.has(op_type, data.dtype):
            raise NotPortable(f"opset {self.opset} has no {op_type} for {data.dtype}")
        given = tuple((name, value) for name, value in attributes.items() if value is not None)
        outputs = len(result.items) if isinstance(result, TupleType) else 1
        return Call(Header("", op_type, given, (), outputs), result)(*inputs)

    def named(self, op: ops.OnnxCall, *inputs: Node) -> Node:
        """The ONNX node for an operator that a rule has named."""
        header = op.header
        self.require(op.name, self._values(inputs), op.type)
        if not calls.is_versioned(op):
            return Call(header, op.type, op.definition.version)(*inputs)
        opset = self.opsets.get(header.domain, op.definition.version)
        version = calls.version_in(header, opset)
        if version is None or not calls.holds_in(op, version):
            raise NotPortable(f"opset {opset} has no such {op.name}")
        header, operands = calls.respelled(header, inputs, version)
        if operands and not self._takes(header, version, operands):
            raise NotPortable(f"opset {opset} has no {op.name} for these types")
        return Call(header, op.type, opset)(*operands)

    def _takes(self, header: Header, version: int, operands: Sequence[Node]) -> bool:
        """Of an operator that `SUPPORT` does not list, only the standard can be asked."""
        dtype = operands[-1 if header.name == "Where" else 0].dtype
        if header.name in SUPPORT:
            return self.has(header.name, dtype)
        schema = schemas.find(header.domain, header.op_type, version)
        name = f"tensor({tensors.type_name(tensors.CODES[dtype])})"
        return schema is not None and name in schema.inputs[0].types

    def axis_holding(self, symbol: dims.Symbol) -> tuple[Node, int]:
        """An input, and the axis of it whose extent is `symbol`."""
        wanted = dims.symbol(symbol.name)
        for node in self.inputs:
            if isinstance(node.type, TensorType) and wanted in node.shape:
                return node, node.shape.index(wanted)
        raise NotPortable(f"no input has the dimension {symbol}")


def need(condition: object, what: str) -> None:
    if not condition:
        raise NotPortable(f"ONNX has no {what}")
