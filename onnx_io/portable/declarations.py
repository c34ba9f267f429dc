"""The types that an exported model declares for its inputs, outputs and other values."""

from __future__ import annotations

from dataclasses import dataclass

from onnx import TensorShapeProto, ValueInfoProto

from satura.ir import dims
from satura.ir.graph import Graph
from satura.ir.types import TensorType, Type
from satura.onnx_io import tensors
from satura.onnx_io.inputs import ANONYMOUS, input_types
from satura.onnx_io.model import Model


@dataclass(frozen=True)
class Declarations:
    #: Whether the user has fixed dimensions that the model left open.
    is_specialised: bool
    #: The symbols in the inputs' shapes.
    symbols: frozenset[str]

    @staticmethod
    def of(graph: Graph, model: Model) -> Declarations:
        types = [x.type for x in graph.inputs]
        extents = [dim for type in types if isinstance(type, TensorType) for dim in type.shape]
        symbols = frozenset().union(*map(dims.symbols, extents))
        pairs = zip(types, input_types(model).values())
        return Declarations(any(_fixed_part(a) != _fixed_part(b) for a, b in pairs), symbols)

    def declared(self, original: ValueInfoProto, type: Type) -> ValueInfoProto:
        """`original`, changed only where it is wrong or where the user has fixed the shapes."""
        info = ValueInfoProto()
        info.CopyFrom(original)
        tensor = info.type.tensor_type
        if not isinstance(type, TensorType):
            if isinstance(type, tensors.OnnxType) and not info.HasField("type"):
                info.type.CopyFrom(type.proto)
        elif tensor.HasField("shape") and len(tensor.shape.dim) == type.rank:
            tensor.elem_type = tensors.CODES[type.dtype]
            for claimed, dim in zip(tensor.shape.dim, type.shape):
                self._correct(claimed, dim)
        else:
            info.type.CopyFrom(tensors.type_to_proto(type, _name_of))
        return info

    def _correct(self, claimed: TensorShapeProto.Dimension, dim: dims.Dim) -> None:
        is_number = claimed.HasField("dim_value")
        if isinstance(dim, int):
            if is_number or self.is_specialised:
                claimed.dim_value = dim
        # Of a dimension that an opaque node gives, the model may know more than we do.
        elif is_number and (claimed.dim_value < 0 or dims.symbols(dim) <= self.symbols):
            claimed.ClearField("dim_value")
            if name := _name_of(dim):
                claimed.dim_param = name


def _fixed_part(type: Type) -> list[int | None] | None:
    if not isinstance(type, TensorType):
        return None
    return [dim if isinstance(dim, int) else None for dim in type.shape]


def _name_of(dim: dims.Dim) -> str | None:
    """The name that the model gave to a dimension."""
    atom = dims.sole_atom(dim)
    if isinstance(atom, dims.Symbol) and not atom.name.startswith(ANONYMOUS):
        return atom.name
    return None
