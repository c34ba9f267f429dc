"""Lowers a static graph to a program."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from satura.ir import ops
from satura.ir.graph import Graph, Node
from satura.ir.loops.program import Place, Program, Space
from satura.ir.target import Target
from satura.lowering.arena import plan_arena
from satura.lowering.steps import Sequencer


def lower(graph: Graph, target: Target, choices: Mapping[str, int] | None = None) -> Program:
    """`choices` maps a kernel's name to the rank of the schedule to use instead of the first."""
    sequencer = Sequencer(target, choices or {})
    steps = sequencer.graph(
        graph, _places(Space.INPUT, graph.inputs), _places(Space.OUTPUT, graph.outputs)
    )
    plan = plan_arena(steps, sequencer.slot_bytes)
    return Program(
        inputs=tuple((x.op.label, x.tensor) for x in graph.inputs if isinstance(x.op, ops.Input)),
        outputs=tuple((name, x.tensor) for name, x in zip(graph.output_names, graph.outputs)),
        weights=tuple(sequencer.weights),
        steps=plan.steps,
        arena_bytes=plan.bytes,
        allocations=plan.allocations,
    )


def _places(space: Space, nodes: Sequence[Node]) -> list[Place]:
    return [Place(space, number) for number in range(len(nodes))]
