"""Turns a caller's options into the request that the pipeline takes."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from satura._api.options import Options
from satura._driver.job import Request
from satura._driver.recipe import Recipe
from satura._verify.verifier import Criteria
from satura.ir.interface import Feeds
from satura.ir.profile import resolve_profile
from satura.ir.target.files import resolve_target
from satura.onnx_io import Limits
from satura.rewrites import Budget
from satura.rewrites.language.loading import read_rule_files


def request_for(
    options: Options, samples: Sequence[Feeds] = (), limits: Limits | None = None
) -> Request:
    """Reads the target file and the rule files, once for the whole job."""
    budget: dict[str, Any] = {
        "iterations": options.max_iterations,
        "nodes": options.max_enodes,
        "seconds": options.max_seconds,
    }
    recipe = Recipe(
        target=resolve_target(options.target),
        math=options.math,
        precision=options.precision,
        rule_files=tuple(read_rule_files(options.rules)),
        disable=options.disable,
        budget=Budget(**{name: value for name, value in budget.items() if value is not None}),
        fallback=options.fallback,
        tune=options.tune,
        limits=limits or Limits(),
        profile=resolve_profile(options.profile),
    )
    criteria = Criteria(
        options.verify,
        options.precision,
        options.tolerance,
        samples,
        options.sample_shapes or {},
        options.math,
    )
    quantization = options.quantize, options.max_quantization_loss
    return Request(options.shapes, options.native, recipe, criteria, *quantization, options.measure)
