"""The table from ONNX operators to the functions that convert them."""

from __future__ import annotations

import functools
import importlib
import pkgutil
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import TypeVar

from satura.ir.graph import Node
from satura.onnx_io import operators
from satura.onnx_io.context import Context
from satura.onnx_io.signatures import Signature

#: One value per output, in order. An output that the node does not ask for may be None or left off.
Outputs = Node | Sequence[Node | None]
Convert = TypeVar("Convert", bound=Callable[..., Outputs])


@dataclass(frozen=True)
class Converter:
    convert: Callable[[Context], Outputs]
    #: Whether operands may be sequences, optionals or other values that are not plain tensors.
    takes_any_type: bool
    #: What it declines or does differently, for the table in docs/operators.md.
    limits: str
    #: What to check a node against if `onnx` has no schema for it.
    signature: Signature | None


_CONVERTERS: dict[tuple[str, str], Converter] = {}


def converter(
    *op_types: str,
    domain: str = "",
    takes_any_type: bool = False,
    limits: str = "",
    signature: Signature | None = None,
) -> Callable[[Convert], Convert]:
    """Registers a function as the expansion of the named operators, in every opset."""

    def register(convert: Convert) -> Convert:
        for op_type in op_types:
            if (domain, op_type) in _CONVERTERS:
                raise ValueError(f"{op_type} has two converters")
            _CONVERTERS[domain, op_type] = Converter(convert, takes_any_type, limits, signature)
        return convert

    return register


@functools.cache
def converters() -> Mapping[tuple[str, str], Converter]:
    """Every converter, by domain and operator."""
    for module in pkgutil.walk_packages(operators.__path__, f"{operators.__name__}."):
        importlib.import_module(module.name)
    return _CONVERTERS
