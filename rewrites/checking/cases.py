"""The `case` command of rule tests: one match of one rule, and near misses derived from it.

Each match and each miss has an e-graph of its own, so that facts about readers hold of it alone.
"""

from __future__ import annotations

import contextlib
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from satura.ir import ops
from satura.ir.copying import replaced
from satura.ir.errors import InvalidIRError, OptionError
from satura.ir.graph import Graph, Node, postorder
from satura.rewrites.checking.scripts import (
    Machine,
    diagnosis,
    holds,
    run_portable,
    seeded_weight,
    with_globals,
)
from satura.rewrites.engine.saturation import Saturated, Saturation
from satura.rewrites.engine.statistics import RuleStatistics
from satura.rewrites.helpers.registry import TENSOR
from satura.rewrites.language.declarations import Global, Language
from satura.rewrites.language.expressions import Scope
from satura.rewrites.language.rule import PHASES, Rule
from satura.rewrites.language.rulebook import RuleBook
from satura.rewrites.language.syntax import Expr, Form, Name, as_form, as_text, parse, read_file

_MATCHED = "$ matched"  # the space keeps it apart from any name that can be written


@dataclass(frozen=True)
class Case:
    form: Form
    rule: Rule
    #: The rule, those that `with` names, and all that only add rows.
    book: RuleBook
    language: Language
    term: Node
    #: A pattern that the term must come to equal.
    result: Expr
    misses: Sequence[Form]
    machine: Machine

    def run(self) -> Counter[str]:
        """Raises RuleError if the case fails. Gives the guards that turned something away."""
        refusals = self._statistics(self.run_match()).refusals.copy()
        for miss in self.misses:
            if miss.head in ("but-target", "but-precision"):
                outputs, machine = [self.term], self.machine.changed(miss, self.language)
            else:
                outputs, machine = self._outputs(miss), self.machine
            with self._saturation(outputs, machine) as saturation:
                statistics = self._statistics(saturation)
                if statistics.matches or statistics.dropped:
                    raise miss.error(f"{self.rule.name} applies to this: {miss}")
                refusals += statistics.refusals
        return refusals

    def run_match(self) -> Saturated:
        at = self.form.source, self.form.offset
        equation = Form(*at, (Name(*at, "="), Name(*at, _MATCHED), self.result))
        language = self.language.copy()
        language.names[_MATCHED] = Global(TENSOR, self.term)
        with self._saturation([self.term], self.machine) as saturation:
            statistics = self._statistics(saturation)
            is_equal = holds(Form(*at, (Name(*at, "check"), equation)), saturation, language)
            if not (is_equal and statistics.matches) or statistics.dropped:
                problem = f"{self.rule.name} does not give {self.result}"
                raise self.form.error(problem + diagnosis(saturation))
            return saturation.result({})

    @contextlib.contextmanager
    def _saturation(self, outputs: Sequence[Node], machine: Machine) -> Iterator[Saturation]:
        inputs = tuple(node for node in postorder(outputs) if isinstance(node.op, ops.Input))
        graph = Graph(inputs, tuple(outputs), tuple(f"y{at}" for at in range(len(outputs))))
        with contextlib.closing(Saturation(graph, self.book)) as saturation:
            if PHASES[0] in self.rule.phases:
                saturation.run(PHASES[0], self.book.rules)
            elif not self.rule.is_native:
                run_portable(saturation, self.book.rules)
            else:
                machine.run(saturation, self.book.rules)
            yield saturation

    def _statistics(self, run: Saturation | Saturated) -> RuleStatistics:
        rules = run.rules if isinstance(run, Saturation) else run.statistics.rules
        return rules.get(self.rule.name, RuleStatistics())

    def _outputs(self, miss: Form) -> list[Node]:
        """Those of the graph that a near miss describes."""
        terms = [_tensor(x, self.language) for x in miss.arguments]
        inputs = [node for node in postorder([self.term]) if isinstance(node.op, ops.Input)]
        match miss.head:
            case "miss":
                return terms
            case "but-shared":
                return [self.term, *terms]
            case "but-rounded":
                return [ops.Unary(ops.UnaryFn.FLOOR)(self.term)]
            case "but":
                changes = dict(zip(terms[::2], terms[1::2]))
            case "but-constant":
                changes = {x: seeded_weight(str(x.op), x.tensor) for x in terms or inputs}
            case "but-varying":
                changes = {x: ops.Input(f"varying{at}", x.type)() for at, x in enumerate(terms)}
            case _:
                raise miss.error(f"{miss.head or 'this'} is not a kind of near miss")
        try:
            return [replaced(self.term, changes)]
        except InvalidIRError as error:
            raise miss.error(str(error)) from None


def read_cases(path: Path, book: RuleBook) -> list[Case]:
    forms = parse(read_file(path))
    language = with_globals(forms, book)
    common = [form for form in forms if form.head == "with"]
    cases, machine = [], Machine()
    for form in forms:
        if form.head in ("target", "precision"):
            machine = machine.changed(form, language)
        elif form.head == "case":
            cases.append(_case(form, common, book, language, machine))
    return cases


def _case(
    form: Form, common: list[Form], book: RuleBook, language: Language, machine: Machine
) -> Case:
    if len(form.arguments) < 3:
        raise form.error("a case needs a rule's name, a term and what it becomes")
    name, term, result = form.arguments[:3]
    rule = next((rule for rule in book.loaded if rule.name == as_text(name)), None)
    if rule is None:
        raise name.error(f"there is no rule {name}")
    clauses = [*common, *(as_form(x, "a near miss") for x in form.arguments[3:])]
    chosen = [rule, *(other for other in book.loaded if not other.has_equation)]
    for other in [x for clause in clauses if clause.head == "with" for x in clause.arguments]:
        try:
            chosen += book.named(as_text(other))
        except OptionError as error:
            raise other.error(str(error)) from None
    misses = [clause for clause in clauses if clause.head != "with"]
    tensor = _tensor(term, language)
    return Case(form, rule, book.only(chosen), language, tensor, result, misses, machine)


def _tensor(expr: Expr, language: Language) -> Node:
    return Scope(language).constant(expr, TENSOR)[1]
