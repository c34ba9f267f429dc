"""The step before saturation: folds the float model, verifies that, and quantizes it."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from satura._driver.driver import Driver
from satura._driver.job import Portable, Quantized, Request
from satura._driver.portable import build_portable
from satura._driver.recipe import Recipe
from satura._driver.rejection import without_false_rules
from satura._driver.verifying import verifier_for
from satura._quantize.opsets import with_opset
from satura._quantize.step import Goal, check_quantizable, quantize
from satura._verify.values import Draw
from satura._verify.verdicts import Check, RejectedRule
from satura._verify.verifier import Verifier
from satura.ir.graph import Graph
from satura.ir.interface import Feeds
from satura.ir.profile import STANDARD
from satura.onnx_io import Model, input_types
from satura.onnx_io.interface import interface_of
from satura.onnx_io.loader import ModelSource

_GENERATED_SAMPLES = 4
#: Rules that speed up a float model, but would leave more values to round, or hide an Add.
_FOR_FLOATS = ("portable/channels", "onnx-sum-before-norm")


def quantize_model(
    source: ModelSource, model: Model, graph: Graph, request: Request, samples: Sequence[Feeds]
) -> tuple[Model, Quantized, tuple[RejectedRule, ...]]:
    """With the rules that folding showed to be false. All of `samples` calibrate."""
    assert request.quantize
    interface = interface_of(model, input_types(model, request.shapes))
    goal = Goal(request.quantize, request.max_quantization_loss, [*map(interface.accept, samples)])
    # Rounding is about to change in any case, and folding a BatchNormalization changes it.
    math = "relaxed" if request.recipe.math == "strict" else request.recipe.math
    criteria = replace(request.criteria, verify=True)
    verifier = verifier_for(source, model, graph, replace(request, criteria=criteria))

    def fold(recipe: Recipe) -> Portable:
        build, _ = build_portable(graph, model, recipe, Driver())
        check_quantizable(build.model, goal)
        if not request.criteria.verify:
            return Portable(build, Check(passed=None))
        return Portable(build, verifier.check_portable(with_opset(build.model, goal.scheme.opset)))

    # The profile is for the quantized model.
    plain = replace(request.recipe, math=math, profile=STANDARD).without(_FOR_FLOATS)
    folded, _, rejected = without_false_rules(
        "float model, as prepared for quantization,",
        fold,
        plain,
    )
    generated = () if samples else _generated(verifier)
    quantized, outcome = quantize(folded.build.model, goal, generated)
    return quantized, Quantized(outcome, folded), rejected


def _generated(verifier: Verifier) -> Sequence[Feeds] | str:
    """Inputs that the model accepts, as like real ones as there are, or why there are none."""
    if isinstance(reference := verifier.reference, str):
        return reference
    samples = [case.sample for case in reference.cases + reference.further]
    usual = [x for x in samples if x.draw is Draw.MIXED and x.is_telling] or samples[:1]
    return [x.feeds for x in usual[:_GENERATED_SAMPLES]]
