"""Runs a model in ONNX Runtime as it is written, so that no fused kernel's rounding counts."""

from __future__ import annotations

from satura._verify.oracles import in_onnx_runtime
from satura._verify.randomness import has_random_nodes, with_draws_from_table
from satura.ir.interface import Runner
from satura.onnx_io import Model


def runner_of(model: Model) -> Runner:
    """Every model gets the same random numbers."""
    return in_onnx_runtime(with_draws_from_table(model) if has_random_nodes(model) else model)
