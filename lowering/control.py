"""The steps of an If or a Loop, whose results may have shapes that only running them tells."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

from satura.ir import dims, folding, ops
from satura.ir.calls import Fault
from satura.ir.conditions import Condition, Relation
from satura.ir.dims import Dim
from satura.ir.dtypes import DType
from satura.ir.estimates import DEFAULT_SIZE
from satura.ir.graph import Graph, Node
from satura.ir.interpreter import evaluate
from satura.ir.loops.program import (
    Branch,
    Call,
    Concurrent,
    Define,
    Place,
    Repeat,
    Require,
    Reserve,
    Step,
    all_steps,
    rewritten,
)
from satura.ir.ops.control import COUNT, FLAG
from satura.ir.types import TensorType, symbols_of
from satura.lowering.phases import size_checks
from satura.lowering.sequencer import Sequencer

#: `steps.graph_steps`, which calls this module in turn.
GraphSteps = Callable[
    [Sequencer, Graph, Sequence[Place], Sequence[Place | None]], tuple[list[Step], list[Place]]
]


def is_open(result: Node) -> bool:
    """Whether a `Result` has an extent that its branch or loop defines."""
    (source,) = result.inputs
    return not symbols_of(result.type).isdisjoint(source.op.defines(source.type))


@dataclass(frozen=True)
class Control:
    sequencer: Sequencer
    graph_steps: GraphSteps
    node: Node
    operands: list[Place]
    #: Each one that `is_open` has an arena of its own.
    results: list[Place]
    #: The ONNX nodes that it came from. They name the calls that compute no node of a body.
    origins: tuple[str, ...]

    def steps(self) -> list[Step]:
        op = self.node.op
        assert isinstance(op, ops.If | ops.Loop)
        steps = [self._branch(op)] if isinstance(op, ops.If) else self._loop(op)
        return list(_with_calls(steps, lambda x: replace(x, origins=x.origins or self.origins)))

    def _branch(self, op: ops.If) -> Branch:
        """A run takes one arm, and predictions are for the dearer one."""
        then, otherwise = self._arm(op.then), self._arm(op.otherwise)
        is_first = _microseconds(then) >= _microseconds(otherwise)
        arms = _repeated(then, int(is_first), True), _repeated(otherwise, int(not is_first), True)
        return Branch(self.operands[0], *arms)

    def _trips(self, op: ops.Loop) -> tuple[int, bool]:
        """How often the loop runs at typical sizes, and whether that is only a guess."""
        typical = self.sequencer.cost.estimates[0]
        limit, *flags = map(_known, (*self.node.inputs[:2], op.body.outputs[0]))
        most = DEFAULT_SIZE if limit is None else max(0, typical(limit))
        if limit is not None and flags == [True, True]:
            return most, False
        return min(most, DEFAULT_SIZE), True

    def _arm(self, body: Graph) -> tuple[Step, ...]:
        opened = [i for i in range(len(self.results)) if is_open(self._result(i))]
        wanted = [None if i in opened else place for i, place in enumerate(self.results)]
        steps, places = self.graph_steps(self.sequencer, body, self.operands[1:], wanted)
        return (*steps, *self._assign({i: (body.outputs[i].tensor, places[i]) for i in opened}))

    def _loop(self, op: ops.Loop) -> list[Step]:
        limit, flag, *values = self.operands
        end, slot = 1 + op.carried, self.sequencer.slot
        iteration, going, following = slot(COUNT), slot(FLAG), slot(COUNT)
        stacks = range(op.carried, len(self.results))

        before = self._compute(_single(ops.constant(0, DType.I64)), [], iteration)
        before += self._compute(_loop_test(), [iteration, limit, flag], going)
        before += self._assign(
            dict(enumerate(zip((x.tensor for x in self.node.inputs[2:]), values[: op.carried])))
        )
        for i in stacks:
            before += self._resize(i, [0] * self._result(i).rank)

        inputs = [iteration, *self.results[: op.carried], *values[op.carried :]]
        body, places = self.graph_steps(
            self.sequencer, op.body, inputs, [None] * len(op.body.outputs)
        )
        produced = list(zip((x.tensor for x in op.body.outputs), places))
        for i in stacks:  # first, since their shapes may be in terms of the old carried ones
            body += self._push(op, i, *produced[1 + i], iteration)
        body += self._assign(dict(enumerate(produced[1:end])))
        counter = ops.Input("x iteration", COUNT)()
        increment = ops.Binary(ops.BinaryFn.ADD)(counter, ops.constant(1, DType.I64))
        body += self._compute(_single(increment, counter), [iteration], following)
        body += self.sequencer.copy(COUNT, following, iteration)
        body += self._compute(_loop_test(), [iteration, limit, places[0]], going)
        return [*before, Repeat(going, _repeated(body, *self._trips(op)))]

    def _assign(self, values: dict[int, tuple[TensorType, Place]]) -> list[Step]:
        """Copies each value to the result of its number. All shapes change at once."""
        steps: list[Step] = []
        shapes: dict[int, list[Dim]] = {}
        for i, (type, _) in values.items():
            owned = self._owned(i)
            steps += [Define(f"{name}'", type.shape[axis]) for axis, name in owned.items()]
            shapes[i] = [dims.symbol(f"{owned[x]}'") if x in owned else 0 for x in range(type.rank)]
        for i, (_, place) in values.items():
            steps += self._resize(i, shapes[i])
            steps += self.sequencer.copy(self._result(i).tensor, place, self.results[i])
        return steps

    def _push(
        self, op: ops.Loop, i: int, row: TensorType, place: Place, iteration: Place
    ) -> list[Step]:
        """Writes this iteration's row of a stack."""
        stack, steps = self._result(i).tensor, list[Step]()
        if owned := self._owned(i):
            number = dims.symbol(name := f"{op.label}/iteration")
            steps.append(Define(name, iteration))
            is_later = dims.minimum(number, 1)
            reason = "an output of a Loop changes its shape between iterations"
            for axis in sorted(owned.keys() - {0}):
                old, new = stack.shape[axis] * is_later, row.shape[axis - 1] * is_later
                same = Condition(old, Relation.EQUAL, new, reason)
                steps.append(Require(same, Fault.WRONG_SHAPE))
            steps += self._resize(i, [number + 1, *row.shape])
        return steps + self.sequencer.store_row(stack, place, iteration, self.results[i])

    def _resize(self, i: int, shape: Sequence[Dim]) -> list[Step]:
        """Gives a result's own symbols their values from `shape`, and makes room for it."""
        defines = [Define(name, shape[axis]) for axis, name in self._owned(i).items()]
        if not defines:
            return []
        return [
            *defines,
            *size_checks(self._result(i).tensor, ()),
            Reserve(self.results[i].arena, 0),
        ]

    def _owned(self, i: int) -> dict[int, str]:
        """By axis, the symbols of a result that the node defines."""
        defined = self.node.op.defines(self.node.type)
        names = enumerate(map(dims.symbol_name, self._result(i).shape))
        return {axis: name for axis, name in names if name is not None and name in defined}

    def _result(self, i: int) -> Node:
        return ops.Result(i)(self.node)

    def _compute(self, graph: Graph, inputs: list[Place], output: Place) -> list[Step]:
        return self.graph_steps(self.sequencer, graph, inputs, [output])[0]


