"""One rule: read from its form, checked, and ready to apply to a match."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from satura.ir.graph import Node
from satura.rewrites.helpers.registry import TENSOR, Context
from satura.rewrites.language.declarations import Language, Macro, Operator, Relation
from satura.rewrites.language.expressions import Guard, Match, Scope
from satura.rewrites.language.macros import Expansion
from satura.rewrites.language.onnx_operators import OnnxOperator
from satura.rewrites.language.patterns import Query, split_body
from satura.rewrites.language.syntax import (
    Expr,
    Form,
    Literal,
    Name,
    as_form,
    as_text,
    read_options,
    suggestion,
)

#: From the fewest liberties to the most.
MATH_LEVELS = ("strict", "relaxed", "fast", "approximate")
#: Each rule set, with the phase in which it runs.
SETS = {
    "algebra": "algebra",
    "recognition": "algebra",
    "layout": "layout",
    "kernels": "kernels",
    "fusion": "fusion",
    "portable": "algebra",
    "legalization": "legalization",
    "export": "export",
}
#: Those of native code, and those of a portable model. Both begin with the same one.
PHASES = ("algebra", "layout", "kernels", "fusion")
PORTABLE_PHASES = ("algebra", "legalization", "export")
RULE_COMMANDS = ("rule", "rewrite", "birewrite")
_OPTIONS = (":name", ":math", ":error", ":ruleset", ":also")


class Row(NamedTuple):
    relation: Relation
    values: tuple[Any, ...]


@dataclass
class Outcome:
    """What one match asks of the e-graph."""

    unions: list[tuple[Node, Node]] = field(default_factory=list)
    rows: list[Row] = field(default_factory=list)
    #: Terms that are only to exist, for other rules to find.
    terms: list[Node] = field(default_factory=list)

    def nodes(self) -> list[Node]:
        stated = [x for row in self.rows for x in row.values if isinstance(x, Node)]
        return [*(x for sides in self.unions for x in sides), *stated, *self.terms]


Action = Callable[[Match, Outcome], None]


@dataclass(frozen=True)
class RuleFile:
    """What the rules of one file have in common."""

    set: str
    topic: str
    is_builtin: bool
    #: The names that its `(ruleset ...)` commands declare. They stand for its own set.
    own_sets: frozenset[str] = frozenset()


@dataclass(frozen=True, eq=False)
class Rule:
    name: str
    set: str
    topic: str
    math: str
    phases: frozenset[str]
    is_builtin: bool
    #: As written. `body` and `head` have rewrites, named patterns and named guards written out.
    form: Form
    body: tuple[Expr, ...]
    head: tuple[Expr, ...]
    #: The slot and the sort of each variable. The query's variables come first.
    variables: Mapping[str, tuple[int, str]]
    query: Query
    guards: tuple[Guard, ...]
    actions: tuple[Action, ...]
    slots: int
    #: What the names in its text mean.
    language: Language
    #: At `approximate`, how far its sides may differ. For values above 1 it is relative.
    error: float = 0.0
    #: The ONNX operators outside the standard that its actions write, by their qualified names.
    needs: frozenset[str] = frozenset()

    @property
    def is_native(self) -> bool:
        """Whether it is for native code only."""
        return self.phases.isdisjoint(PORTABLE_PHASES)

    @property
    def is_portable(self) -> bool:
        """Whether it is for portable models only."""
        return self.set == "portable" or self.phases.isdisjoint(PHASES)

    @property
    def file(self) -> str:
        return self.form.source.name

    @property
    def line(self) -> int:
        return self.form.line

    @property
    def has_equation(self) -> bool:
        """Whether it makes tensors equal, and does not only add rows or terms for other rules."""
        return any(isinstance(action, Form) and action.head == "union" for action in self.head)

    @property
    def comment(self) -> str:
        """The comment lines right above the rule."""
        lines = self.form.source.text[: self.form.offset].split("\n")[:-1]
        start = len(lines)
        while start and lines[start - 1].lstrip().startswith(";"):
            start -= 1
        return "\n".join(line.lstrip("; \t") for line in lines[start:])

    def match(self, values: Sequence[Any], context: Context) -> Match:
        """A match with these values for the query's variables."""
        return [*values, *[None] * (self.slots - len(values)), context]

    def failing_guard(self, match: Match) -> Guard | None:
        for guard in self.guards:
            if not guard.holds(match):
                return guard
        return None

    def outcome(self, match: Match) -> Outcome:
        """For a match that passed the guards. Raises one of UNDEFINED, or InvalidIRError."""
        outcome = Outcome()
        for action in self.actions:
            action(match, outcome)
        return outcome


