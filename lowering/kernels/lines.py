"""A chain of window operators as one kernel, which works down an image line by line.

Each operator leaves its lines in a ring that is as tall as the window of the next. A task owns
consecutive lines of the result. A thread that starts elsewhere than it stopped repeats a few.
"""

from __future__ import annotations

import math

from satura.ir import dims, ops
from satura.ir.dims import ceil_div
from satura.ir.dtypes import DType
from satura.ir.graph import Node
from satura.ir.loops import expressions as ex
from satura.ir.loops.index import Index, maximum, minimum, unflatten
from satura.ir.types import TensorType
from satura.lowering.kernels.convolution import Direct, convolve_line
from satura.lowering.kernels.sliding import Sliding, slide_line
from satura.lowering.scheduling.context import KernelBuilder
from satura.lowering.scheduling.epilogue import Dense, Epilogue, main_path
from satura.lowering.scheduling.tasks import previous_task
from satura.lowering.scheduling.vectors import below, literal, share

#: Spare tasks even out the threads, but each may repeat lines, so it needs enough of its own.
_PARTS_PER_CORE = 4
_LEAST_LINES = 7


def build_by_lines(b: KernelBuilder, epilogue: Epilogue) -> None:
    images, height, *_ = epilogue.path[0].shape
    cores = b.target.cores
    per_core = dims.minimum(images * height // (cores * _LEAST_LINES), _PARTS_PER_CORE)
    wanted = dims.maximum(per_core, 1) * cores
    if isinstance(images, int) and isinstance(wanted, int):
        wanted //= math.gcd(images, wanted)
    parts = b.derive("parts", dims.minimum(height, wanted))
    with b.parallel("task", images * parts) as task:
        image, part = unflatten(task, (images, parts))
        last = _Stage(b, epilogue)
        first, previous = share(part, parts, height), previous_task(b, images * parts)
        with b.when(ex.equal(ex.position(previous + 1 - task), 0)), b.when(below(0, part)):
            last.resume(first - 1)
        with b.loop("line", share(part + 1, parts, height), first) as line:
            last.compute(image, line)


class _Stage:
    def __init__(self, b: KernelBuilder, epilogue: Epilogue) -> None:
        self._b, self._epilogue = b, epilogue
        node = epilogue.path[0]
        assert isinstance(node.op, Direct | Sliding)
        self._node, self._op, x = node, node.op, node.inputs[0]
        self._producer = None
        if isinstance(x.op, ops.Buffered):
            extents = (1, node.op.window.spans[0], *x.shape[2:])
            buffer = b.scratch("ring", x.dtype, extents)
            ring = ops.Input(buffer.name, TensorType(x.dtype, extents))()
            b.buffers[ring] = buffer
            self._node = node.op(_repeated(ring, x.tensor), *node.inputs[1:])
            self._producer = _Stage(
                b, Epilogue(b, main_path(x), Dense(buffer, extents, is_ring=True))
            )
            self._produced = b.local("produced", literal(0, DType.I64))[0]

    def resume(self, line: Index) -> None:
        """Takes up the rings as this thread left them, after it had computed `line`."""
        if self._producer:
            stop = self._needs(line)[1]
            self._b.assign(self._produced, ex.position(stop))
            with self._b.when(below(0, stop)):
                self._producer.resume(stop - 1)

    def _needs(self, line: Index) -> tuple[Index, Index]:
        """The range of the operand's lines under the window, whose start may be in the padding."""
        window, height = self._op.window, self._node.inputs[0].shape[1]
        top = line * window.strides[0] - window.before[0]
        return top, minimum(maximum(top + window.spans[0], 0), height)

    def compute(self, image: Index, line: Index) -> None:
        b, x = self._b, self._node.inputs[0]
        if self._producer:
            top, stop = self._needs(line)
            start = maximum(b.index(self._produced, 0, x.shape[1], "ready"), top)
            with b.loop("line", stop, start) as needed:
                self._producer.compute(image, needed)
            b.assign(self._produced, ex.position(stop))
        if isinstance(self._op, Direct):
            in_place = self._producer is not None or isinstance(x.op, ops.Input)
            convolve_line(b, self._node, self._op, (image, line), in_place, self._epilogue)
        else:
            slide_line(b, self._node, self._op, (image, line), self._epilogue)


def _repeated(ring: Node, whole: TensorType) -> Node:
    """A view of the whole tensor's shape, in which every line is the ring's slot for it."""
    (images, height, *line), slots = whole.shape, ring.tensor.extent(1)
    turns = ceil_div(height, slots)
    spread = ops.Broadcast((images, turns, slots, *line))(ops.Reshape((1, 1, slots, *line))(ring))
    return ops.Slice(1, 0, height, 1)(ops.Reshape((images, turns * slots, *line))(spread))
