"""What one kernel can compute. Built-in fusion rules keep to this, and users' may not."""

from __future__ import annotations

from satura.ir import ops
from satura.ir.errors import UnsupportedError
from satura.ir.graph import Node, Trait, postorder
from satura.lowering.scheduling.epilogue import main_path
from satura.lowering.scheduling.streams import STREAMED


def require_one_kernel(body: Node) -> None:
    if not (path := main_path(body)):
        return
    main = path[0]
    _require_epilogue(path)
    beside = postorder([body], lambda x: () if x is main else x.inputs)
    operands = list(main.inputs)
    if isinstance(operands[0].op, ops.Buffered):
        require_one_kernel(operands.pop(0).inputs[0])
    for other in (*beside, *postorder(operands)):
        if other is not main and other.inputs and not other.op.has(STREAMED):
            raise UnsupportedError(f"{main.op.name} and {other.op.name} cannot share a kernel")


def _require_epilogue(path: tuple[Node, ...]) -> None:
    """It gets each element of the main operator's result once, and must put it in one place."""
    main = path[0]
    #: The last view after the main operator that each node has read it through.
    views = {main: main}
    for node in postorder(path[-1:], lambda x: () if x is main else x.inputs):
        if not (read := [x for x in node.inputs if x in views and node is not main]):
            continue
        if isinstance(node.op, ops.Reshape | ops.Transpose):
            views[node] = node
        elif not node.op.has(Trait.ELEMENTWISE | Trait.MARKER):
            raise UnsupportedError(f"{node.op.name} cannot follow {main.op.name} in its kernel")
        elif any(x.shape != node.shape for x in read):
            raise UnsupportedError(f"the result of {main.op.name} cannot broadcast in its kernel")
        elif len({views[x] for x in read}) > 1:
            raise UnsupportedError(f"the result of {main.op.name} is read in two orders at once")
        else:
            views[node] = views[read[0]]
