"""Checks how a model's nodes are connected, and puts them in topological order.

ONNX's own checker is too strict for files as people have them: it refuses unsorted nodes, unknown
operators and inputs without a shape, all of which can be run or passed through.
"""

from __future__ import annotations

import heapq
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from onnx import FunctionProto, GraphProto, ModelProto, NodeProto, defs

from satura.ir.errors import LimitError, ModelError
from satura.onnx_io import functions, schemas
from satura.onnx_io.model import Limits
from satura.onnx_io.subgraphs import all_nodes, captured_names, given_names, graphs_of, label

#: Calls within calls multiply, so that a file of a few lines can stand for hours of work. A network
#: whose layers are calls of one function grows by its count of layers, which is far less.
_INLINED_PER_NODE = 256
_FREELY_INLINED = 8192


def check_and_sort(model: ModelProto, weights: Iterable[str]) -> None:
    opsets = schemas.opsets_of(model.opset_import)
    if opsets.get("", 1) > defs.onnx_opset_version():
        raise ModelError(
            f"the model uses opset {opsets['']}, and the installed onnx package knows opsets up to "
            f"{defs.onnx_opset_version()}; upgrade it, or export the model for an older opset"
        )
    if not model.graph.output:
        raise ModelError("the model's graph has no outputs")
    for name, count in Counter(x.name for x in model.graph.input).items():
        if count > 1 or not name:
            raise ModelError(f"the model's inputs need distinct names, and {name!r} is not one")
    _sort_graph(model.graph, set(), weights)
    _check_domains(model.graph.node, opsets)
    for function in model.functions:
        _sort(function.node, set(function.input), set(), function.output)
        _check_domains(function.node, {**opsets, **schemas.opsets_of(function.opset_import)})


def too_deep(limits: Limits) -> LimitError:
    return LimitError(
        f"subgraphs or function calls are nested more than {limits.depth} deep, "
        "or a function calls itself"
    )


class InlinedSizes:
    """Counts nodes, with those of their subgraphs and of each call of a function."""

    def __init__(
        self, local: Mapping[functions.FunctionKey, FunctionProto], limits: Limits
    ) -> None:
        self._local, self._limits = local, limits
        self._of_call: dict[functions.FunctionKey, int] = {}

    def of(self, nodes: Sequence[NodeProto], depth: int = 0) -> int:
        limits = self._limits
        if depth > limits.depth:
            raise too_deep(limits)
        total = len(nodes)
        for node in nodes if total <= limits.nodes else ():
            total += sum(self.of(graph.node, depth + 1) for graph in graphs_of(node))
            if (key := functions.callee(node)) in self._local:
                if key not in self._of_call:
                    self._of_call[key] = self.of(self._local[key].node, depth + 1)
                total += self._of_call[key]
        if total > limits.nodes:
            raise LimitError(f"the model has more than {limits.nodes:,} nodes")
        return total


def check_size(model: ModelProto, limits: Limits) -> None:
    inlined = InlinedSizes(functions.local_functions(model), limits).of(model.graph.node)
    written = sum(1 for x in (model.graph, *model.functions) for _ in all_nodes(x.node))
    if inlined > (limit := max(_FREELY_INLINED, _INLINED_PER_NODE * written)):
        raise LimitError(
            f"the model's {written:,} nodes become {inlined:,} when its functions are inlined, and "
            f"the limit is {limit:,}; write repeated calls as a Loop, or inline them first"
        )


def _check_domains(nodes: Iterable[NodeProto], opsets: Mapping[str, int]) -> None:
    for node in all_nodes(nodes):
        if not schemas.domain_of(node.domain) and opsets.get("", 0) < 1:
            raise ModelError(
                f"node {label(node)!r} is a standard operator, but the model does not say which "
                "opset it uses; the file may be truncated"
            )


def _sort_graph(graph: GraphProto, outer: set[str], weights: Iterable[str] = ()) -> None:
    _sort(graph.node, {*given_names(graph), *weights}, outer, [x.name for x in graph.output])


def _sort(nodes: Any, given: set[str], outer: set[str], outputs: Iterable[str]) -> None:
    """Sorts a repeated field of nodes in place, moving as few as it can."""
    producers: dict[str, int] = {}
    for index, node in enumerate(nodes):
        for name in filter(None, node.output):
            if name in producers or name in given:
                raise ModelError(f"node {label(node)!r} defines {name!r}, which is already defined")
            producers[name] = index
    visible = {*given, *outer, *producers}
    for name in outputs:
        if name not in visible:
            raise ModelError(f"output {name!r} is not computed by any node")

    needs = []
    for node in nodes:
        captured = captured_names(node)
        for graph in graphs_of(node):
            _sort_graph(graph, visible.intersection(captured))
        for name in filter(None, node.input):
            if name not in visible:
                raise ModelError(
                    f"node {label(node)!r} reads {name!r}, which is no input, weight or output of "
                    "another node; the model may have been saved without its weights"
                )
        needs.append({producers[name] for name in (*node.input, *captured) if name in producers})

    order = _topological(needs)
    if len(order) < len(nodes):
        stuck = min(set(range(len(nodes))).difference(order))
        raise ModelError(f"the graph has a cycle, on which node {label(nodes[stuck])!r} depends")
    if order != sorted(order):
        ordered = [NodeProto.FromString(nodes[index].SerializeToString()) for index in order]
        del nodes[:]
        nodes.extend(ordered)


def _topological(needs: Sequence[set[int]]) -> list[int]:
    readers = defaultdict(list)
    for index, needed in enumerate(needs):
        for other in needed:
            readers[other].append(index)
    waiting = [len(needed) for needed in needs]
    ready = [index for index, count in enumerate(waiting) if not count]
    order = []
    while ready:
        order.append(heapq.heappop(ready))
        for reader in readers[order[-1]]:
            waiting[reader] -= 1
            if not waiting[reader]:
                heapq.heappush(ready, reader)
    return order
