"""What rule authors ask of the compiler. Their rules run in a child process, as in any job."""

from __future__ import annotations

import importlib.util
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import TypeVar

from satura._api.options import Options
from satura._api.request import request_for
from satura._driver.estimates import estimates_for
from satura._driver.isolation import ChildDied, call_in_child
from satura._driver.native import typed_for
from satura._driver.portable import import_for
from satura._driver.recipe import Recipe
from satura._driver.search import contained, saturate_by
from satura.ir.cost import CostModel
from satura.ir.errors import OptionError, RuleError
from satura.ir.graph import Graph
from satura.lowering import NativeCost
from satura.onnx_io import PortableCost, import_graph, load_model
from satura.onnx_io.loader import ModelSource
from satura.onnx_io.obstacles import waiting_obstacles
from satura.rewrites import Explainer, RuleBook, for_native_code, load_rules, neighbourhood
from satura.rewrites.checking import Verdict, check_rules
from satura.rewrites.explain.explanation import RuleExplanation
from satura.rewrites.explain.neighbourhood import EClass
from satura.rewrites.language.files import BUILTIN_FOLDER
from satura.rewrites.language.rule import MATH_LEVELS, Rule

T = TypeVar("T")

_BUILTIN = BUILTIN_FOLDER.resolve()
_CHECK_SECONDS = 60
_CHECK_SECONDS_PER_RULE = 20


@dataclass(frozen=True)
class Explanation:
    #: Whether it is about native code. Only a model that is compiled ahead can be explained so.
    is_native: bool
    rules: list[RuleExplanation]
    extra_rules: list[str]
    #: A sentence on each rule that kept the search from an end.
    growth: list[str]


def explain(
    source: ModelSource, options: Options, rule: str | None, node: str | None
) -> Explanation:
    """Every rule, or those that `rule` names, or those that matched at the ONNX node `node`."""
    return _ask(source, options, partial(_explain, rule, node))


def egraph_around(source: ModelSource, options: Options, node: str) -> list[EClass]:
    return _ask(source, options, partial(_around, node))


def _explain(rule: str | None, node: str | None, explainer: Explainer, native: bool) -> Explanation:
    if rule is not None:
        found = explainer.rules(rule, node)
    else:
        found = explainer.overview() if node is None else explainer.node(node)
    extra = [x.name for x in explainer.rulebook.loaded if not x.is_builtin]
    return Explanation(native, found, extra, explainer.saturated.statistics.growth)


def _around(node: str, explainer: Explainer, native: bool) -> list[EClass]:
    return neighbourhood(explainer, node)


def _ask(source: ModelSource, options: Options, question: Callable[[Explainer, bool], T]) -> T:
    recipe = request_for(options).recipe
    model = recipe.defining(load_model(source))
    graph = import_graph(model, options.shapes, model.defaults)
    cost_model: CostModel
    if native := options.native and not waiting_obstacles(graph):
        estimates = estimates_for(graph, {})
        graph = typed_for(recipe, for_native_code(graph, recipe.rulebook))
        cost_model = NativeCost(recipe.target, estimates)
    else:
        graph, cost_model = (
            import_for(recipe, model, options.shapes),
            PortableCost(model, recipe.profile),
        )
    try:
        return contained(_answer, graph, cost_model, native, question, recipe=recipe)
    except ChildDied as death:
        raise RuleError(f"an extra rule {death}; `satura optimize` finds out which") from None


def _answer(
    graph: Graph,
    cost_model: CostModel,
    native: bool,
    question: Callable[[Explainer, bool], T],
    recipe: Recipe,
) -> T:
    saturated = saturate_by(recipe, graph, cost_model, keep_detours=True)
    return question(Explainer(saturated, recipe.rulebook, cost_model, recipe.budget), native)


def check_files(
    files: Sequence[Path], examples: Sequence[Path], seed: int, prove: bool = False
) -> list[Verdict]:
    """A verdict on each rule of `files`, or on each built-in rule if there is no file."""
    book = load_rules(files, math=MATH_LEVELS[-1])
    count = len(_rules_in(book, files))
    if not count and not book.definitions:
        raise RuleError(f"there is no rule in {', '.join(map(str, files))}")
    if prove and not importlib.util.find_spec("z3"):
        raise OptionError(
            "--prove needs Z3, which is satura's extra `prove`: pip install z3-solver"
        )
    models = sum(path.suffix.lower() == ".onnx" for path in examples)
    each = _CHECK_SECONDS_PER_RULE * (1 + 2 * models + 4 * prove)
    try:
        seconds = _CHECK_SECONDS * (1 + models + 2 * prove) + each * count
        return call_in_child(_check, files, examples, seed, prove, seconds=seconds)
    except ChildDied as death:
        raise RuleError(f"checking the rules {death}") from None


def _check(
    files: Sequence[Path], examples: Sequence[Path], seed: int, prove: bool
) -> list[Verdict]:
    book = load_rules(files, math=MATH_LEVELS[-1])
    rules, models = _rules_in(book, files), {}
    for path in (x for x in examples if x.suffix.lower() == ".onnx"):
        model = replace(load_model(path), definitions=book.definitions)
        models[str(path)] = import_graph(model, None, model.defaults)
    tests = [path for path in examples if str(path) not in models]
    prover = importlib.import_module("satura.rewrites.proving").prove if prove else None
    return check_rules(book, rules, tests, seed, models=models, prove=prover)


def _rules_in(book: RuleBook, files: Sequence[Path]) -> list[Rule]:
    """The files may be built-in ones, which are known by their set and their name."""
    found = (x for path in files for x in (path.rglob("*.egg") if path.is_dir() else [path]))
    builtin = {
        f"{x.parent.name}/{x.name}" for x in map(Path.resolve, found) if _BUILTIN in x.parents
    }
    return [
        rule for rule in book.loaded if not files or not rule.is_builtin or rule.file in builtin
    ]
