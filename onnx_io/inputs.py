"""The types of a model's inputs, given the shapes that the user has fixed."""

from __future__ import annotations

import dataclasses
import operator
from collections.abc import Mapping, Sequence

from onnx import ModelProto, TypeProto, ValueInfoProto, helper

from satura.ir import dims
from satura.ir.errors import ModelError, OptionError
from satura.ir.types import Ints, TensorType, Type
from satura.onnx_io import tensors
from satura.onnx_io.model import Model

#: Symbols that the model did not name start with this.
ANONYMOUS = "?"

# Exporters write these for "any size", without meaning that two such sizes are equal.
_NO_NAMES = frozenset({"", "*", "-1", "None", "none", "null", "unk", "unknown", "dynamic"})

Shapes = Mapping[str, Sequence[int]]


def input_types(model: Model, shapes: Shapes | None = None) -> dict[str, Type]:
    """Each open axis has a symbol of its own, since exporters give one name to sizes that differ.

    A fixed shape does fix the dimensions of the same names in the other inputs.
    """
    shapes = shapes or {}
    types = {info.name: _declared(info, info.type, model) for info in model.inputs}
    for name in shapes:
        if name not in types:
            raise OptionError(f"a shape is given for {name!r}, but the inputs are {list(types)}")

    sizes: dict[str, int] = {}
    for info in model.inputs:
        if info.name not in shapes:
            continue
        shape = _checked(info, shapes[info.name])
        declared = types[info.name]
        for dim, extent in zip(declared.shape if isinstance(declared, TensorType) else (), shape):
            sizes.update(dict.fromkeys(dims.symbols(dim), extent))
        fixed = helper.make_tensor_type_proto(info.type.tensor_type.elem_type, shape)
        types[info.name] = _declared(info, fixed, model)
    return _independent(with_dimensions(types, sizes))


def with_dimensions(types: Mapping[str, Type], values: Mapping[str, dims.Dim]) -> dict[str, Type]:
    """`types` with the named symbols replaced."""
    return {
        name: type.with_shape(tuple(dims.substitute(dim, values) for dim in type.shape))
        if isinstance(type, TensorType)
        else type
        for name, type in types.items()
    }


def _independent(types: Mapping[str, Type]) -> dict[str, Type]:
    """The first axis of each name keeps it."""
    result, taken = dict(types), set()
    for name, type in types.items():
        if isinstance(type, TensorType):
            shape = []
            for axis, dim in enumerate(type.shape):
                shape.append(_unnamed(name, axis) if dim in taken else dim)
                if not isinstance(dim, int):
                    taken.add(dim)
            result[name] = type.with_shape(tuple(shape))
    return result


def _unnamed(input: str, axis: int) -> dims.Dim:
    return dims.symbol(f"{ANONYMOUS}{input}[{axis}]")


def with_ranks(model: Model, ranks: Mapping[str, int]) -> Model:
    """`model` with these ranks declared for inputs that had none."""
    if not ranks:
        return model
    proto = ModelProto()
    proto.CopyFrom(model.proto)
    for info in proto.graph.input:
        if info.name in ranks:
            element = info.type.tensor_type.elem_type
            info.type.CopyFrom(helper.make_tensor_type_proto(element, [None] * ranks[info.name]))
    return dataclasses.replace(model, proto=proto)


def _declared(info: ValueInfoProto, proto: TypeProto, model: Model) -> Type:
    def symbol(axis: int, name: str) -> dims.Dim:
        anonymous = name in _NO_NAMES or name.startswith(ANONYMOUS)
        return _unnamed(info.name, axis) if anonymous else dims.symbol(name)

    if proto.WhichOneof("value") is None:
        if info.name not in model.weights:
            raise ModelError(f"input {info.name!r} has no type")
        default = model.weights[info.name]
        proto = helper.make_tensor_type_proto(tensors.code_of(default), default.shape)
    return tensors.type_from_proto(proto, symbol)


def _checked(info: ValueInfoProto, given: Sequence[int]) -> Ints:
    subject = f"the shape {given!r} given for {info.name!r}"
    try:
        shape = tuple(map(operator.index, given))
    except TypeError:
        raise OptionError(f"{subject} must be a list of whole numbers") from None
    if not all(0 <= extent < 2**63 for extent in shape):
        raise OptionError(f"{subject} has a dimension that is negative or too large")
    if not info.type.HasField("tensor_type"):
        raise OptionError(f"{subject} cannot be used: it is a {tensors.describe(info.type)}")
    tensor = info.type.tensor_type
    declared = [
        dim.dim_value if dim.HasField("dim_value") and dim.dim_value >= 0 else dim.dim_param or "?"
        for dim in tensor.shape.dim
    ]
    conflict = any(isinstance(dim, int) and dim != extent for dim, extent in zip(declared, shape))
    if tensor.HasField("shape") and (conflict or len(declared) != len(shape)):
        raise OptionError(f"{subject} does not fit its declared shape {declared}")
    return shape