def read_rules(form: Form, file: RuleFile, language: Language) -> list[Rule]:
    """The rule that `form` defines; a birewrite defines two."""
    if len(form.arguments) < 2:
        raise form.error(f"{form.head} needs a left and a right side")
    left, right = form.arguments[:2]
    allowed = _OPTIONS if form.head == "rule" else (*_OPTIONS, ":when")
    options = read_options(form.arguments[2:], allowed)
    if file.is_builtin and not {":name", ":math"} <= options.keys():
        raise form.error("a built-in rule needs :name and :math")
    name = as_text(options[":name"]) if ":name" in options else f"{file.topic}:{form.line}"
    if not name.isprintable() or not 0 < len(name) <= 100:
        raise options.get(":name", form).error("a rule's name is 1 to 100 printable characters")

    if form.head == "rule":
        sides = {name: (as_form(left, "patterns").items, as_form(right, "actions").items)}
    else:
        when = as_form(options[":when"], "guards").items if ":when" in options else ()
        sides = {name: _rewrite(left, right, when, language)}
        if form.head == "birewrite":
            sides[f"{name}-reversed"] = _rewrite(right, left, when, language)

    rule_set, math = file.set, "relaxed"
    if ":ruleset" in options and as_text(options[":ruleset"]) not in file.own_sets - SETS.keys():
        rule_set = _choice(options[":ruleset"], tuple(SETS))
    if ":math" in options:
        math = _choice(options[":math"], MATH_LEVELS)
    error = _error(form, options.get(":error"), math)
    also = options.get(":also", Form(form.source, form.offset, ()))
    others = [_choice(x, tuple(SETS)) for x in (also.items if isinstance(also, Form) else [also])]
    phases = frozenset(SETS[member] for member in (rule_set, *others))

    rules = []
    for name, (body, head) in sides.items():
        expansion = Expansion(language)
        body, head = expansion.body(body), expansion.head(head)
        query, scope, conditions = split_body(body, language)
        guards = scope.guards(conditions)
        actions = tuple(read_action(as_form(action, "an action"), scope) for action in head)
        needs = frozenset(name for action in head for name in _foreign_operators(action, language))
        about = name, rule_set, file.topic, math, phases, file.is_builtin, form, body, head
        rules.append(
            Rule(
                *about, scope.variables, query, guards, actions, scope.size, language, error, needs
            )
        )
    return rules


def read_action(form: Form, scope: Scope) -> Action:
    if form.head == "union":
        left, right = scope.arguments(form, (TENSOR, TENSOR))
        return lambda match, outcome: outcome.unions.append((left(match), right(match)))
    if form.head == "let":
        name, expr = form.exactly(2)
        if not isinstance(name, Name) or name.text in scope.variables:
            raise name.error(f"let needs a new name, not {name}")
        sort, value = scope.expression(expr)
        slot = scope.declare(name.text, sort)
        return lambda match, outcome: match.__setitem__(slot, value(match))
    if form.head in ("set", "delete", "subsume", "panic", "extract"):
        raise form.error(f"{form.head} is not allowed: a rule may only add to the e-graph")
    if isinstance(relation := scope.language.lookup(form), Relation):
        columns = scope.arguments(form, relation.parameters)
        return lambda match, outcome: outcome.rows.append(
            Row(relation, tuple([column(match) for column in columns]))
        )
    term = scope.expression(form, TENSOR)[1]
    return lambda match, outcome: outcome.terms.append(term(match))


def _rewrite(
    left: Expr, right: Expr, when: tuple[Expr, ...], language: Language
) -> tuple[tuple[Expr, ...], tuple[Expr, ...]]:
    if not (isinstance(left, Form) and isinstance(language.lookup(left), Operator | Macro)):
        raise left.error("the side that a rewrite matches must begin with an operator")

    def command(name: str, side: Expr) -> Form:
        at = side.source, side.offset
        return Form(*at, (Name(*at, name), Name(*at, "_ root"), side))

    return (command("=", left), *when), (command("union", right),)


def _foreign_operators(expr: Expr, language: Language) -> Iterator[str]:
    if isinstance(expr, Form):
        if isinstance(entry := language.find(expr), OnnxOperator) and not entry.is_standard:
            yield entry.qualified_name
        for argument in expr.arguments:
            yield from _foreign_operators(argument, language)


def _error(form: Form, stated: Expr | None, math: str) -> float:
    if (stated is None) == (math == "approximate"):
        raise (stated or form).error(":math approximate and :error go together")
    if stated is None:
        return 0.0
    if not (
        isinstance(stated, Literal) and isinstance(stated.value, float) and 0 < stated.value < 1
    ):
        raise stated.error(f"expected an error between 0.0 and 1.0, found {stated}")
    return stated.value


def _choice(expr: Expr, choices: tuple[str, ...]) -> str:
    if (text := as_text(expr)) not in choices:
        hint = suggestion(text, set(choices))
        raise expr.error(f"expected one of {', '.join(choices)}, found {text}{hint}")
    return text
