"""Finds the place where most of a pattern matches, and says what differs there."""

from __future__ import annotations

import itertools
import re
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterator, Mapping
from typing import Any, NamedTuple

from satura.ir import ops
from satura.ir.graph import Node
from satura.rewrites.engine.saturation import Saturated
from satura.rewrites.helpers.registry import TENSOR
from satura.rewrites.language.declarations import Operator, Relation
from satura.rewrites.language.notation import attribute_text, call_text
from satura.rewrites.language.patterns import Atom, Attribute, attribute_key
from satura.rewrites.language.rule import Rule

#: Rows that are tried for one rule. The best match so far stands after that.
_MOST_STEPS = 200_000
_FORMS_SHOWN = 3


class _Row(NamedTuple):
    """An e-node or a row of a relation. A key is a tensor's class, or an attribute's bits."""

    values: tuple[Any, ...]
    keys: tuple[Hashable, ...]
    term: Node | None


class _Partial(NamedTuple):
    matched: tuple[tuple[Atom, _Row], ...]
    bound: Mapping[int, Hashable]


class PartialMatches:
    def __init__(self, saturated: Saturated) -> None:
        self._saturated = saturated
        terms = saturated.terms
        self._rows: dict[Operator | Relation, dict[Hashable, _Row]] = defaultdict(dict)
        self._forms: dict[Hashable, list[Node]] = defaultdict(list)
        for node in terms.nodes[: len(saturated.representatives)]:
            self._forms[saturated.class_of(node)].append(node)
            if operator := terms.visible_operator(node):
                self._add(operator, (*operator.arguments(node), node), node)
        for row, _ in terms.rows[: saturated.row_count]:
            self._add(row.relation, row.values, None)

    def nearest(self, rule: Rule, is_near: Callable[[Node], bool]) -> str | None:
        """Among the matches that hold an e-node for which `is_near` is true."""
        atoms = rule.query.atoms[::-1]  # from the result towards the operands
        steps = itertools.count()
        starts = (
            found
            for atom in atoms
            for found in self._extended(_Partial((), {}), atom, steps)
            if (term := found.matched[0][1].term) is None or is_near(term)
        )
        grown = (whole for start in starts for whole in self._grown(start, atoms, steps))
        best = max(grown, key=lambda x: self._score(x, atoms), default=None)
        if best is None:
            return self._absence(rule, atoms[0]) if atoms else None
        if not (missing := _pending(best, atoms)):
            return None
        origins = self._saturated.graph.origins
        places = (origins.get(x, ()) for _, row in best.matched for x in self._class_of(row))
        names = list(dict.fromkeys(itertools.chain.from_iterable(places)))[:_FORMS_SHOWN]
        place = f" at {', '.join(names)}" if names else ""
        fitting = " and ".join(_atom_text(rule, atom) for atom, _ in best.matched[:_FORMS_SHOWN])
        count = f"{len(best.matched)} of its {len(atoms)} parts"
        return f"{count} match{place}: {fitting}; but {self._misfit(rule, best, missing[0])}"

    def _add(self, table: Operator | Relation, values: tuple[Any, ...], term: Node | None) -> None:
        keys = tuple(
            self._saturated.class_of(value) if sort == TENSOR else attribute_key(sort, value)
            for sort, value in zip((*table.parameters, TENSOR), values)
        )
        self._rows[table].setdefault(keys, _Row(values, keys, term))

    def _class_of(self, row: _Row) -> list[Node]:
        return self._forms[row.keys[-1]] if row.term else []

    def _extended(self, partial: _Partial, atom: Atom, steps: Iterator[int]) -> Iterator[_Partial]:
        for row in self._rows[atom.table].values():
            if next(steps) > _MOST_STEPS:
                return
            bound = dict(partial.bound)
            if all(
                key == (slot.key if isinstance(slot, Attribute) else bound.setdefault(slot, key))
                for slot, key in zip(_slots(atom), row.keys)
            ):
                yield _Partial((*partial.matched, (atom, row)), bound)

    def _grown(
        self, partial: _Partial, atoms: tuple[Atom, ...], steps: Iterator[int]
    ) -> Iterator[_Partial]:
        """Each way to add connected atoms until none fits."""
        for atom in _pending(partial, atoms):
            if _is_connected(partial, atom) and (
                more := list(self._extended(partial, atom, steps))
            ):
                for larger in more:
                    yield from self._grown(larger, atoms, steps)
                return
        yield partial

    def _score(self, partial: _Partial, atoms: tuple[Atom, ...]) -> tuple[int, int]:
        """The right operator with other attributes is nearer than another operator."""
        visible = self._saturated.terms.visible_operator
        kinds = (
            any(visible(x) is atom.table for x in self._forms[partial.bound[atom.result]])
            for atom in _pending(partial, atoms)
            if atom.result is not None and atom.result in partial.bound
        )
        return len(partial.matched), sum(kinds)

    def _misfit(self, rule: Rule, partial: _Partial, atom: Atom) -> str:
        wanted = _atom_text(rule, atom)
        if atom.result is None:
            return f"no rule added a row {wanted} for it"
        if atom.result not in partial.bound:
            return f"there is no {wanted} with these operands"
        forms = self._forms[partial.bound[atom.result]]
        terms = self._saturated.terms
        for form in (x for x in forms if terms.visible_operator(x) is atom.table):
            assert isinstance(atom.table, Operator)
            for slot, sort, value in zip(
                atom.arguments, atom.table.parameters, atom.table.arguments(form)
            ):
                if isinstance(slot, Attribute) and slot != Attribute.of(sort, value):
                    return f"where it wants {wanted}, the model has {self._form_text(form)}"
            shared = [x for x in atom.arguments if isinstance(x, int)]
            again = [x for x in shared if x in partial.bound or shared.count(x) > 1]
            names = " or ".join(dict.fromkeys(_variable(rule, x) for x in again))
            return f"the model's {wanted} has a different {names} from the rest of the pattern"
        texts = list(dict.fromkeys(map(self._form_text, forms)))[:_FORMS_SHOWN]
        return f"where it wants {wanted}, the model has {' or '.join(texts)}"

    def _absence(self, rule: Rule, atom: Atom) -> str:
        others = (row.term for row in self._rows[atom.table].values() if row.term)
        texts = list(dict.fromkeys(map(self._form_text, others)))[:_FORMS_SHOWN]
        only = f", only {', '.join(texts)}" if texts else ""
        return f"no part of it matches: there is no {_atom_text(rule, atom)}{only}"

    def _form_text(self, node: Node) -> str:
        if operator := self._saturated.terms.visible_operator(node):
            arguments = operator.arguments(node)
            words = ("_" if isinstance(x, Node) else attribute_text(x) for x in arguments)
            return call_text(operator, list(words))
        if isinstance(node.op, ops.Onnx):
            return f"the ONNX operator {node.op.op_type}"
        article = "an" if node.op.name[0] in "AEIOU" else "a"
        return "a constant" if node.is_constant else f"{article} {node.op.name}"


def _slots(atom: Atom) -> tuple[int | Attribute, ...]:
    return atom.arguments if atom.result is None else (*atom.arguments, atom.result)


def _pending(partial: _Partial, atoms: tuple[Atom, ...]) -> list[Atom]:
    """Those that touch the match come first."""
    rest = [atom for atom in atoms if all(atom is not x for x, _ in partial.matched)]
    return sorted(rest, key=lambda atom: not _is_connected(partial, atom))


def _is_connected(partial: _Partial, atom: Atom) -> bool:
    return any(isinstance(slot, int) and slot in partial.bound for slot in _slots(atom))


def _variable(rule: Rule, slot: int) -> str:
    names = (name for name, (own, _) in rule.variables.items() if own == slot)
    return re.sub(r"_ .*", "_", max(names, key=lambda name: " " not in name))


def _atom_text(rule: Rule, atom: Atom) -> str:
    words = [
        attribute_text(x.value) if isinstance(x, Attribute) else _variable(rule, x)
        for x in atom.arguments
    ]
    return call_text(atom.table, words)
