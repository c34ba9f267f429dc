"""Runs a rule test: an .egg file that builds terms, runs rules, and checks what became equal."""

from __future__ import annotations

import contextlib
import dataclasses
import re
import zlib
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from satura.ir import dims, ops
from satura.ir.dtypes import Array, DType
from satura.ir.graph import Graph, Node, Op, postorder
from satura.ir.profile import ANY, Profile
from satura.ir.target.files import resolve_target
from satura.ir.types import TensorType
from satura.rewrites.engine.saturation import Saturated, Saturation
from satura.rewrites.helpers.registry import TENSOR, Context, Function
from satura.rewrites.language.declarations import Global, Language
from satura.rewrites.language.expressions import Scope
from satura.rewrites.language.files import builtin_language
from satura.rewrites.language.patterns import split_body
from satura.rewrites.language.rule import MATH_LEVELS, PHASES, Rule
from satura.rewrites.language.rulebook import RuleBook
from satura.rewrites.language.syntax import Form, as_form, as_text, parse, read_file

_TARGETS = {"avx512": "x86-64-avx512", "avx2": "x86-64-avx2", "neon": "aarch64-neon"}
_MAX_MATCHES = 1_000_000


@dataclasses.dataclass(frozen=True)
class Machine:
    """What the native phases of a test compile for."""

    target: str = "avx512"
    precision: DType = DType.F32

    def changed(self, form: Form, language: Language) -> Machine:
        """By a form that names a target or a precision."""
        (argument,) = form.exactly(1)
        if form.head.endswith("target"):
            return Machine(as_text(argument), self.precision)
        return Machine(self.target, Scope(language).constant(argument, "DType")[1])

    def run(self, saturation: Saturation, rules: Sequence[Rule]) -> None:
        saturation.run(PHASES[0], rules)
        target = resolve_target(_TARGETS.get(self.target, self.target))
        for phase in PHASES[1:]:
            saturation.run(phase, rules, target, self.precision)


def run_portable(saturation: Saturation, rules: Sequence[Rule]) -> None:
    """For a profile that has every operator, and ranks up to 4."""
    operators = frozenset({ANY}).union(*(rule.needs for rule in rules))
    saturation.run(PHASES[0], rules)
    saturation.run_portable(rules, Profile(operators=operators, max_rank=4))


def run_script(path: Path, rulebook: RuleBook, default: Sequence[Rule]) -> Saturated:
    """Raises RuleError at the first check that goes wrong. A bare `(run)` runs `default`.

    Every `let` is in the input graph from the start, and those that no other reads are its outputs.
    """
    forms = parse(read_file(path))
    language = with_globals(forms, rulebook)
    named = list(_tensors(language).values())
    read = {x for node in postorder(named) for x in node.inputs}
    outputs = tuple(dict.fromkeys(node for node in named if node not in read))
    inputs = tuple(node for node in postorder(named) if isinstance(node.op, ops.Input))
    graph = Graph(inputs, outputs, tuple(f"y{at}" for at in range(len(outputs))))

    machine, math = Machine(), MATH_LEVELS[-1]
    with contextlib.closing(Saturation(graph, rulebook)) as saturation:
        for form in forms:
            if form.head == "run":
                names = list(map(as_text, form.arguments))
                chosen = [r for name in names for r in rulebook.named(name)] if names else default
                rules = rulebook.only(chosen).up_to(math).rules
                is_portable = any(rule.is_portable for rule in rules)
                (run_portable if is_portable else machine.run)(saturation, rules)
            elif form.head == "math":
                math = as_text(form.exactly(1)[0])
            elif form.head in ("precision", "target"):
                machine = machine.changed(form, language)
            elif form.head == "check":
                if not holds(form, saturation, language):
                    raise form.error(f"this check failed: {form}{diagnosis(saturation)}")
            elif form.head == "fail":
                check = as_form(form.exactly(1)[0], "a check")
                if check.head != "check" or holds(check, saturation, language):
                    raise form.error(f"this is not a check that fails: {check}")
            elif form.head not in ("let", "case", "with"):  # see cases.py
                raise form.error(f"{form.head} is not a command of rule tests")
        return saturation.result({})


