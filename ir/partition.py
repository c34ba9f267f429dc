"""Cuts a graph into parts that run in turn and pass values by name.

A symbol passes as the extent of a value: an input, an opaque node's result, or else an empty tensor
that is made to carry it.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass

from satura.ir import dims, ops
from satura.ir.copying import copies
from satura.ir.dtypes import DType
from satura.ir.graph import Graph, Node, postorder
from satura.ir.sizes import input_symbols, mentioned
from satura.ir.types import ForeignType, TensorType, TupleType, symbols_of


@dataclass(frozen=True)
class Part:
    #: The labels of its inputs and the names of its outputs are those of the values passed.
    graph: Graph
    #: Whether it is all opaque nodes. Otherwise it has none.
    is_opaque: bool


def is_opaque(node: Node) -> bool:
    return isinstance((node.inputs[0] if isinstance(node.op, ops.Result) else node).op, ops.Onnx)


def can_cross(node: Node) -> bool:
    return not isinstance(node.type, ForeignType) or node.type.can_cross


def _carrier(symbol: str) -> Node:
    return ops.Fill(0, DType.U8, (0, dims.symbol(symbol)))()


def cut(graph: Graph) -> tuple[list[Part], tuple[str, ...]]:
    """As few parts as keep opaque nodes apart from others, and the names of the graph's outputs.

    No kernel is cut: only stored values pass. Nor is a value whose type cannot cross between
    parts: each part that reads it computes it.
    """
    if not any(map(is_opaque, graph.nodes())) and _are_tensors(graph.inputs + graph.outputs):
        return [Part(graph, False)], graph.output_names
    cutter, stages = Cutter(graph), _stages(graph)
    wanted: dict[int, dict[Node, None]] = defaultdict(dict)
    last_opaque = max((stage for stage in stages.values() if stage % 2), default=1)
    for output in graph.outputs:
        if not isinstance(output.op, ops.Input):
            stage = stages.get(output, 0) | is_opaque(output)
            wanted[stage if can_cross(output) else last_opaque][output] = None
    parts: list[Part] = []
    for stage in range(max(wanted, default=-1), -1, -1):
        if not wanted[stage]:
            continue

        def is_given(node: Node, stage: int = stage) -> bool:
            return stages.get(node, stage) < stage and can_cross(node)

        part, read = cutter.part(list(wanted[stage]), is_given, with_sizes=stage % 2 == 0)
        parts.insert(0, Part(part, stage % 2 == 1))
        for node in read:
            wanted[stages.get(node, -1)][node] = None
    return parts, tuple(map(cutter.name, graph.outputs))


class Cutter:
    """Makes parts of one graph, and gives its values names that differ from each other."""

    def __init__(self, graph: Graph, names: dict[Node, str] | None = None) -> None:
        """`names` are those given so far, and gains the new ones."""
        self._graph = graph
        self._names = {} if names is None else names
        self._labels = {x.op.label for x in graph.inputs if isinstance(x.op, ops.Input)}
        self._definers = {name: x for x in graph.sizes for name in x.op.defines(x.type)}
        self.sources = _sources(graph)

    def name(self, node: Node) -> str:
        if isinstance(node.op, ops.Input):
            return node.op.label
        if node not in self._names:
            name = "".join(self._graph.origins.get(node, ())[:1]) + f"#{len(self._names)}"
            while name in self._labels:
                name = f"#{name}"
            self._names[node] = name
        return self._names[node]

    def part(
        self, outputs: Sequence[Node], is_given: Callable[[Node], bool], with_sizes: bool = True
    ) -> tuple[Graph, list[Node]]:
        """The graph from inputs and given values to `outputs`, and those of them that it reads."""
        graph, nodes = self._graph, self._needed(outputs, is_given, with_sizes)

        def is_read(node: Node) -> bool:
            return isinstance(node.op, ops.Input) or is_given(node)

        read = [x for x in nodes if is_read(x)]
        new = copies(nodes, {x: ops.Input(self.name(x), x.type)() for x in read})
        computed = {x: new[x] for x in nodes if not is_read(x)}
        sizes = tuple(computed[x] for x in graph.sizes if x in computed)
        symbols = frozenset().union(*(symbols_of(x.type) | x.op.defines(x.type) for x in nodes))
        part = Graph(
            tuple(new[x] for x in read),
            tuple(new[x] for x in outputs),
            tuple(map(self.name, outputs)),
            {
                new[x]: tuple(new[s] for s in graph.spellings[x])
                for x in computed
                if x in graph.spellings
            },
            {new[x]: graph.origins[x] for x in computed if x in graph.origins},
            sizes,
            {x: origins for x, origins in graph.conditions.items() if x.symbols <= symbols},
        )
        return part, read

    def cone(self, outputs: Sequence[Node], is_given: Callable[[Node], bool]) -> frozenset[Node]:
        """The nodes that `part` computes."""
        return frozenset(x for x in self._needed(outputs, is_given, True) if not is_given(x))

    def _needed(
        self, outputs: Sequence[Node], is_given: Callable[[Node], bool], with_sizes: bool
    ) -> list[Node]:
        def origin(symbol: str) -> Node:
            source = self.sources[symbol]
            return source if is_given(source) else self._definers.get(symbol, source)

        def needs(node: Node) -> list[Node]:
            operands = (
                () if is_given(node) else (*node.inputs, *self._graph.spellings.get(node, ()))
            )
            symbols = symbols_of(node.type) if is_given(node) else mentioned(node)
            return [*(map(origin, sorted(symbols)) if with_sizes else ()), *operands]

        return postorder(outputs, needs)


def _sources(graph: Graph) -> dict[str, Node]:
    """For each symbol, a value that has it as an extent."""
    sources = {name: node for name, (node, _) in input_symbols(graph).items()}
    for node in graph.sizes:
        symbols = node.op.defines(node.type)
        sources |= {name: _carrier(name) for name in symbols}
        if is_opaque(node):
            count = len(node.type.items) if isinstance(node.type, TupleType) else 0
            for result in [ops.Result(i)(node) for i in range(count)] or [node]:
                sources |= dict.fromkeys(symbols & symbols_of(result.type), result)
    return sources


def _stages(graph: Graph) -> dict[Node, int]:
    """The earliest stage of each value that can pass. Opaque nodes run in the odd ones.

    Constants have none, and are made again in each part that reads them.
    """
    stages: dict[Node, int] = {}
    fused: set[Node] = set()
    sources = _sources(graph)
    for node in graph.nodes():
        if node.is_constant or _is_foreign_constant(node) or isinstance(node.op, ops.Input):
            continue
        earlier = [*node.inputs, *(sources[name] for name in mentioned(node))]
        stage = max((stages.get(x, 0) for x in earlier), default=0)
        stages[node] = stage + (stage % 2 != is_opaque(node))
        for name in node.op.defines(node.type) & graph.defined:
            stages[sources[name]] = stages[node]
        reads_fused = not fused.isdisjoint(node.inputs) and not isinstance(node.op, ops.Store)
        if isinstance(node.op, ops.Load) or reads_fused:
            fused.add(node)
    return {x: n for x, n in stages.items() if x not in fused and not isinstance(x.type, TupleType)}


def _is_foreign_constant(node: Node) -> bool:
    return isinstance(node.op, ops.Onnx) and node.op.op_type == "Constant"


def _are_tensors(nodes: Iterable[Node]) -> bool:
    return all(isinstance(node.type, TensorType) for node in nodes)
