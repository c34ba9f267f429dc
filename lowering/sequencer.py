"""What the steps of one program share: its weights, its slots, and the calls of its kernels."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field

from satura.ir import ops
from satura.ir.graph import Node
from satura.ir.loops.program import Call, Place, Space, Step
from satura.ir.ops.control import COUNT
from satura.ir.sizes import substituted
from satura.ir.types import TensorType
from satura.lowering.cost import NativeCost
from satura.lowering.dispatch import Sizes, build_kernel, build_row_store
from satura.lowering.regions import Region, copy_of
from satura.lowering.renaming import Renamed, renamed


@dataclass
class Sequencer:
    cost: NativeCost
    #: For a kernel's name, which of its best schedules to use instead of the first.
    choices: Mapping[str, int]
    weights: dict[Node, Place] = field(default_factory=dict)
    slots: dict[Place, TensorType] = field(default_factory=dict)
    _arenas: int = 0

    def arena(self) -> int:
        """The number of a new one."""
        self._arenas += 1
        return self._arenas

    def slot(self, type: TensorType, arena: int = 0) -> Place:
        """Room for a value. One of constant size goes in arena 0, whichever is asked for."""
        place = Place(Space.SLOT, len(self.slots), 0 if type.is_static else arena)
        self.slots[place] = type
        return place

    def weight(self, node: Node) -> Place:
        return self.weights.setdefault(node, Place(Space.WEIGHT, len(self.weights)))

    def run(
        self,
        region: Region,
        operands: Sequence[Place],
        out: Place,
        room: Callable[[TensorType], Place],
        origins: tuple[str, ...] = (),
        value: Node | None = None,
    ) -> list[Step]:
        """`room` gives a slot for each of the kernel's temporaries."""
        if region.body.tensor.is_empty:
            return []
        own = renamed([region.body, *region.parameters])
        arguments = own.nodes[0], own.nodes[1:], self.cost.target, self._typical(own)
        built = build_kernel(*arguments)
        if choice := min(self.choices.get(built.kernel.name, 0), built.schedules - 1):
            built = build_kernel(*arguments, choice)
        temporaries = (room(substituted(type, own.sizes)) for type in built.temporaries)
        places, sizes = (*operands, out, *temporaries), tuple(own.sizes.values())
        return [Call(built.kernel, places, origins, self.cost.work(region), value, sizes)]

    def copy(
        self, type: TensorType, source: Place, destination: Place, origins: tuple[str, ...] = ()
    ) -> list[Step]:
        return self.run(copy_of(type), [source], destination, self.slot, origins)

    def store_row(self, stack: TensorType, value: Place, row: Place, out: Place) -> list[Step]:
        """out[row] = value, where `row` holds an int64."""
        if stack.is_empty:
            return []
        own = renamed([ops.Input("out", stack)()])
        whole = own.nodes[0].tensor
        operands = ops.Input("x 0", whole.with_shape(whole.shape[1:]))(), ops.Input("row", COUNT)()
        built = build_row_store(*operands, whole, self.cost.target, self._typical(own))
        return [Call(built.kernel, (value, row, out), sizes=tuple(own.sizes.values()))]

    def _typical(self, own: Renamed) -> Sizes:
        return tuple((name, self.cost.estimates[0](dim)) for name, dim in own.sizes.items())
