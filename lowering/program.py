"""Lowers a graph to a program."""

from __future__ import annotations

from collections.abc import Mapping

from satura.ir import dims, ops
from satura.ir.calls import Fault
from satura.ir.conditions import Condition, Relation
from satura.ir.estimates import NO_ESTIMATE, Estimate
from satura.ir.graph import Graph
from satura.ir.loops.program import Define, Lend, Place, Program, Require, Space, Step
from satura.ir.target import Target
from satura.ir.types import TensorType, symbols_of
from satura.lowering.arena import plan_arenas
from satura.lowering.cost import NativeCost
from satura.lowering.phases import size_checks
from satura.lowering.sequencer import Sequencer
from satura.lowering.steps import graph_steps


def lower(
    graph: Graph,
    target: Target,
    typical: Estimate = NO_ESTIMATE,
    choices: Mapping[str, int] | None = None,
) -> Program:
    """`choices` maps a kernel's name to the rank of the schedule to use instead of the first."""
    sequencer = Sequencer(NativeCost(target, (typical,)), choices or {})
    inputs = tuple((x.op.label, x.tensor) for x in graph.inputs if isinstance(x.op, ops.Input))
    reading = _read_shapes(inputs)
    wanted = [
        Place(Space.OUTPUT, number) if graph.defined.isdisjoint(symbols_of(x.type)) else None
        for number, x in enumerate(graph.outputs)
    ]
    steps, places = graph_steps(
        sequencer, graph, [Place(Space.INPUT, n) for n in range(len(inputs))], wanted
    )
    steps += [Lend(number, x) for number, x in enumerate(places) if wanted[number] is None]
    plan = plan_arenas([*reading, *steps], sequencer.slots, typical)
    return Program(
        inputs=inputs,
        outputs=tuple((name, x.tensor) for name, x in zip(graph.output_names, graph.outputs)),
        weights=tuple(sequencer.weights),
        steps=plan.steps,
        arena_bytes=plan.bytes,
        allocations=plan.allocations,
    )


def _read_shapes(inputs: tuple[tuple[str, TensorType], ...]) -> list[Step]:
    """Defines the inputs' symbols, and checks each extent that repeats or follows from them."""
    axes = [(name, axis, dim) for name, type in inputs for axis, dim in enumerate(type.shape)]
    defines: dict[str, Define] = {}
    checks: list[Step] = []
    for word, (name, axis, dim) in enumerate(axes):
        if isinstance(dim, int):
            continue
        label, subject = dims.symbol_name(dim), f"dimension {axis} of input {name!r}"
        if label is None or label in defines:
            given = dims.symbol(label := f"?given.{word}")
            condition = Condition(given, Relation.EQUAL, dim, f"{subject} must equal {dim}")
        else:
            condition = Condition(0, Relation.AT_MOST, dim, f"{subject} is negative")
        defines[label] = Define(label, Place(Space.SHAPE, word))
        checks.append(Require(condition, Fault.WRONG_SHAPE))
    sizes = {
        x.condition: x for name, type in inputs for x in size_checks(type, (), f"input {name!r}")
    }
    return [*defines.values(), *checks, *sizes.values()]
