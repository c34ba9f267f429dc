"""Reads from a native graph what was fused, and what was left apart and why."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator

from satura._report.schema import Fusion, Missed
from satura.ir import ops
from satura.ir.estimates import NO_ESTIMATE
from satura.ir.graph import Graph, Node, Trait
from satura.ir.queries import bodies, operator_name
from satura.lowering.regions import Region, kernel_regions


def fusions(graph: Graph) -> Iterator[Fusion]:
    for region in kernel_regions(graph).values():
        if len(members := _computed(region)) > 1:
            yield Fusion(nodes=_origins(graph, region), operators=[*map(operator_name, members)])
    for body in _bodies(graph):
        yield from fusions(body)


def missed_in(graph: Graph) -> Iterator[Missed]:
    """Looks at each kernel that makes a pass over memory for no more than light work."""
    regions = kernel_regions(graph)
    readers = _readers(graph, regions)
    for root, region in regions.items():
        members = _computed(region)
        if not all(x.op.has(Trait.VIEW | Trait.ELEMENTWISE) for x in members):
            continue
        nodes, label = _origins(graph, region), _label(graph, region)
        if _changes_layout(members):
            message = f"{label} is a pass of its own to change the layout of {root.type}"
            yield Missed(kind="layout", nodes=nodes, message=message)
        elif members and isinstance(members[-1].op, ops.Broadcast):
            message = f"{label} writes out the broadcast {root.type}"
            yield Missed(kind="broadcast", nodes=nodes, message=message)
        computes = any(x.op.has(Trait.ELEMENTWISE) for x in members)
        if computes and (operand := _main_operand(region, regions)):
            producer = _unviewed(operand)
            cause = _cause(graph, operand, members, readers[producer])
            yield Missed(
                kind="fusion",
                nodes=list(dict.fromkeys(_origins(graph, regions[producer]) + nodes)),
                message=f"{label} is not fused into {_label(graph, regions[producer])}: {cause}",
            )
    for body in _bodies(graph):
        yield from missed_in(body)


def _cause(graph: Graph, operand: Node, members: list[Node], readers: set[Node]) -> str:
    if any(_unviewed(output) is _unviewed(operand) for output in graph.outputs):
        return "that value is also an output, so it must be stored"
    if len(readers) > 1:
        names = ", ".join(sorted(map(operator_name, readers)))
        return f"that value has a second consumer ({names} read it), so it is stored once for all"
    if _changes_layout(members):
        return "it joins a change of layout instead, which is predicted to cost less"
    first = next(iter(readers))
    if isinstance(operand.op, ops.Reshape) or first.op.has(Trait.VIEW):
        view = operand if isinstance(operand.op, ops.Reshape) else first
        return f"a {view.op.name} lies between them"
    if isinstance(first.op, ops.Cast):
        return f"a Cast to {first.dtype} lies between them"
    if NO_ESTIMATE(members[-1].tensor.elements) > NO_ESTIMATE(operand.tensor.elements):
        return "that value is broadcast, and would be computed again for each element"
    return "no enabled rule fuses them at a lower cost"


def _changes_layout(members: list[Node]) -> bool:
    return any(isinstance(x.op, ops.Transpose) for x in members)


def _main_operand(region: Region, regions: dict[Node, Region]) -> Node | None:
    """The largest operand that another kernel wrote."""
    written = [x for x in region.operands if _unviewed(x) in regions]
    return max(written, key=lambda x: NO_ESTIMATE(x.tensor.elements), default=None)


def _readers(graph: Graph, regions: dict[Node, Region]) -> dict[Node, set[Node]]:
    """The operators that read each stored value, through any Load or Reshape."""
    readers = defaultdict(set)
    for node in graph.nodes():
        is_alias = isinstance(node.op, ops.Reshape) and _unviewed(node) in regions
        if not isinstance(node.op, ops.Load | ops.InPlace) and not is_alias:
            for x in node.inputs:
                readers[_unviewed(x)].add(node)
    return readers


def _unviewed(node: Node) -> Node:
    while isinstance(node.op, ops.Reshape | ops.Load | ops.InPlace):
        node = node.inputs[0]
    return node


def _computed(region: Region) -> list[Node]:
    return [x for x in region.members if not isinstance(x.op, ops.Store)]


def _origins(graph: Graph, region: Region) -> list[str]:
    return list(region.origins(graph))


def _label(graph: Graph, region: Region) -> str:
    operators = "+".join(map(operator_name, _computed(region))) or "a copy"
    names = _origins(graph, region)
    return f"{operators} ({names[0]!r})" if names else operators


def _bodies(graph: Graph) -> list[Graph]:
    return [body for node in graph.nodes() for body in bodies(node.op)]
