"""Gives a region's symbols names of its own, so that layers alike but for those share a kernel."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from satura.ir import dims
from satura.ir.dims import Dim, Opaque, Symbol
from satura.ir.graph import Node, postorder
from satura.ir.sizes import mentioned, substituted


@dataclass(frozen=True)
class Renamed:
    nodes: tuple[Node, ...]
    #: What each new symbol stands for.
    sizes: dict[str, Dim]


def renamed(roots: Sequence[Node]) -> Renamed:
    """A function whose symbols appear nowhere else becomes one symbol, which is simpler."""
    order = postorder(roots)
    if not any(map(mentioned, order)):
        return Renamed(tuple(roots), {})
    written = list(dict.fromkeys(x for node in order if mentioned(node) for x in _dimensions(node)))
    names: dict[str | Opaque, Dim] = {}
    sizes: dict[str, Dim] = {}
    for atom in dict.fromkeys(x for dim in written for x in dims.atoms(dim)):
        whole = dims.of_atom(atom)
        is_covered = any(dims.symbols(whole) <= dims.symbols(x) for x in sizes.values())
        if not is_covered and (isinstance(atom, Symbol) or _stands_alone(atom, written)):
            name = f"n{len(sizes)}"
            sizes[name] = whole
            names[atom.name if isinstance(atom, Symbol) else atom] = dims.symbol(name)
    new: dict[Node, Node] = {}
    for node in order:
        new[node] = substituted(node.op, names)(*(new[x] for x in node.inputs))
    return Renamed(tuple(new[root] for root in roots), sizes)


def _dimensions(node: Node) -> list[Dim]:
    fields = (x if isinstance(x, tuple) else (x,) for x in (node.shape, *vars(node.op).values()))
    return [x for field in fields for x in field if isinstance(x, dims.Symbolic)]


def _stands_alone(atom: Opaque, written: Sequence[Dim]) -> bool:
    whole = dims.of_atom(atom)
    rest = (dims.substitute(dim, {atom: dims.symbol("")}) for dim in written)
    return dims.at_least(whole, 0) and all(
        dims.symbols(whole).isdisjoint(dims.symbols(x)) for x in rest
    )
