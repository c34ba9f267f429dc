"""Prints operators and attributes much as rules write them."""

from __future__ import annotations

import dataclasses
import json
from collections.abc import Sequence
from enum import Enum
from typing import Any

from satura.ir import ops
from satura.ir.dtypes import DType
from satura.rewrites.helpers.registry import TENSOR
from satura.rewrites.language.declarations import Operator, Relation
from satura.rewrites.language.onnx_operators import OnnxOperator


def call_text(table: Operator | Relation, arguments: Sequence[str]) -> str:
    if isinstance(table, OnnxOperator):
        count = table.parameters.count(TENSOR)
        attributes = (f":{name} {text}" for name, text in zip(table.fields, arguments[count:]))
        arguments = [*arguments[:count], *attributes]
    return f"({' '.join([table.name, *arguments])})"


def attribute_text(value: Any) -> str:
    if isinstance(value, DType):
        return "(Bool)" if value is DType.BOOL else f"({value.name})"
    if isinstance(value, Enum):
        return f"({value.value})"
    if isinstance(value, tuple):
        return f"[{' '.join(map(attribute_text, value))}]"
    if isinstance(value, ops.Window):
        return f"(Window {' '.join(map(attribute_text, dataclasses.astuple(value)))})"
    return json.dumps(value) if isinstance(value, bool | str) else str(value)
