"""ONNX operators as constructors: `(onnx.LeakyRelu x :alpha a)`, `(com.acme.Scale x)`.

Each way to write an operator, with so many inputs and these attributes, is a constructor of its
own. A node of the model is seen through each of them that says all that matters about it.
"""

from __future__ import annotations

import functools
from collections.abc import Hashable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, NamedTuple, Protocol

import numpy as np

from satura.ir import ops
from satura.ir.graph import Node, Op
from satura.ir.ops.named import Definition, Header, NotDefined, qualified
from satura.ir.types import Ints
from satura.onnx_io import calls
from satura.rewrites.helpers.registry import TENSOR
from satura.rewrites.language.operators import Operator
from satura.rewrites.language.syntax import (
    Expr,
    Form,
    Literal,
    read_options,
    split_at_keyword,
    suggestion,
)

#: How rules write the standard domain, whose own name is empty.
_STANDARD = ("onnx", "ai.onnx")
_OUTPUTS = "outputs"
_MAX_OUTPUTS = 4096


class Declared(Definition, Protocol):
    """A custom operator."""

    @property
    def sorts(self) -> Mapping[str, str]:
        """Those of its attributes."""

    @property
    def arities(self) -> set[int]:
        """The numbers of inputs that it may have."""


class Parts(NamedTuple):
    """A form that applies an ONNX operator, taken apart."""

    domain: str
    op_type: str
    inputs: tuple[Expr, ...]
    #: Where `""` stands for an optional input that is left out.
    absent: Ints
    attributes: dict[str, Expr]

    @staticmethod
    def of(form: Form) -> Parts:
        domain, _, op_type = form.head.rpartition(".")
        if not domain or not op_type:
            raise form.error("expected a domain and an operator, as in com.example.Scale")
        items, options = split_at_keyword(form.arguments)
        attributes = {key[1:]: value for key, value in read_options(options).items()}
        given = [at for at, x in enumerate(items) if str(x) != '""']
        absent = tuple(at for at in range(max(given, default=0)) if at not in given)
        inputs = tuple(items[at] for at in given)
        return Parts("" if domain in _STANDARD else domain, op_type, inputs, absent, attributes)

    @property
    def name(self) -> str:
        return qualified(self.domain, self.op_type)


@dataclass(frozen=True, eq=False)
class OnnxOperator(Operator):
    """Its parameters are the inputs, the attributes in `fields`, and the number of outputs."""

    domain: str
    op_type: str
    absent: Ints
    definition: Definition

    @property
    def qualified_name(self) -> str:
        return qualified(self.domain, self.op_type)

    @property
    def is_standard(self) -> bool:
        return calls.is_standard(self.domain, self.op_type)

    def expressions(self, form: Form) -> Sequence[Expr]:
        parts = Parts.of(form)
        outputs = parts.attributes.get(_OUTPUTS, Literal(form.source, form.offset, 1))
        return (*parts.inputs, *(_as_stored(parts.attributes[x]) for x in self.fields), outputs)

    def op(self, arguments: Sequence[Any]) -> Op:
        return self.build(*arguments).op

    def build(self, *arguments: Any) -> Node:
        count = self.parameters.count(TENSOR)
        *values, outputs = arguments[count:]
        if not 0 < outputs <= _MAX_OUTPUTS:
            raise NotDefined(f"{self.name} cannot have {outputs} outputs")
        attributes = tuple(zip(self.fields, map(single_precision, values)))
        header = Header(self.domain, self.op_type, attributes, self.absent, outputs)
        return calls.call(header, self.definition, arguments[:count])

    def arguments(self, node: Node) -> list[Any]:
        assert isinstance(node.op, ops.OnnxCall)
        header = node.op.header
        return [*node.inputs, *(value for _, value in header.attributes), header.outputs]

    def view(self, call: Node) -> Node | None:
        """A call of this operator, however it is written, as this constructor would make it."""
        assert isinstance(call.op, ops.OnnxCall)
        header, values = call.op.header, calls.attributes_of(call.op)
        fits = (len(call.inputs), header.absent) == (self.parameters.count(TENSOR), self.absent)
        if fits and all(name in values for name in self.fields):
            with suppress(*calls.UNCALLABLE):
                made = self.build(*call.inputs, *map(values.get, self.fields), header.outputs)
                return made if made is call or calls.are_alike(made, call) else None
        return None


