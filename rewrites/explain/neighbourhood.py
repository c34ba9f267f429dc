"""The part of an e-graph around one ONNX node, as plain data for a drawing."""

from __future__ import annotations

from dataclasses import dataclass

from satura.ir.text import op_text
from satura.rewrites.explain.explanation import Explainer, nodes_named


@dataclass(frozen=True)
class ENode:
    op: str
    #: Ids of classes. Those beyond the drawing's edge are listed, but have no e-nodes.
    operands: tuple[int, ...]
    #: Its own predicted microseconds.
    price: float
    #: The rule that added it, if one did.
    rule: str | None
    is_chosen: bool


@dataclass(frozen=True)
class EClass:
    id: int
    type: str
    origins: tuple[str, ...]
    #: Whether it holds a value of the node that was asked about.
    is_focus: bool
    is_fused: bool
    #: Those that the back end can emit.
    enodes: tuple[ENode, ...]


def neighbourhood(explainer: Explainer, node: str, limit: int = 24) -> list[EClass]:
    """The node's classes and the nearest that they are computed from, `limit` of them in full."""
    saturated, priced = explainer.saturated, explainer.selection.whole
    terms, options = saturated.terms, priced.whole.options
    focus = list(dict.fromkeys(map(priced.class_of, nodes_named(saturated.graph, node))))
    chosen = set(priced.problem.needed(explainer.selection.best.choice))
    makers = {}
    for left, right, reason in reversed(terms.equations[: saturated.equation_count]):
        if reason and max(left, right) >= terms.imported:
            makers[max(left, right)] = reason.rule.name

    # What the result made of the node comes first, which may be in another layout.
    groups = {priced.problem.groups[c] for c in focus}
    live = sorted(o.owner for o in chosen if priced.problem.groups[o.owner] in groups)
    order, result = list(dict.fromkeys([*focus, *live])), []
    for at, c in enumerate(order):
        enodes = []
        for option in options[c] if at < limit else ():
            form = priced.candidates[option.label]
            rule = makers.get(form.term) if form.operands else None
            enodes.append(
                ENode(op_text(form.op), form.operands, form.price, rule, option in chosen)
            )
            order += [k for k in dict.fromkeys(form.operands) if k not in order]
        representative = terms.nodes[c]
        origins = saturated.graph.origins.get(representative, ())
        is_fused = priced.problem.fused[c]
        result.append(
            EClass(c, str(representative.type), origins, c in focus, is_fused, tuple(enodes))
        )
    return result
