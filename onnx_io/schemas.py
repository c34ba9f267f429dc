"""What the ONNX standard says about an operator in a given opset."""

from __future__ import annotations

import functools
from collections.abc import Iterable, Mapping
from typing import Any

from onnx import AttributeProto, NodeProto, OperatorSetIdProto, defs, helper

from satura.ir.ops.named import qualified
from satura.ir.types import require


def domain_of(name: str) -> str:
    """The standard domain has two names."""
    return "" if name == "ai.onnx" else name


def name_of(node: NodeProto) -> str:
    """The qualified name of its operator."""
    return qualified(domain_of(node.domain), node.op_type)


@functools.lru_cache(maxsize=4096)
def find(domain: str, op_type: str, opset: int) -> defs.OpSchema | None:
    try:
        return defs.get_schema(op_type, opset, domain_of(domain))
    except defs.SchemaError:
        return None


def exists(op_type: str) -> bool:
    """Whether any opset of the standard domain has it."""
    return defs.has(op_type)


def has_function(schema: defs.OpSchema) -> bool:
    """Whether the standard defines the operator by a body of others."""
    return bool(schema.has_function or schema.has_context_dependent_function)  # type: ignore[attr-defined]


@functools.lru_cache(maxsize=4096)
def defaults(domain: str, op_type: str, opset: int) -> Mapping[str, Any]:
    schema = find(domain, op_type, opset)
    return {
        name: plain_value(attribute.default_value)
        for name, attribute in (schema.attributes if schema else {}).items()
        if attribute.default_value.type != AttributeProto.UNDEFINED
    }


def check(schema: defs.OpSchema, node: NodeProto) -> None:
    """Raises InvalidIRError unless `node` has the inputs and attributes that `schema` asks for."""
    inputs, outputs, attributes = _signature(schema.domain, schema.name, schema.since_version)
    require(len(node.input) in inputs, f"it cannot have {len(node.input)} inputs")
    require(len(node.output) in outputs, f"it cannot have {len(node.output)} outputs")
    given = {attribute.name: attribute.type for attribute in node.attribute}
    for name, (kind, required) in attributes.items():
        require(name in given or not required, f"attribute {name!r} is missing")
        require(given.get(name, kind) == kind, f"attribute {name!r} is of the wrong type")


@functools.cache
def _signature(
    domain: str, op_type: str, version: int
) -> tuple[range, range, dict[str, tuple[int, bool]]]:
    schema = defs.get_schema(op_type, version, domain)
    return (
        range(schema.min_input, schema.max_input + 1),
        range(schema.min_output, schema.max_output + 1),
        {name: (x.type.value, x.required) for name, x in schema.attributes.items()},  # type: ignore[attr-defined]
    )


def plain_value(attribute: AttributeProto) -> Any:
    """An attribute's value, with tuples for lists and `str` for strings."""

    def decoded(value: Any) -> Any:
        return value.decode(errors="replace") if isinstance(value, bytes) else value

    value = helper.get_attribute_value(attribute)
    return tuple(map(decoded, value)) if isinstance(value, list) else decoded(value)


def opsets_of(imports: Iterable[OperatorSetIdProto]) -> dict[str, int]:
    return {domain_of(entry.domain): entry.version for entry in imports}
