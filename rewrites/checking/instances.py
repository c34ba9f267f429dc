"""Builds a small graph that matches a rule's pattern, from a set of choices."""

from __future__ import annotations

import functools
import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from satura.ir.dtypes import DType
from satura.ir.errors import InvalidIRError
from satura.ir.graph import Graph, Node, postorder
from satura.ir.profile import Profile
from satura.ir.target import Target
from satura.ir.target.files import resolve_target
from satura.rewrites.checking.choices import Choices
from satura.rewrites.checking.leaves import Leaves
from satura.rewrites.checking.native_operands import NATIVE_PROPOSERS
from satura.rewrites.checking.onnx_operands import propose_call, propose_output
from satura.rewrites.checking.operands import PROPOSERS, Site
from satura.rewrites.checking.quantized_operands import QUANTIZED_PROPOSERS
from satura.rewrites.checking.quantized_rows import FACTS
from satura.rewrites.checking.rows import HINTS, REQUESTS
from satura.rewrites.helpers.registry import TENSOR, Context
from satura.rewrites.helpers.uses import Uses
from satura.rewrites.language.declarations import Global, Operator, Relation
from satura.rewrites.language.expressions import UNDEFINED, Match
from satura.rewrites.language.files import builtin_language
from satura.rewrites.language.onnx_operators import OnnxOperator
from satura.rewrites.language.patterns import Atom, Attribute
from satura.rewrites.language.rule import Rule
from satura.rewrites.language.rulebook import RuleBook
from satura.rewrites.language.syntax import Expr, Form, Literal, Name

#: How many rules deep a row of a relation may be derived.
_MAX_DERIVATION = 5
#: Guards about the target see the one that offers the most.
_TARGET = "x86-64-zen5"
#: These ask for what it lacks.
_OTHER_TARGETS = ("has-busy-adders", "has-pair-dot", "has-signed-dot")
#: Its vectors are narrowed, so that small tensors span several.
_VECTOR_BYTES = 16
#: A native rule that asks for a size of at least this much only judges what pays.
_LARGE = 8
#: Small tensors are of too high a rank for it.
_PROFILE = Profile(max_rank=2)
#: A larger integer in a rule is not tried as the length of an axis.
_LONGEST = 1 << 16
_PROPOSERS = PROPOSERS | NATIVE_PROPOSERS | QUANTIZED_PROPOSERS | {"Output": propose_output}


@dataclass(frozen=True)
class Instance:
    """A match that passed its rule's guards."""

    match: Match
    #: The variables behind the leaves.
    names: Mapping[Node, str]
    #: The rules that gave the rows which it matched.
    premises: frozenset[Rule]


@dataclass
class Rejection(Exception):
    """Why a set of choices gave no instance."""

    #: The operators and guards that did fit, so that a search can tell whether it gains.
    progress: int
    variables: frozenset[str]
    reason: str


class RowSources:
    """Where the rows of each relation come from: the files state them, or rules add them."""

    def __init__(self, book: RuleBook) -> None:
        self.rows: dict[Relation, list[tuple[Any, ...]]] = defaultdict(list)
        self.rules: dict[Relation, list[tuple[Rule, int]]] = defaultdict(list)
        for row in book.rows:
            self.rows[row.relation].append(row.values)
        builtin = builtin_language().names
        self.requests = {builtin[name]: propose for name, propose in REQUESTS.items()}
        self.hints = {builtin[name]: propose for name, propose in HINTS.items()}
        self.facts = {builtin[name]: build for name, build in FACTS.items()}
        tables = {atom.table for rule in book.loaded for atom in rule.query.atoms}
        for relation in [table for table in tables if isinstance(table, Relation)]:
            for rule in book.loaded:
                count = len(row_forms(rule, relation))
                self.rules[relation] += [(rule, number) for number in range(count)]


def build_instance(
    rule: Rule, sources: RowSources, choices: Choices, given: Mapping[int, Any] | None = None
) -> Instance:
    """`given` binds variables by slot. Raises Rejection if the choices do not fit the rule."""
    attempt = _Attempt(sources, Leaves(choices, _lengths(rule), asks_for_ranges(rule)))
    match = attempt.match(rule, given or {}, depth=0, prefix="")
    return Instance(match, attempt.leaves.names, frozenset(attempt.premises))


