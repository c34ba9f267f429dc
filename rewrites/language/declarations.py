"""The names that rules may use: declared in language.egg, and bound here to the IR and helpers.

This is the allow-list. Rule text can call nothing else, and never reaches egglog as text.
"""

from __future__ import annotations

import dataclasses
import functools
import importlib
import pkgutil
from collections.abc import Callable
from dataclasses import dataclass, field
from enum import Enum
from pathlib import Path
from typing import Any

from satura.ir import dims, ops
from satura.ir.graph import Op
from satura.ir.types import TensorType
from satura.rewrites.helpers import HELPERS, PRIMITIVES
from satura.rewrites.helpers.registry import GUARD, TENSOR, VECTORS, Function
from satura.rewrites.language.onnx_operators import Declared, onnx_operator, operator_of
from satura.rewrites.language.operators import Operator
from satura.rewrites.language.syntax import Form, Source, as_form, as_text, parse, suggestion

FOLDER = Path(__file__).parent


@dataclass(frozen=True)
class Fused(Op):
    """Names the ways to compute its operand inside a kernel. It is never extracted."""

    kind: int

    foldable = False

    def infer(self, x: TensorType) -> TensorType:
        return x


@dataclass(frozen=True, eq=False)
class Variant:
    """A constructor of attribute values, such as (Add), (Num 3) or (Window ...)."""

    parameters: tuple[str, ...]
    result: str
    build: Callable[..., Any]
    #: The arguments that a value was built from, or None if it is another variant.
    split: Callable[[Any], tuple[Any, ...] | None]


@dataclass(frozen=True, eq=False)
class Relation:
    """A table that a rule file declares."""

    name: str
    parameters: tuple[str, ...]


@dataclass(frozen=True, eq=False)
class Global:
    sort: str
    value: Any


@dataclass(frozen=True, eq=False)
class Macro:
    """A named pattern, or with no `term` a named guard."""

    parameters: tuple[str, ...]
    term: Form | None
    facts: tuple[Form, ...]


Entry = Operator | Variant | Relation | Global | Macro | tuple[Function, ...]


@dataclass(frozen=True)
class Language:
    sorts: set[str] = field(default_factory=lambda: {"i64", "f64", "bool", "String"})
    names: dict[str, Entry] = field(default_factory=dict)
    #: The custom ONNX operators, by their qualified names.
    definitions: dict[str, Declared] = field(default_factory=dict)

    def copy(self) -> Language:
        return Language(set(self.sorts), dict(self.names), dict(self.definitions))

    def find(self, form: Form) -> Entry | None:
        """What `form` applies. Any other name with a dot in it must be that of an ONNX operator."""
        if form.head not in self.names and "." in form.head:
            return onnx_operator(form, self.definitions)
        return self.names.get(form.head)

    def lookup(self, form: Form) -> Entry:
        if (entry := self.find(form)) is not None:
            return entry
        if not form.head:
            raise form.error("expected the name of an operator or a function after (")
        hint = suggestion(form.head, self.names)
        if form.head in native_language().names:
            hint = "; a file that holds (unstable native) may use it"
        raise form.error(f"{form.head} is not part of the rule language{hint}")

    def sorts_of(self, form: Form) -> tuple[str, ...]:
        for item in form.items:
            if as_text(item) not in self.sorts:
                raise item.error(f"there is no sort {item}{suggestion(str(item), self.sorts)}")
        return tuple(map(as_text, form.items))


@functools.cache
def public_language() -> Language:
    """What every rule may use. Copy it before adding to it."""
    return _declared(Language(names=dict(PRIMITIVES)), "language.egg")


@functools.cache
def native_language() -> Language:
    """What built-in rules may use, with the operators that only native code has."""
    files = "native.egg", "accuracy.egg", "portable.egg"
    return functools.reduce(_declared, files, public_language().copy())


@functools.cache
def operators_by_class() -> dict[type[Op], Operator]:
    entries = native_language().names.values()
    return {entry.op_class: entry for entry in entries if isinstance(entry, Operator)}


def constructor_of(op: Op) -> Operator | None:
    """The one by which patterns see an operator, if they do."""
    if isinstance(op, ops.OnnxCall):
        return operator_of(op)
    return operators_by_class().get(type(op))


def _declared(language: Language, file: str) -> Language:
    for form in parse(Source(file, (FOLDER / file).read_text("utf-8"))):
        name, rest = as_text(form.arguments[0]), form.arguments[1:]
        if form.head == "sort":
            language.sorts.add(name)
            if rest and name not in VECTORS:
                raise form.error(f"the vector sorts are {', '.join(VECTORS)}")
        elif form.head == "datatype":
            language.sorts.add(name)
            for item in rest:
                variant = as_form(item, "a variant")
                language.names[variant.head] = _variant(name, variant)
        else:
            parameters = language.sorts_of(as_form(rest[0], "sorts"))
            if form.head == "constructor":
                language.names[name] = _operator(name, parameters, form)
            elif name in HELPERS:
                result = GUARD if form.head == "relation" else as_text(rest[1])
                call, takes_context = HELPERS[name]
                language.names[name] = (Function(parameters, result, call, takes_context),)
            else:
                raise form.error(f"{name} has no implementation in rewrites/helpers")
    return language


def _operator(name: str, parameters: tuple[str, ...], form: Form) -> Operator:
    op_class = _ir_class(name, form)
    fields = tuple(attribute.name for attribute in dataclasses.fields(op_class))
    if len(fields) != sum(sort != TENSOR for sort in parameters):
        raise form.error(f"{name} must list its operands and the fields {fields}")
    return Operator(name, parameters, op_class, fields)


def _variant(sort: str, form: Form) -> Variant:
    parameters = tuple(map(as_text, form.arguments))
    if form.head == "Num":
        return Variant(parameters, sort, int, lambda dim: (dim,) if isinstance(dim, int) else None)
    if form.head == "Sym":
        return Variant(parameters, sort, dims.symbol, _symbol_name)
    if parameters:
        record = _ir_class(form.head, form)
        fields = [attribute.name for attribute in dataclasses.fields(record)]
        return Variant(parameters, sort, record, lambda x: tuple(getattr(x, f) for f in fields))
    members: dict[str, Enum] = {m.value.lower(): m for m in _ir_class(sort, form)}
    member = members[form.head.lower()]
    return Variant((), sort, lambda: member, lambda value: () if value is member else None)


def _symbol_name(dim: dims.Dim) -> tuple[str] | None:
    atom = dims.sole_atom(dim)
    return (atom.name,) if isinstance(atom, dims.Symbol) else None


def _ir_class(name: str, form: Form) -> Any:
    if name not in _ir_classes():
        raise form.error(f"ir/ops has no class {name}")
    return _ir_classes()[name]


@functools.cache
def _ir_classes() -> dict[str, type]:
    classes: dict[str, type] = {"Fused": Fused, "Output": ops.Result}
    for module in pkgutil.walk_packages(ops.__path__, f"{ops.__name__}."):
        names = vars(importlib.import_module(module.name))
        classes.update({name: x for name, x in names.items() if isinstance(x, type)})
    return classes
