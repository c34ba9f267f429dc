"""The executable definition of a valid graph, beyond the types that each operator checks."""

from __future__ import annotations

from satura.ir import ops
from satura.ir.errors import InvalidIRError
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
        if fault := _fault(node, graph, symbols):
            raise InvalidIRError(f"{node} {fault}")
        for body in vars(node.op).values():
            if isinstance(body, Graph):
                _verify(body, symbols)
    _verify_kernels(graph)


def _fault(node: Node, graph: Graph, symbols: frozenset[str]) -> str | None:
    if isinstance(node.op, ops.Input) and node not in graph.inputs:
        return "is not an input"
    if (inferred := node.op.result_type(*[x.type for x in node.inputs])) != node.type:
        return f"should be of type {inferred}"
    if unbound := mentioned(node) - symbols:
        return f"has symbols that nothing gives a value to: {sorted(unbound)}"
    for spelling in graph.spellings.get(node, ()):
        if spelling.type != node.type:
            return f"is not of the type of {spelling}, which so cannot be a spelling of it"
    if isinstance(node.op, ops.Folded) and not node.op.expression.is_constant:
        return "folds what is not constant"
    return None


def _verify_kernels(graph: Graph) -> None:
    """A value that a `Load` brings into a kernel leaves it only through a `Store`."""
    fused: set[Node] = set()
    for node in graph.nodes():
        reads_fused = any(x in fused for x in node.inputs)
        if isinstance(node.op, ops.Load) and reads_fused:
            raise InvalidIRError(f"{node} loads a value that was never stored")
        if isinstance(node.op, ops.Load) or (reads_fused and not isinstance(node.op, ops.Store)):
            fused.add(node)
    require(fused.isdisjoint(graph.roots), "an output is never stored")