@dataclass
class _Attempt:
    sources: RowSources
    leaves: Leaves
    built: list[Node] = field(default_factory=list)
    premises: set[Rule] = field(default_factory=set)
    progress: int = 0

    def match(self, rule: Rule, given: Mapping[int, Any], depth: int, prefix: str) -> Match:
        names = [prefix + name for name in _variable_names(rule)]
        values = dict(given)
        pending = list(rule.query.atoms)
        while pending:
            atom = self._next(pending, prefix)
            pending.remove(atom)
            labels = [
                names[x] if isinstance(x, int) else f"{prefix}literal {len(pending)}.{at}"
                for at, x in enumerate(atom.arguments)
            ]
            known = [x.value if isinstance(x, Attribute) else values.get(x) for x in atom.arguments]
            try:
                found = self._satisfy(
                    atom, Site(self.leaves, numbers_in(rule), labels, known), depth
                )
            except (*UNDEFINED, InvalidIRError):
                found = None
            reason = f"no {atom.table.name} fitted"
            if found is None:
                raise Rejection(self.progress, frozenset(labels), reason)
            if not all(
                map(functools.partial(_unify, values), (*atom.arguments, atom.result), found)
            ):
                raise Rejection(0, frozenset(), reason)  # built in the wrong order: start again
            self.progress += 1
        match = rule.match(
            [values[slot] for slot in range(len(names))], self._context(rule, prefix)
        )
        for guard in rule.guards:
            if not guard.holds(match) and not _only_judges_cost(rule, guard.form):
                read = frozenset(prefix + x.text for x in _words(guard.form) if isinstance(x, Name))
                raise Rejection(self.progress, read, f"{guard.text} never held")
            self.progress += 1
        return match

    def _next(self, pending: Sequence[Atom], prefix: str) -> Atom:
        """An atom that reads the result of no other. A cyclic pattern has none."""
        results = {atom.result for atom in pending}
        ready = [atom for atom in pending if results.isdisjoint(atom.arguments)]
        if not ready:
            raise Rejection(self.progress, frozenset(), "the pattern contains itself")
        # Most relations describe their first tensor by the others, much as an operator does.
        described = {x.arguments[0]: x for x in pending if self._is_derived(x)}
        if self.leaves.choices.chance((prefix, "describes"), 0.8):
            ready = [
                x for x in ready if all(described.get(y, x) is x for y in x.arguments)
            ] or ready
        ready = [atom for atom in ready if atom.table in self.sources.hints] or ready
        return self.leaves.choices.pick((prefix, ("order", len(pending))), ready)

    def _is_derived(self, atom: Atom) -> bool:
        table = atom.table
        is_about_tensor = isinstance(table, Relation) and table.parameters[:1] == (TENSOR,)
        return is_about_tensor and table not in self.sources.requests

    def _satisfy(self, atom: Atom, site: Site, depth: int) -> Sequence[Any] | None:
        """Values for the atom's arguments, followed by its result if it has one."""
        if isinstance(atom.table, Operator):
            if isinstance(atom.table, OnnxOperator):
                propose_call(atom.table, site)
            elif None in site.arguments and (propose := _PROPOSERS.get(atom.table.name)):
                propose(site)
            if None in site.arguments:
                return None
            self.built.append(atom.table.build(*site.arguments))
            return [*site.arguments, self.built[-1]]
        if propose := self.sources.requests.get(atom.table):
            propose(site)
            return None if None in site.arguments else site.arguments
        if propose := self.sources.hints.get(atom.table):
            propose(site)
        build = self.sources.facts.get(atom.table)
        if build and site.pick(0, (True, True, True, False), "is built") and (row := build(site)):
            return row
        if stated := self.sources.rows[atom.table]:
            fitting = [
                row for row in stated if all(x in (None, y) for x, y in zip(site.arguments, row))
            ]
            return site.pick(0, fitting, "row") if fitting else None
        return self._derive(atom.table, site, depth) if depth < _MAX_DERIVATION else None

    def _derive(self, relation: Relation, site: Site, depth: int) -> Sequence[Any]:
        """A row that some rule adds, for a match that agrees with what is bound."""
        rule, number = site.pick(0, self.sources.rules[relation], ("source", relation.name))
        given = {}
        for argument, value in zip(row_forms(rule, relation)[number].arguments, site.arguments):
            if value is not None and isinstance(argument, Name) and argument.text in rule.variables:
                given[rule.variables[argument.text][0]] = value
        match = self.match(rule, given, depth + 1, prefix=f"{site.names[0]}.")
        self.premises.add(rule)
        return [row for row in rule.outcome(match).rows if row.relation is relation][number].values

    def _context(self, rule: Rule, prefix: str) -> Context:
        """That of a model which consists of the operators built so far."""
        nodes = postorder(self.built)
        readers = Counter(x for node in nodes for x in set(node.inputs))
        outputs = tuple(node for node in nodes if node not in readers)
        readers.update(outputs)
        if self.leaves.choices.chance((prefix, "other readers"), 0.3):
            readers.update(nodes)
        return Context(
            consumers=readers,
            order={node: number for number, node in enumerate(nodes)},
            target=_target() if rule.is_native else None,
            precision=DType.BF16 if rule.is_native else None,
            uses=Uses(Graph((), outputs, ())),
            profile=_PROFILE,
        )


