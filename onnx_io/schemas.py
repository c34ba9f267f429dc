"""What the ONNX standard says about an operator in a given opset."""

from __future__ import annotations

import functools
from collections.abc import Mapping
from typing import Any

from onnx import AttributeProto, defs, helper


def domain_of(name: str) -> str:
    """The standard domain has two names."""
    return "" if name == "ai.onnx" else name


@functools.lru_cache(maxsize=4096)
def find(domain: str, op_type: str, opset: int) -> defs.OpSchema | None:
    try:
        return defs.get_schema(op_type, opset, domain_of(domain))
    except defs.SchemaError:
        return None


@functools.lru_cache(maxsize=4096)
def defaults(domain: str, op_type: str, opset: int) -> Mapping[str, Any]:
    schema = find(domain, op_type, opset)
    return {
        name: plain_value(attribute.default_value)
        for name, attribute in (schema.attributes if schema else {}).items()
        if attribute.default_value.type != AttributeProto.UNDEFINED
    }


def plain_value(attribute: AttributeProto) -> Any:
    """An attribute's value, with tuples for lists and `str` for strings."""

    def decoded(value: Any) -> Any:
        return value.decode(errors="replace") if isinstance(value, bytes) else value

    value = helper.get_attribute_value(attribute)
    return tuple(map(decoded, value)) if isinstance(value, list) else decoded(value)
