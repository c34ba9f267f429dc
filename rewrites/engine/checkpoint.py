"""The state of saturation between two phases."""

from __future__ import annotations

import copy
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

from satura.ir.graph import Graph
from satura.ir.partition import is_opaque
from satura.rewrites.engine.statistics import PhaseStatistics, RuleStatistics
from satura.rewrites.engine.terms import Terms
from satura.rewrites.helpers.uses import Uses


@dataclass(frozen=True, eq=False)
class Checkpoint:
    """A search that goes on from it changes it, so it serves once."""

    graph: Graph
    terms: Terms
    representatives: Sequence[int]
    uses: Uses
    rules: Mapping[str, RuleStatistics]
    phases: tuple[PhaseStatistics, ...]

    def copy(self) -> Checkpoint:
        rules = copy.deepcopy(self.rules)
        return replace(self, terms=self.terms.copy(), uses=self.uses.copy(), rules=rules)

    def for_graph(self, graph: Graph) -> Checkpoint | None:
        """None unless `graph` is the same but for spellings that it does without."""
        given, needed = self.terms.nodes[: self.terms.imported], set(graph.nodes_with_spellings())
        if graph.roots != self.graph.roots or not needed.issubset(given):
            return None
        self.terms.unusable = {x for x in given if x not in needed and is_opaque(x)}
        return replace(self, graph=graph)