def holds(check: Form, saturation: Saturation, language: Language) -> bool:
    query, scope, conditions = split_body(check.arguments, language)
    guards = scope.guards(conditions)
    saturation.show(saturation.views_for([query]))
    context = dataclasses.replace(saturation.context, same=_Classes(saturation).same)
    saturation.egraph.search_for([query])
    for numbers in saturation.egraph.new_matches(_MAX_MATCHES).get(query) or ():
        values = saturation.egraph.values(query, numbers)
        match = [*values, *[None] * (scope.size - len(values)), context]
        if all(guard.holds(match) for guard in guards):
            return True
    return False


class _Classes:
    """Finds the e-class of any node, term or not."""

    def __init__(self, saturation: Saturation) -> None:
        self._terms = saturation.terms
        self._classes = dict(zip(self._terms.nodes, saturation.egraph.representatives()))
        self._by_enode = {self._enode(node): at for node, at in self._classes.items()}

    def same(self, a: Node, b: Node) -> bool:
        return a is b or ((found := self._find(a)) is not None and found == self._find(b))

    def _find(self, node: Node) -> int | None:
        if node not in self._classes:
            node = self._terms.with_same_value(node)
        if node in self._classes:
            return self._classes[node]
        return self._by_enode.get(self._enode(node))

    def _enode(self, node: Node) -> tuple[Op, tuple[int | None, ...]]:
        return node.op, tuple(map(self._find, node.inputs))


def diagnosis(saturation: Saturation) -> str:
    lines = [""]
    for name, rule in saturation.rules.items():
        notes = [f"{count} refused by {guard}" for guard, count in rule.refusals.items()]
        if rule.dropped:
            notes.append(f"first type error: {rule.drop_reason}")
        lines.append("; ".join([f"{name}: {rule.matches} applied", *notes]))
    return "\n  ".join(lines)


def with_globals(forms: Sequence[Form], rulebook: RuleBook) -> Language:
    language, context = builtin_language().copy(), Context()
    language.definitions.update(rulebook.definitions)
    for name, make in ("input", _input), ("weight", _weight):
        language.names[name] = (Function(("String", "String"), TENSOR, make),)
    language.names["full"] = (Function(("f64", "String"), TENSOR, _full),)
    own: set[str] = set()
    for form in forms:
        if form.head == "let":
            label, expr = form.exactly(2)
            if (name := as_text(label)) in own or not name.startswith("$"):
                raise label.error(f"let needs a new name that begins with $, not {label}")
            value = Global(*Scope(language).constant(expr, None, context))
            own.add(name)
            # A test's names win, so that a new built-in one can never break it. The built-in
            # entry goes first, since the graph's outputs follow the order of the entries.
            language.names.pop(name, None)
            language.names[name] = value
    return language


def _tensors(language: Language) -> dict[str, Node]:
    entries = language.names.items()
    return {name: x.value for name, x in entries if isinstance(x, Global) and x.sort == TENSOR}


def _input(name: str, type: str) -> Node:
    return ops.Input(name, _tensor_type(type))()


def _full(value: float, type: str) -> Node:
    tensor = _tensor_type(type)
    return ops.constant(np.full(tensor.extents, value), tensor.dtype)


def _weight(name: str, type: str) -> Node:
    return seeded_weight(name, _tensor_type(type))


def seeded_weight(name: str, tensor: TensorType) -> Node:
    """Values of either sign, away from 0 and 1, that depend only on the name."""
    random = np.random.default_rng(zlib.crc32(name.encode()))
    values: Array = random.uniform(2, 8, tensor.extents) / (8 if tensor.dtype.is_float else 1)
    if tensor.dtype is DType.BOOL:
        values = values > 5
    elif tensor.dtype.is_float or tensor.dtype.is_signed:
        values = values * random.choice([-1, 1], tensor.extents)
    return ops.constant(np.asarray(values).astype(tensor.dtype.numpy))


def _tensor_type(text: str) -> TensorType:
    """Reads `f32[batch,3]`."""
    if not (match := re.fullmatch(r"(\w+)\[([\w, ]*)\]", text)):
        raise ValueError(text)
    sizes = match[2].replace(",", " ").split()
    return TensorType(
        DType(match[1]), tuple(int(n) if n.isdigit() else dims.symbol(n) for n in sizes)
    )
