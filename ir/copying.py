"""Copies expressions, with some of their nodes exchanged for others."""

from __future__ import annotations

from collections.abc import Iterable, Mapping

from satura.ir.graph import Node, postorder


def copies(roots: Iterable[Node], replacements: Mapping[Node, Node]) -> dict[Node, Node]:
    """What each node under `roots` becomes. The replacements are taken as they are."""
    done = dict(replacements)
    for node in postorder(roots, lambda x: () if x in replacements else x.inputs):
        if node not in done:
            done[node] = node.op(*(done[x] for x in node.inputs))
    return done


def replaced(root: Node, replacements: Mapping[Node, Node]) -> Node:
    return copies([root], replacements)[root]
