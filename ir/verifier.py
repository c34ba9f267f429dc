"""The executable definition of a valid graph, beyond the types that each operator checks."""

from __future__ import annotations

from satura.ir import ops
from satura.ir.graph import Graph, Node
from satura.ir.sizes import mentioned
from satura.ir.types import TupleType, require, symbols_of


def verify(graph: Graph) -> None:
    """Raises InvalidIRError, saying what is wrong, unless `graph` is valid."""
    _verify(graph, frozenset())


def _verify(graph: Graph, outer_symbols: frozenset[str]) -> None:
    inputs = set(graph.inputs)
    require(len(inputs) == len(graph.inputs), "an input is listed twice")
    require(all(isinstance(x.op, ops.Input) for x in inputs), "only an Input can be an input")
    require(len(graph.outputs) == len(graph.output_names), "each output needs one name")
    require(not any(isinstance(x.type, TupleType) for x in graph.outputs), "a tuple is an output")

    nodes = graph.nodes_with_spellings()
    # A portable graph lists no sizes, since its opaque nodes all run in one runtime.
    opaque = (x for x in nodes if isinstance(x.op, ops.Onnx))
    symbols = outer_symbols.union(graph.defined, *(symbols_of(x.type) for x in (*inputs, *opaque)))
    count = sum(len(x.op.defines(x.type)) for x in graph.sizes)
    require(count == len(graph.defined), "a symbol is defined twice")
    for node in nodes:
        require(node in inputs or not isinstance(node.op, ops.Input), f"{node} is not an input")
        inferred = node.op.result_type(*(x.type for x in node.inputs))
        require(inferred == node.type, f"{node} should be of type {inferred}")
        unbound = mentioned(node) - symbols
        require(not unbound, f"nothing gives a value to {sorted(unbound)} in {node}")
        for spelling in graph.spellings.get(node, ()):
            require(spelling.type == node.type, f"{spelling} cannot be a spelling of {node}")
        if isinstance(node.op, ops.Folded):
            require(node.op.expression.is_constant, f"{node} folds what is not constant")
        for body in vars(node.op).values():
            if isinstance(body, Graph):
                _verify(body, symbols)
    _verify_kernels(graph)


def _verify_kernels(graph: Graph) -> None:
    """A value that a `Load` brings into a kernel leaves it only through a `Store`."""
    fused: set[Node] = set()
    for node in graph.nodes():
        reads_fused = any(x in fused for x in node.inputs)
        if isinstance(node.op, ops.Load):
            require(not reads_fused, f"{node} loads a value that was never stored")
        if isinstance(node.op, ops.Load) or (reads_fused and not isinstance(node.op, ops.Store)):
            fused.add(node)
    require(fused.isdisjoint(graph.roots), "an output is never stored")
