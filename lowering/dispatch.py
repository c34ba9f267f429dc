"""Builds the kernel for a region, by the schedule of its main operator."""

from __future__ import annotations

import functools
import hashlib
import re
from dataclasses import dataclass

from satura.ir import ops
from satura.ir.errors import UnsupportedError
from satura.ir.graph import Node, postorder
from satura.ir.loops.index import Index
from satura.ir.loops.syntax import Buffer, Kernel
from satura.ir.target import Target
from satura.ir.types import TensorType
from satura.lowering.kernels import lines, sequential
from satura.lowering.legality import require_one_kernel
from satura.lowering.registry import kernel_record
from satura.lowering.scheduling import maps
from satura.lowering.scheduling.context import KernelBuilder
from satura.lowering.scheduling.epilogue import Dense, Epilogue, main_path
from satura.lowering.scheduling.streams import ADDRESSING, STREAMED
from satura.lowering.scheduling.vectors import inside, provided

#: How many of its operators a kernel's name lists.
_NAMED_OPERATORS = 4


@dataclass(frozen=True)
class Built:
    """The parameters are the region's operands, its result, and then `temporaries`."""

    kernel: Kernel
    temporaries: tuple[TensorType, ...] = ()
    #: How many schedules there are to choose from.
    schedules: int = 1


#: A kernel's symbols, each with its typical value.
Sizes = tuple[tuple[str, int], ...]


@functools.lru_cache(maxsize=2048)
def build_kernel(
    body: Node, operands: tuple[Node, ...], target: Target, sizes: Sizes = (), choice: int = 0
) -> Built:
    """Equal regions get the same kernel object, which is how they come to be compiled once."""
    require_one_kernel(body)
    b = _builder(target, operands, sizes, choice)
    out = b.parameter("out", body.dtype, body.shape)
    with provided(b, inside([Index()], [body.tensor.elements])):
        _build(b, body, out)
    name = _name(body, operands, (choice, sizes))
    return Built(b.finish(name), tuple(b.temporaries), b.schedules)


@functools.lru_cache(maxsize=256)
def build_row_store(
    value: Node, row: Node, stack: TensorType, target: Target, sizes: Sizes
) -> Built:
    b = _builder(target, (value, row), sizes, 0)
    sequential.build_store_row(b, value, row, b.parameter("out", stack.dtype, stack.shape))
    return Built(b.finish(f"stack_{_name(value, (value, row), (stack, sizes))}"))


def _builder(
    target: Target, operands: tuple[Node, ...], sizes: Sizes, choice: int
) -> KernelBuilder:
    b = KernelBuilder(target, choice=choice, sizes=dict(sizes))
    for operand in operands:
        assert isinstance(operand.op, ops.Input)
        b.bind(operand, operand.op.label.split()[0])
    return b


def _build(b: KernelBuilder, body: Node, out: Buffer) -> None:
    path = main_path(body)
    if not path:
        maps.build_map(b, body, out)
        return
    node, record = path[0], kernel_record(path[0].op)
    epilogue = Epilogue(b, path, Dense(out, body.shape))
    if isinstance(node.inputs[0].op, ops.Buffered):
        lines.build_by_lines(b, epilogue)
    elif record and (record.takes_epilogue or node is body):
        record.schedule(b, node, node.op, epilogue)
    else:
        raise UnsupportedError(f"{node.op.name} has no kernel in this place")


def _name(body: Node, operands: tuple[Node, ...], variant: object) -> str:
    """What the kernel does, and a digest that tells it from every other one."""
    nodes = postorder([body])
    number = {node: i for i, node in enumerate(nodes)}
    structure = [(node.op, node.type, [number[x] for x in node.inputs]) for node in nodes]
    parameters = [x.op for x in operands]  # the body need not read them all
    digest = hashlib.sha256(repr((structure, parameters, variant)).encode()).hexdigest()[:10]
    mains = [node for node in nodes if not node.op.has(STREAMED)]
    working = [node for node in dict.fromkeys([*mains, *(main_path(body) or nodes)]) if node.inputs]
    working = [node for node in working if not node.op.has(ADDRESSING)] or working
    words = [
        node.op.fn if isinstance(node.op, ops.Unary | ops.Binary) else node.op.name
        for node in working
    ]
    spelled = re.sub(r"(?<=[a-z])(?=[A-Z])", "_", "_".join(words[:_NAMED_OPERATORS] or ["copy"]))
    return f"{spelled.lower().replace('mat_mul', 'matmul')}_{digest}"
