"""Shows the ONNX nodes of an e-graph to the patterns that name their operators."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace

from satura.ir import ops
from satura.ir.graph import Graph, Node
from satura.ir.ops.named import Definition
from satura.ir.partition import is_opaque
from satura.onnx_io import calls
from satura.rewrites.language.onnx_operators import OnnxOperator
from satura.rewrites.language.patterns import Query
from satura.rewrites.language.rulebook import RuleBook


class Views:
    """A view is an ONNX node as one of the patterns would write it. Others cost nothing."""

    def __init__(self, queries: Iterable[Query], definitions: Mapping[str, Definition]) -> None:
        self._definitions = definitions
        self._seen = 0
        self.operators: dict[str, dict[OnnxOperator, None]] = defaultdict(dict)
        for atom in (atom for query in queries for atom in query.atoms):
            if isinstance(atom.table, OnnxOperator):
                self.operators[atom.table.qualified_name][atom.table] = None

    def new(self, terms: Sequence[Node]) -> Iterator[tuple[Node, Node]]:
        """Each term that was added since the last call, with each of its views."""
        fresh, self._seen = terms[self._seen :] if self.operators else (), len(terms)
        for node in (x for x in fresh if isinstance(x.op, ops.Onnx | ops.OnnxCall)):
            if (name := calls.written_name(node)) not in self.operators:
                continue
            is_call = isinstance(node.op, ops.OnnxCall)
            call = node if is_call else calls.as_call(node, self._definitions)
            for operator in self.operators[name]:
                if call and (view := operator.view(call)) and view is not node:
                    yield node, view


def for_native_code(graph: Graph, rulebook: RuleBook | None = None) -> Graph:
    """Native code cannot use a node as it was written, so only those stay that a pattern names."""
    rules = [x for x in rulebook.rules if not x.is_portable] if rulebook else []
    definitions = rulebook.definitions if rulebook else {}
    named = Views([rule.query for rule in rules], definitions).operators

    def kept(spelling: Node) -> Node | None:
        if not is_opaque(spelling):
            return spelling
        is_named = calls.written_name(spelling) in named
        return calls.as_call(spelling, definitions) if is_named else None

    others = {x: tuple(filter(None, map(kept, found))) for x, found in graph.spellings.items()}
    return replace(graph, spellings={x: found for x, found in others.items() if found})