def _known(scalar: Node) -> Dim | None:
    if scalar.is_constant:
        return int(evaluate(scalar))
    values = folding.known_dims(scalar)
    return None if values is None else values.item()


def _microseconds(steps: Sequence[Step]) -> float:
    return sum(x.microseconds for x in all_steps(steps) if isinstance(x, Call))


def _repeated(steps: Sequence[Step], times: int, varies: bool) -> tuple[Step, ...]:
    return _with_calls(
        steps, lambda x: replace(x, runs=x.runs * times, runs_vary=x.runs_vary or varies)
    )


def _with_calls(steps: Sequence[Step], new: Callable[[Call], Call]) -> tuple[Step, ...]:
    def changed(step: Step) -> list[Step]:
        if isinstance(step, Concurrent):
            return [Concurrent(tuple(map(new, step.calls)))]
        return [new(step) if isinstance(step, Call) else step]

    return rewritten(steps, changed)


def _single(output: Node, *inputs: Node) -> Graph:
    return Graph(inputs, (output,), ("result",))


def _loop_test() -> Graph:
    inputs = [
        ops.Input(*pair)() for pair in (("iteration", COUNT), ("limit", COUNT), ("flag", FLAG))
    ]
    iteration, limit, flag = map(ops.Load(), inputs)
    test = ops.Binary(ops.BinaryFn.AND)(ops.Binary(ops.BinaryFn.LESS)(iteration, limit), flag)
    return _single(ops.Store()(test), *inputs)
