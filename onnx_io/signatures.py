"""The inputs, outputs and attributes of an operator that `onnx` has no schema for."""

from __future__ import annotations

import sys
from collections.abc import Mapping
from dataclasses import dataclass, field

from onnx import AttributeProto

from satura.ir.dtypes import DType
from satura.ir.types import TensorType, require
from satura.onnx_io.context import Context, Declined

KINDS: Mapping[object, int] = {
    int: AttributeProto.INT,
    float: AttributeProto.FLOAT,
    str: AttributeProto.STRING,
    list[int]: AttributeProto.INTS,
    list[float]: AttributeProto.FLOATS,
    list[str]: AttributeProto.STRINGS,
}


@dataclass(frozen=True)
class Signature:
    #: In order, as in "x:T bias:T? ids:i32". A question mark makes one optional. A capital letter
    #: stands for one float type, and an input with no type may have any.
    inputs: str
    #: The most that a node may have.
    outputs: int = 1
    #: The Python type of each.
    attributes: Mapping[str, object] = field(default_factory=dict)
    #: Whether a node must name its first output.
    needs_first: bool = True
    #: Whether any number of further inputs may follow, which the converter checks itself.
    is_variadic: bool = False

    @property
    def input_counts(self) -> range:
        formals = self.inputs.split()
        least = max((at for at, x in enumerate(formals, 1) if not x.endswith("?")), default=0)
        return range(least, sys.maxsize if self.is_variadic else len(formals) + 1)

    def check(self, ctx: Context) -> None:
        """Raises InvalidIRError for a node that does not fit.

        ONNX Runtime extends its operators without giving them a new version. So a node that has
        more than is listed here is declined: it may be valid, and mean something else.
        """
        formals = self.inputs.split()
        if any(ctx.inputs[self.input_counts[-1] :]) or any(ctx.proto.output[self.outputs :]):
            raise Declined("it has more inputs or outputs than are known")
        for attribute in ctx.proto.attribute:
            if attribute.name not in self.attributes:
                raise Declined(f"its attribute {attribute.name!r} is not known")
            fits = attribute.type == KINDS[self.attributes[attribute.name]]
            require(fits, f"attribute {attribute.name!r} is of the wrong type")
        require(ctx.wants(0) or not self.needs_first, "its first output is missing")

        floats: dict[str, DType] = {}
        for index, formal in enumerate(formals):
            name, _, kind = formal.removesuffix("?").partition(":")
            x = ctx.optional(index)
            require(x or formal.endswith("?"), f"input {name!r} is missing")
            if x is None or not kind or not isinstance(x.type, TensorType):
                continue
            if kind.isupper():
                require(x.dtype.is_float, f"input {name!r} must hold floats, not {x.dtype}")
            dtype = floats.setdefault(kind, x.dtype) if kind.isupper() else DType(kind)
            require(x.dtype is dtype, f"input {name!r} must be {dtype}, not {x.dtype}")
