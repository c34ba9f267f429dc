"""Limits on saturation and extraction.

They count iterations and nodes, so that a result repeats. The clock is only a backstop.
"""

from __future__ import annotations

from dataclasses import dataclass


@dataclass(frozen=True)
class Budget:
    #: Rounds of matching in each phase.
    iterations: int = 100
    #: Terms that each phase may add. None allows a number in proportion to the graph.
    nodes: int | None = None
    #: Whether the integer program follows the greedy extraction.
    ilp: bool = True
    #: Its branch-and-bound nodes. With 0, its relaxation is solved and rounded.
    ilp_nodes: int = 50
    #: A program with more e-nodes than this is only relaxed and rounded. On real models, branching
    #: takes seconds and then gains a thousandth at most.
    ilp_options: int = 1200
    #: The backstop of saturation, and again of the integer program.
    seconds: float = 120.0

    def nodes_for(self, present: int) -> int:
        """The terms that a phase may add to an e-graph that has `present` of them."""
        return 8000 + 12 * present if self.nodes is None else self.nodes


DEFAULT_BUDGET = Budget()
GREEDY = Budget(ilp=False)
