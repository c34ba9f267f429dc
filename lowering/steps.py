"""Turns a graph into kernel calls, branches and loops over slots."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial

from satura.ir import dims, ops
from satura.ir.calls import Fault
from satura.ir.conditions import Condition, Relation
from satura.ir.graph import Graph, Node, postorder
from satura.ir.loops.program import Define, Place, Require, Step
from satura.ir.sizes import all_conditions, mentioned
from satura.ir.types import TupleType
from satura.lowering import control
from satura.lowering.concurrency import side_by_side
from satura.lowering.ordering import order
from satura.lowering.phases import Phases
from satura.lowering.regions import kernel_regions
from satura.lowering.sequencer import Sequencer


def graph_steps(
    sequencer: Sequencer, graph: Graph, inputs: Sequence[Place], outputs: Sequence[Place | None]
) -> tuple[list[Step], list[Place]]:
    """Steps that leave the graph's outputs in places which no input overlaps, and those places.

    They are `outputs`, and a new slot for each that is None.
    """
    scope = _Scope(sequencer, graph, dict(zip(graph.inputs, inputs)))
    places = scope.compute(outputs)
    return side_by_side(scope.phases.steps(), sequencer.cost.target), places


class _Scope:
    """One graph's values and where they are."""

    def __init__(self, sequencer: Sequencer, graph: Graph, places: dict[Node, Place]) -> None:
        self._sequencer, self._graph, self._places = sequencer, graph, places
        self._regions = kernel_regions(graph)
        self._definers = {name: x for x in graph.sizes for name in x.op.defines(x.type)}
        self._needs: dict[Node, list[Node]] = {}
        self.phases = Phases(sequencer, graph.defined)

    def compute(self, outputs: Sequence[Place | None]) -> list[Place]:
        graph, stored = self._graph, [_stored(x) for x in self._graph.outputs]
        roots = [*graph.sizes, *stored]
        postorder(roots, self._discover)
        #: For each value that is computed right where an output goes, that output's position.
        direct: dict[Node, int] = {}
        for position, (node, place) in enumerate(zip(stored, outputs)):
            if node not in self._places and node not in direct and not node.is_constant:
                if place and self._can_be_at_any_place(node):
                    self._places[node] = place
                if node in self._places or not place:
                    direct[node] = position
        for node in order(roots, self._needs, self._bytes):
            self.phases.add(self._steps(node))
            self.phases.defined(node.op.defines(node.type) & graph.defined)
        places = []
        for position, (output, node, place) in enumerate(zip(graph.outputs, stored, outputs)):
            self.phases.admit(output.tensor, graph.origins.get(output, ()))
            if direct.get(node) == position:
                places.append(self._place(node))
            else:
                places.append(place or self.phases.slot(output.tensor))
                last = node.inputs[0] if isinstance(node.op, ops.Store) else node
                origins = graph.origins.get(output) or graph.origins.get(last, ())
                source = self._place(node)
                self.phases.add(self._sequencer.copy(node.tensor, source, places[-1], origins))
        self.phases.require(all_conditions(graph))
        return places

    def _can_be_at_any_place(self, node: Node) -> bool:
        """A result whose shape its branch or loop decides has an arena to itself."""
        return not isinstance(node.op, ops.Result) or not control.is_open(node)

    def _discover(self, node: Node) -> list[Node]:
        region = self._regions.get(node)
        operands = () if node.is_constant else region.operands if region else node.inputs
        symbols = frozenset().union(
            *map(mentioned, (*operands, *(region.members if region else [node])))
        )
        definers = (self._definers[name] for name in sorted(symbols) if name in self._definers)
        self._needs[node] = list(dict.fromkeys([*definers, *map(_stored, operands)]))
        return self._needs[node]

    def _bytes(self, node: Node) -> int:
        typical = self._sequencer.cost.estimates[0]
        return typical.type(node.tensor).bytes if node in self._regions else 0

    def _place(self, node: Node) -> Place:
        node = _stored(node)
        if node.is_constant:
            return self._sequencer.weight(node)
        if node not in self._places:
            self._places[node] = self.phases.slot(node.tensor, self._graph.origins.get(node, ()))
        return self._places[node]

    def _steps(self, node: Node) -> list[Step]:
        names = self._graph.origins
        if region := self._regions.get(node):
            origins = region.origins(self._graph)
            for x in (*region.operands, *region.members):
                self.phases.admit(x.tensor, origins)
            operands = list(map(self._place, region.operands))
            room = partial(self.phases.slot, origins=origins)
            return self._sequencer.run(region, operands, self._place(node), room, origins, node)
        if isinstance(node.op, ops.Size):
            size = dims.symbol(node.op.label)
            valid = Condition(
                0, Relation.AT_MOST, size, "a size that the inputs' values decide is negative"
            )
            checked = Require(valid, Fault.WRONG_SHAPE, names.get(node.inputs[0], ()))
            return [Define(node.op.label, self._place(node.inputs[0])), checked]
        if not isinstance(node.op, ops.If | ops.Loop):
            return []
        assert isinstance(node.type, TupleType)
        results = [ops.Result(i)(node) for i in range(len(node.type.items))]
        for result in filter(control.is_open, results):
            self._places[result] = self._sequencer.slot(result.tensor, self._sequencer.arena())
        operands, written = (list(map(self._place, nodes)) for nodes in (node.inputs, results))
        origins = names.get(node, ())
        flow = control.Control(self._sequencer, graph_steps, node, operands, written, origins)
        return flow.steps()


def _stored(node: Node) -> Node:
    """The value whose memory `node` is: a Reshape outside a kernel moves nothing."""
    while isinstance(node.op, ops.Reshape):
        node = node.inputs[0]
    return node
