"""Turns a graph into kernel calls, branches and loops over slots."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from satura.ir import ops
from satura.ir.dtypes import DType
from satura.ir.errors import UnsupportedError
from satura.ir.graph import Graph, Node, postorder
from satura.ir.loops.program import Place, Space, Work
from satura.ir.target import Target
from satura.ir.types import TensorType, TupleType
from satura.lowering.branches import side_by_side
from satura.lowering.cost import NativeCost
from satura.lowering.kernels.dispatch import build_kernel, build_row_store
from satura.lowering.ordering import order
from satura.lowering.regions import Region, copy_of, region_of
from satura.lowering.slots import Action, Either, Run, Slot, While

_COUNT = TensorType(DType.I64, ())
_FLAG = TensorType(DType.BOOL, ())


@dataclass
class Sequencer:
    target: Target
    #: For a kernel's name, which of its best schedules to use instead of the first.
    choices: Mapping[str, int]
    weights: dict[Node, Slot] = field(default_factory=dict)

    def graph(self, graph: Graph, inputs: Sequence[Slot], outputs: Sequence[Slot]) -> list[Action]:
        """Actions that leave the graph's outputs in `outputs`, which no input overlaps."""
        scope = _Scope(self, graph, dict(zip(graph.inputs, inputs)))
        return side_by_side(scope.compute(outputs), self.target)

    def weight(self, node: Node) -> Slot:
        return self.weights.setdefault(
            node, Slot(node.tensor.bytes, Place(Space.WEIGHT, len(self.weights)))
        )

    def run(
        self,
        region: Region,
        operands: Sequence[Slot],
        out: Slot,
        origins: tuple[str, ...] = (),
        value: Node | None = None,
    ) -> list[Action]:
        if not region.body.tensor.size:
            return []
        built = build_kernel(region.body, region.parameters, self.target)
        if choice := min(self.choices.get(built.kernel.name, 0), built.schedules - 1):
            built = build_kernel(region.body, region.parameters, self.target, choice)
        temporaries = (Slot(type.bytes) for type in built.temporaries)
        return [
            Run(
                built.kernel,
                (*operands, out, *temporaries),
                origins,
                NativeCost(self.target).work(region),
                value,
            )
        ]

    def copy(self, like: Node, source: Slot, destination: Slot) -> list[Action]:
        return self.run(copy_of(like), [source], destination)

    def branch(self, op: ops.If, operands: list[Slot], results: list[Slot]) -> list[Action]:
        then, otherwise = (
            self.graph(body, operands[1:], results) for body in (op.then, op.otherwise)
        )
        return [Either(operands[0], then, otherwise)]

    def loop(self, op: ops.Loop, operands: list[Slot], results: list[Slot]) -> list[Action]:
        limit, flag, *values = operands
        state, stacks = results[: op.carried], results[op.carried :]
        carried = op.body.inputs[1 : 1 + op.carried]
        iteration, going, following = Slot(_COUNT.bytes), Slot(_FLAG.bytes), Slot(_COUNT.bytes)
        produced = [Slot(x.tensor.bytes) for x in op.body.outputs]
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
            if stack.bytes:
                built = build_row_store(copy_of(node).body, counter, op.capacity, self.target)
                body.append(Run(built.kernel, (value, iteration, stack), (), Work()))
        increment = ops.Binary(ops.BinaryFn.ADD)(counter, ops.constant(1, DType.I64))
        body += self.graph(_single(increment, counter), [iteration], [following])
        body += self.copy(counter, following, iteration)
        body += self.graph(_loop_test(), [iteration, limit, produced[0]], [going])
        return [*before, While(going, body, kept=tuple(stacks))]


class _Scope:
    """One graph's values and where they are."""

    def __init__(self, sequencer: Sequencer, graph: Graph, slots: dict[Node, Slot]) -> None:
        self._sequencer, self._graph, self._slots = sequencer, graph, slots
        self._regions: dict[Node, Region] = {}
        self._needs: dict[Node, list[Node]] = {}

    def compute(self, outputs: Sequence[Slot]) -> list[Action]:
        stored = [_stored(x) for x in self._graph.outputs]
        postorder(stored, self._discover)
        copies = []
        for node, slot in zip(stored, outputs):
            if node in self._slots or node.is_constant:
                copies.append((node, slot))
            else:
                self._slots[node] = slot
        actions: list[Action] = []
        for node in order(stored, self._needs, self._bytes):
            actions += self._actions(node)
        for node, slot in copies:
            actions += self._sequencer.copy(node, self._slot(node), slot)
        return actions

    def _discover(self, node: Node) -> list[Node]:
        operands = node.inputs
        if isinstance(node.op, ops.Onnx):
            raise UnsupportedError(f"{node.op.op_type} has no native code")
        if node.is_constant:
            operands = ()
        elif not isinstance(node.op, ops.Input | ops.Result | ops.If | ops.Loop):
            self._regions[node] = region_of(node)
            operands = self._regions[node].operands
        self._needs[node] = list(dict.fromkeys(map(_stored, operands)))
        return self._needs[node]

    def _bytes(self, node: Node) -> int:
        return node.tensor.bytes if node in self._regions else 0

    def _slot(self, node: Node) -> Slot:
        node = _stored(node)
        if node.is_constant:
            return self._sequencer.weight(node)
        return self._slots.setdefault(node, Slot(node.tensor.bytes))

    def _actions(self, node: Node) -> list[Action]:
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