def onnx_operator(form: Form, definitions: Mapping[str, Declared]) -> OnnxOperator:
    """The constructor that `form` applies, in the newest version of the operator that fits."""
    parts = Parts.of(form)
    count, names = len(parts.inputs) + len(parts.absent), parts.attributes.keys() - {_OUTPUTS}
    versions: Sequence[tuple[Definition, Any, Mapping[str, str]]]
    if declared := definitions.get(parts.name):
        versions = [(declared, declared.arities, declared.sorts)]
    elif calls.is_known(parts.domain, parts.op_type):
        versions = calls.signatures(parts.domain, parts.op_type)
    else:
        known = [x if "." in x else f"onnx.{x}" for x in (*calls.known_names(), *definitions)]
        near = suggestion(form.head, known, cutoff=0.85)
        hint = near or "; declare it first, with (operator ...)"
        raise form.error(f"{form.head} is not an operator that satura knows{hint}")
    for definition, counts, sorts in versions:
        if count in counts and names <= sorts.keys():
            fields = tuple((name, sorts[name]) for name in sorted(names))
            about = parts.domain, parts.op_type, len(parts.inputs), parts.absent
            return _constructor(*about, fields, definition)
    everywhere = {name for _, _, sorts in versions for name in sorts}
    for name in sorted(names - everywhere):
        hint = suggestion(name, everywhere)
        raise form.error(f"{form.head} has no attribute {name} that rules can name{hint}")
    with_those = " together with these attributes" if names and versions[1:] else ""
    raise form.error(f"{form.head} cannot have {count} inputs{with_those}")


def operator_of(op: ops.OnnxCall) -> OnnxOperator | None:
    """The constructor that makes `op`, unless it has an attribute of no sort."""
    header, definition = op.header, op.definition
    if isinstance(definition, calls.Known):
        versions = calls.signatures(header.domain, header.op_type)
        sorts: Mapping[str, str] = next((x for other, _, x in versions if other == definition), {})
    else:
        sorts = definition.sorts  # type: ignore[attr-defined]
    if not all(name in sorts for name, _ in header.attributes):
        return None
    fields = tuple((name, sorts[name]) for name, _ in header.attributes)
    about = header.domain, header.op_type, len(op.operands), header.absent
    return _constructor(*about, fields, definition)


def single_precision(value: Any) -> Hashable:
    """An attribute as an ONNX file holds it."""
    if isinstance(value, tuple):
        return tuple(map(single_precision, value))
    if value != value:
        raise NotDefined("an attribute is NaN")
    with np.errstate(over="ignore"):
        return float(np.float32(value)) if isinstance(value, float) else value


# Tables are told apart by identity, so none may be forgotten.
@functools.cache
def _constructor(
    domain: str,
    op_type: str,
    inputs: int,
    absent: Ints,
    fields: tuple[tuple[str, str], ...],
    definition: Definition,
) -> OnnxOperator:
    name = f"{domain or _STANDARD[0]}.{op_type}"
    parameters = (*[TENSOR] * inputs, *(sort for _, sort in fields), "i64")
    names = tuple(name for name, _ in fields)
    return OnnxOperator(name, parameters, ops.OnnxCall, names, domain, op_type, absent, definition)


def _as_stored(expr: Expr) -> Expr:
    """So that `:alpha 0.1` matches the float32 that stands for 0.1."""
    if isinstance(expr, Form) and expr.head == "vec-of":
        return Form(expr.source, expr.offset, tuple(map(_as_stored, expr.items)))
    if isinstance(expr, Literal) and isinstance(expr.value, float) and expr.value == expr.value:
        return Literal(expr.source, expr.offset, single_precision(expr.value))  # type: ignore[arg-type]
    return expr
