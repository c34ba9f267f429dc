"""Measures how far rounding alone moves the original model's outputs.

ArgMax, Floor, a comparison or requantization can turn a last-digit change into a large one. A
result cannot be blamed for a difference that the original model makes of its own rounding.
"""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from satura._verify.comparison import magnitude
from satura._verify.reference import Case
from satura.ir.errors import Error
from satura.ir.interface import Runner
from satura.onnx_io import Model

_TRIALS = 3


class Noise:
    def __init__(self, model: Model, load: Callable[[Model], Runner], rounding: float) -> None:
        """`load` is the oracle, and `rounding` the relative change that counts as rounding."""
        self._model, self._load, self._rounding = model, load, rounding
        self._outputs: dict[str, list[list[Any]]] = {}

    def outputs(self, case: Case) -> list[list[Any]]:
        """For each trial, the outputs with the inputs and the weights moved by a rounding error."""
        if case.sample.label not in self._outputs:
            trials = (self._trial(case, np.random.default_rng(seed)) for seed in range(_TRIALS))
            self._outputs[case.sample.label] = [x for x in trials if x is not None]
        return self._outputs[case.sample.label]

    def _trial(self, case: Case, random: np.random.Generator) -> list[Any] | None:
        # A weight of a few elements may be the scale of a Resize or the step of a Range.
        large = {name: x for name, x in self._model.weights.items() if x.size > 8}
        weights = {**self._model.weights, **self._moved(large, random)}
        try:
            run = self._load(dataclasses.replace(self._model, weights=weights))
            return run(self._moved(case.sample.feeds, random))
        except Error:
            return None

    def _moved(self, values: Mapping[str, Any], random: np.random.Generator) -> dict[str, Any]:
        def moved(value: Any) -> Any:
            # Whole numbers, such as a mask's, have no rounding error.
            if not magnitude(value) or np.array_equal(value, np.rint(value)):
                return value
            factors = 1 + random.uniform(-self._rounding, self._rounding, value.shape)
            return np.asarray(value * factors).astype(value.dtype)

        return {name: moved(value) for name, value in values.items()}