@functools.cache
def _target() -> Target:
    return replace(resolve_target(_TARGET), vector_bytes=_VECTOR_BYTES)


def _only_judges_cost(rule: Rule, guard: Form) -> bool:
    """Such a guard is waived: the rule must be as true of small tensors, and on other CPUs."""
    if not rule.is_builtin or not rule.is_native:
        return False
    if guard.head == "or":
        return all(isinstance(x, Form) and _only_judges_cost(rule, x) for x in guard.arguments)
    if guard.head not in (">", ">="):
        return guard.head in _OTHER_TARGETS
    bound = guard.arguments[1]
    return isinstance(bound, Literal) and isinstance(bound.value, int) and bound.value >= _LARGE


def _unify(values: dict[int, Any], slot: int | Attribute | None, value: Any) -> bool:
    if isinstance(slot, Attribute):
        return slot == Attribute.of(slot.sort, value)
    return slot is None or values.setdefault(slot, value) == value


def row_forms(rule: Rule, relation: Relation) -> list[Form]:
    return [form for form in rule.head if isinstance(form, Form) and form.head == relation.name]


@functools.lru_cache(maxsize=64)
def _variable_names(rule: Rule) -> list[str]:
    """By slot. A nested pattern has a made-up name, and may have a written one too."""
    by_slot = {slot: name for name, (slot, _) in sorted(rule.variables.items(), key=_is_written)}
    return [by_slot[slot] for slot in range(len(rule.query.sorts))]


def _is_written(variable: tuple[str, object]) -> bool:
    return " " not in variable[0]


@functools.lru_cache(maxsize=64)
def numbers_in(rule: Rule) -> list[float]:
    """The floats that a rule mentions. Its guards ask for them, and it may break beside them."""
    return sorted({x for x in _literals(rule) if isinstance(x, float) and x == x})


@functools.lru_cache(maxsize=64)
def _lengths(rule: Rule) -> list[int]:
    return sorted({x for x in _literals(rule) if type(x) is int and _LARGE <= x <= _LONGEST})


@functools.lru_cache(maxsize=64)
def asks_for_ranges(rule: Rule) -> bool:
    facts = r"\((lower-bound|upper-bound|no-nan) "
    return any(re.search(facts, str(x)) for x in (*rule.body, *rule.head))


def _literals(rule: Rule) -> Iterator[Any]:
    judging = [x.form for x in rule.guards if _only_judges_cost(rule, x.form)]
    for form in (x for x in (*rule.body, *rule.head) if str(x) not in map(str, judging)):
        for word in _words(form):
            entry = word if isinstance(word, Literal) else rule.language.names.get(str(word))
            if isinstance(entry, Literal | Global):
                yield from entry.value if isinstance(entry.value, tuple) else [entry.value]


def _words(expr: Expr) -> Iterator[Expr]:
    """The names and literals among an expression's arguments."""
    if isinstance(expr, Form):
        for argument in expr.arguments:
            yield from _words(argument)
    else:
        yield expr
