"""Turns a graph into kernel calls, branches and loops over slots."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from satura.ir import ops
from satura.ir.dtypes import DType
from satura.ir.graph import Graph, Node, postorder
from satura.ir.loops.program import Branch, Call, Place, Repeat, Space, Step, Work
from satura.ir.target import Target
from satura.ir.types import TensorType, TupleType
from satura.lowering.branches import side_by_side
from satura.lowering.cost import NativeCost
from satura.lowering.dispatch import build_kernel, build_row_store
from satura.lowering.ordering import order
from satura.lowering.regions import Region, copy_of, kernel_regions

_COUNT = TensorType(DType.I64, ())
_FLAG = TensorType(DType.BOOL, ())


@dataclass
class Sequencer:
    target: Target
    #: For a kernel's name, which of its best schedules to use instead of the first.
    choices: Mapping[str, int]
    weights: dict[Node, Place] = field(default_factory=dict)
    slot_bytes: dict[Place, int] = field(default_factory=dict)

    def graph(self, graph: Graph, inputs: Sequence[Place], outputs: Sequence[Place]) -> list[Step]:
        """Steps that leave the graph's outputs in `outputs`, which no input overlaps."""
        scope = _Scope(self, graph, dict(zip(graph.inputs, inputs)))
        return side_by_side(scope.compute(outputs), self.target)

    def slot(self, type: TensorType) -> Place:
        """Room for a value in the arena."""
        place = Place(Space.SLOT, len(self.slot_bytes))
        self.slot_bytes[place] = type.bytes
        return place

    def weight(self, node: Node) -> Place:
        return self.weights.setdefault(node, Place(Space.WEIGHT, len(self.weights)))

    def run(
        self,
        region: Region,
        operands: Sequence[Place],
        out: Place,
        origins: tuple[str, ...] = (),
        value: Node | None = None,
    ) -> list[Step]:
        if not region.body.tensor.size:
            return []
        built = build_kernel(region.body, region.parameters, self.target)
        if choice := min(self.choices.get(built.kernel.name, 0), built.schedules - 1):
            built = build_kernel(region.body, region.parameters, self.target, choice)
        temporaries = (self.slot(type) for type in built.temporaries)
        return [
            Call(
                built.kernel,
                (*operands, out, *temporaries),
                origins,
                NativeCost(self.target).work(region),
                value,
            )
        ]

    def copy(self, like: Node, source: Place, destination: Place) -> list[Step]:
        return self.run(copy_of(like), [source], destination)

    def branch(self, op: ops.If, operands: list[Place], results: list[Place]) -> list[Step]:
        then, otherwise = (
            self.graph(body, operands[1:], results) for body in (op.then, op.otherwise)
        )
        return [Branch(operands[0], tuple(then), tuple(otherwise))]

    def loop(self, op: ops.Loop, operands: list[Place], results: list[Place]) -> list[Step]:
        limit, flag, *values = operands
        state, stacks = results[: op.carried], results[op.carried :]
        carried = op.body.inputs[1 : 1 + op.carried]
        iteration, going, following = self.slot(_COUNT), self.slot(_FLAG), self.slot(_COUNT)
        produced = [self.slot(x.tensor) for x in op.body.outputs]
        counter = ops.Input("x iteration", _COUNT)()

        before = self.graph(_single(ops.constant(0, DType.I64)), [], [iteration])
        before += self.graph(_loop_test(), [iteration, limit, flag], [going])
        for node, initial, slot in zip(carried, values, state):
            before += self.copy(node, initial, slot)

        body = self.graph(op.body, [iteration, *state, *values[op.carried :]], produced)
        for node, value, slot in zip(carried, produced[1:], state):
            body += self.copy(node, value, slot)
        for node, value, stack in zip(
            op.body.outputs[1 + op.carried :], produced[1 + op.carried :], stacks
        ):
            if op.capacity and node.tensor.size:
                built = build_row_store(copy_of(node).body, counter, op.capacity, self.target)
                body.append(Call(built.kernel, (value, iteration, stack), (), Work()))
        increment = ops.Binary(ops.BinaryFn.ADD)(counter, ops.constant(1, DType.I64))
        body += self.graph(_single(increment, counter), [iteration], [following])
        body += self.copy(counter, following, iteration)
        body += self.graph(_loop_test(), [iteration, limit, produced[0]], [going])
        return [*before, Repeat(going, tuple(body))]


class _Scope:
    """One graph's values and where they are."""

    def __init__(self, sequencer: Sequencer, graph: Graph, slots: dict[Node, Place]) -> None:
        self._sequencer, self._graph, self._slots = sequencer, graph, slots
        self._regions = kernel_regions(graph)
        self._needs: dict[Node, list[Node]] = {}

    def compute(self, outputs: Sequence[Place]) -> list[Step]:
        stored = [_stored(x) for x in self._graph.outputs]
        postorder(stored, self._discover)
        copies = []
        for node, slot in zip(stored, outputs):
            if node in self._slots or node.is_constant:
                copies.append((node, slot))
            else:
                self._slots[node] = slot
        steps: list[Step] = []
        for node in order(stored, self._needs, self._bytes):
            steps += self._steps(node)
        for node, slot in copies:
            steps += self._sequencer.copy(node, self._slot(node), slot)
        return steps

    def _discover(self, node: Node) -> list[Node]:
        operands = self._regions[node].operands if node in self._regions else node.inputs
        self._needs[node] = [] if node.is_constant else list(dict.fromkeys(map(_stored, operands)))
        return self._needs[node]

    def _bytes(self, node: Node) -> int:
        return node.tensor.bytes if node in self._regions else 0

    def _slot(self, node: Node) -> Place:
        node = _stored(node)
        if node.is_constant:
            return self._sequencer.weight(node)
        if node not in self._slots:
            self._slots[node] = self._sequencer.slot(node.tensor)
        return self._slots[node]

    def _steps(self, node: Node) -> list[Step]:
        if region := self._regions.get(node):
            names = (name for x in region.members for name in self._graph.origins.get(x, ()))
            operands = list(map(self._slot, region.operands))
            return self._sequencer.run(
                region, operands, self._slot(node), tuple(dict.fromkeys(names)), node
            )
        if not isinstance(node.op, ops.If | ops.Loop):
            return []
        assert isinstance(node.type, TupleType)
        operands = list(map(self._slot, node.inputs))
        results = [self._slot(ops.Result(i)(node)) for i in range(len(node.type.items))]
        if isinstance(node.op, ops.If):
            return self._sequencer.branch(node.op, operands, results)
        return self._sequencer.loop(node.op, operands, results)


def _stored(node: Node) -> Node:
    """The value whose memory `node` is: a Reshape outside a kernel moves nothing."""
    while isinstance(node.op, ops.Reshape):
        node = node.inputs[0]
    return node


def _single(output: Node, *inputs: Node) -> Graph:
    return Graph(inputs, (output,), ("result",))


def _loop_test() -> Graph:
    inputs = [
        ops.Input(*pair)() for pair in (("iteration", _COUNT), ("limit", _COUNT), ("flag", _FLAG))
    ]
    iteration, limit, flag = map(ops.Load(), inputs)
    test = ops.Binary(ops.BinaryFn.AND)(ops.Binary(ops.BinaryFn.LESS)(iteration, limit), flag)
    return _single(ops.Store()(test), *inputs)
