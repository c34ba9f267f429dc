"""Instances taken from a real model: its matches, cut loose from the layers before them."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection, Iterator

from satura.ir import ops
from satura.ir.copying import replaced
from satura.ir.graph import Graph, Node, postorder
from satura.ir.profile import STANDARD
from satura.ir.target.files import resolve_target
from satura.ir.types import TensorType
from satura.rewrites.checking.examples import Examples, matched_equations, premises_of
from satura.rewrites.checking.instances import asks_for_ranges
from satura.rewrites.checking.search import elements_of
from satura.rewrites.engine.phases import saturate, saturate_portable
from satura.rewrites.engine.saturation import Saturated
from satura.rewrites.engine.terms import Application
from satura.rewrites.engine.views import for_native_code
from satura.rewrites.helpers.ranges import ANY_FLOAT, range_of
from satura.rewrites.helpers.registry import TENSOR, Context
from satura.rewrites.language.declarations import Operator
from satura.rewrites.language.rule import Rule
from satura.rewrites.language.rulebook import RuleBook

#: Of all the tensors of one instance.
MOST_ELEMENTS = 1 << 24
#: A model repeats its layers, so a rule's smallest few instances of different types will do.
_INSTANCES_PER_RULE = 8
_UNKNOWABLE = (ops.If, ops.Loop, ops.Onnx, ops.Random, ops.Size)


def model_examples(graph: Graph, book: RuleBook, rules: Collection[Rule]) -> Iterator[Examples]:
    pending = [saturate_portable(graph, book, STANDARD)]
    if any(rule.is_native for rule in rules):
        pending.append(saturate(for_native_code(graph, book), book, resolve_target("host")))
    while pending:
        pending += (run := pending.pop()).bodies.values()
        yield Examples(_smallest(run, rules), premises_of(run, book))


def _smallest(run: Saturated, rules: Collection[Rule]) -> list[tuple[Rule, Node, Node]]:
    found: dict[Rule, dict[object, tuple[Node, Node]]] = defaultdict(dict)
    for application, left, right in matched_equations(run):
        kind = tuple(x.type if isinstance(x, Node) else x for x in application.values)
        if application.rule in rules and kind not in found[application.rule]:
            found[application.rule][kind] = _cut(application, left, right)
    return [
        (rule, *sides)
        for rule, instances in found.items()
        for sides in sorted(instances.values(), key=_size)[:_INSTANCES_PER_RULE]
        if _size(sides) <= MOST_ELEMENTS
        and not any(isinstance(x.op, _UNKNOWABLE) for x in postorder(sides))
    ]


def _size(sides: tuple[Node, Node]) -> int:
    return sum(elements_of(x) for x in postorder(sides) if isinstance(x.type, TensorType))


def _cut(application: Application, left: Node, right: Node) -> tuple[Node, Node]:
    """With new inputs as near to the pattern as its guards allow.

    A row of a relation may say anything of its tensors, so those stay as the model has them.
    """
    rule, values = application
    atoms = rule.query.atoms
    if any(not isinstance(x.table, Operator) and TENSOR in x.table.parameters for x in atoms):
        return left, right
    results = [values[atom.result] for atom in atoms if atom.result is not None]
    level = [x for x in values if isinstance(x, Node) and x not in results]
    if asks_for_ranges(rule):
        level = [y for x in level for y in _unbounded_sources(x)]
    varying = (x for x in dict.fromkeys(level) if not x.is_constant and x not in results)
    tensors = (x for x in varying if isinstance(x.type, TensorType) and x.inputs)
    inputs = {x: ops.Input(f"value{at}", x.type)() for at, x in enumerate(tensors)}
    return replaced(left, inputs), replaced(right, inputs)


def _unbounded_sources(x: Node) -> list[Node]:
    """The nearest tensors of whose values nothing is known, for which any input can stand."""
    context = Context()

    def operands(node: Node) -> tuple[Node, ...]:
        return () if range_of(context, node) == ANY_FLOAT else node.inputs

    return [node for node in postorder([x], operands) if not operands(node)]
