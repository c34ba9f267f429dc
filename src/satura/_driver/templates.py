"""Searches once for many shapes.

Rules hold for every value of a symbol. So a graph that was rewritten with its dimensions symbolic,
and extracted at the prices of one set of sizes, is right for any sizes and good for those nearby.
A new shape then needs only lowering and compiling, and reads the very same packed weights.
"""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Mapping
from dataclasses import dataclass

from satura._driver.search import Rewritten
from satura.ir import dims, ops
from satura.ir.cost import CostModel, Value
from satura.ir.errors import InvalidIRError, UnsupportedError
from satura.ir.graph import Graph, Node, Op, postorder
from satura.ir.queries import bodies
from satura.ir.sizes import substituted as bind_symbols
from satura.ir.types import TensorType, Type

Sizes = Mapping[str, int]
Search = Callable[[Graph, CostModel], Rewritten]

#: A template serves sizes within this factor of those that it was extracted for.
_REACH = 16
#: Some rules need numbers. Templates are used only if going without those costs no more than this.
_ACCEPTED_LOSS = 1.04


class Templates:
    def __init__(self, symbolic: Graph, cost_model: CostModel) -> None:
        """`symbolic` is the model with its dynamic dimensions open."""
        self._symbolic = symbolic
        self._cost_model = cost_model
        self._templates: list[tuple[Sizes, Rewritten]] = []
        self._is_usable = all(
            isinstance(x.type, TensorType) and not isinstance(x.op, ops.Onnx) and not bodies(x.op)
            for x in (*symbolic.inputs, *symbolic.nodes())
        )

    def rewrite(self, graph: Graph, search: Search) -> Rewritten:
        """The cheapest form of `graph`, which is the same model for fixed shapes."""
        sizes = self._sizes_in(graph) if self._is_usable else None
        if sizes is None:
            return search(graph, self._cost_model)
        template = next((x for made_for, x in self._templates if _is_near(sizes, made_for)), None)
        if template is None:
            exact = None if self._templates else search(graph, self._cost_model)
            template = self._make(sizes, search)
            if not template or (exact and _cost(template) > _ACCEPTED_LOSS * _cost(exact)):
                self._is_usable = False
                return exact or search(graph, self._cost_model)
            self._templates.append((sizes, template))
        instance = _instantiated(template.graph, sizes)
        if instance is None or _types(instance) != _types(graph):
            return search(graph, self._cost_model)
        return Rewritten(
            dataclasses.replace(template.extraction, graph=instance), template.statistics
        )

    def _make(self, sizes: Sizes, search: Search) -> Rewritten | None:
        try:
            return search(self._symbolic, _AtSizes(self._cost_model, sizes))
        except (UnsupportedError, InvalidIRError, ArithmeticError, ValueError):
            return None  # some form has no meaning at these sizes

    def _sizes_in(self, graph: Graph) -> Sizes | None:
        """None unless `graph` has the symbolic inputs, with one positive size for each symbol."""
        if [_label(x) for x in graph.inputs] != [_label(x) for x in self._symbolic.inputs]:
            return None
        sizes: dict[str, int] = {}
        for fixed, symbolic in zip(graph.inputs, self._symbolic.inputs):
            for extent, dim in zip(fixed.tensor.extents, symbolic.shape):
                atom = dims.sole_atom(dim)
                if isinstance(atom, dims.Symbol) and sizes.setdefault(atom.name, extent) != extent:
                    return None
        return sizes if sizes and all(sizes.values()) else None


@dataclass(frozen=True)
class _AtSizes:
    """Prices symbolic operators as they would be for `sizes`."""

    inner: CostModel
    sizes: Sizes

    def operator(self, op: Op, operands: tuple[Value, ...], result: Value) -> float:
        *fixed, fixed_result = (
            dataclasses.replace(x, type=_fixed(x.type, self.sizes)) for x in (*operands, result)
        )
        return self.inner.operator(bind_symbols(op, self.sizes), tuple(fixed), fixed_result)

    def constant(self, type: TensorType) -> float:
        return self.inner.constant(type)


def _instantiated(graph: Graph, sizes: Sizes) -> Graph | None:
    """None if a value is empty: the rules that choose kernels take a symbol not to be zero."""
    made: dict[Node, Node] = {}
    try:
        for node in postorder([*graph.inputs, *graph.outputs]):
            if isinstance(node.op, ops.Input):
                made[node] = ops.Input(node.op.label, _fixed(node.type, sizes))()
            elif node.is_constant:
                made[node] = node
            else:
                made[node] = bind_symbols(node.op, sizes)(*(made[x] for x in node.inputs))
            if min(made[node].tensor.extents, default=1) <= 0:
                return None
    except (InvalidIRError, ArithmeticError, ValueError):
        return None
    inputs, outputs = (tuple(made[x] for x in nodes) for nodes in (graph.inputs, graph.outputs))
    origins = {made[node]: names for node, names in graph.origins.items() if node in made}
    return Graph(inputs, outputs, graph.output_names, {}, origins)


def _fixed(type: Type, sizes: Sizes) -> Type:
    assert isinstance(type, TensorType)
    return type.with_shape(tuple(dims.substitute(dim, sizes) for dim in type.shape))


def _is_near(sizes: Sizes, others: Sizes) -> bool:
    return all(max(n, others[name]) <= _REACH * min(n, others[name]) for name, n in sizes.items())


def _cost(rewritten: Rewritten) -> float:
    return rewritten.extraction.cost


def _label(node: Node) -> str | None:
    return node.op.label if isinstance(node.op, ops.Input) else None


def _types(graph: Graph) -> list[Type]:
    return [x.type for x in (*graph.inputs, *graph.outputs)]
