"""Tells a disagreement between oracles from a fault, when a form differs from ONNX Runtime.

The interpreter shares its importer with the compiler, so its agreement alone does not clear a form.
`onnx.reference` shares nothing with either.
"""

from __future__ import annotations

import warnings
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from satura._verify.departures import departures
from satura._verify.reference import Case
from satura.onnx_io import Model, to_proto

#: `onnx.reference` is slow. With more weights than this, a known departure is taken as the cause.
_SMALL_MODEL_BYTES = 1 << 20


@dataclass(frozen=True)
class Ruling:
    description: str
    #: Whether the form is shown to be right, and not only that ONNX Runtime may be wrong.
    confirms: bool


class Arbiter:
    def __init__(self, model: Model, original: Callable[[], Model]) -> None:
        """`original` gives the model as an oracle is to run it."""
        self._model, self._original = model, original
        self._answers: dict[str, list[Any] | None] = {}

    def rule(
        self,
        case: Case,
        position: int,
        actual: Any,
        agree: Callable[[Any, Any], bool],
        is_interpreted: bool,
    ) -> Ruling | None:
        """None is a fault. `is_interpreted` says that the interpreter gives `actual` too."""
        name = self._model.proto.graph.output[position].name
        is_empty = all(getattr(x, "size", 1) == 0 for x in (actual, case.outputs[position]))
        known = list(departures(self._model, name, is_empty)) if is_interpreted else []
        subject = f"output {name!r} differs from ONNX Runtime's"
        cause = f"; {known[0].description}" if known else ""
        is_slow = known and self._model.weight_bytes > _SMALL_MODEL_BYTES
        answers = None if is_slow else self._answer(case)

        if answers is not None:
            sides_with_oracle = agree(answers[position], case.outputs[position])
            if agree(actual, answers[position]) and (known or not sides_with_oracle):
                return Ruling(f"{subject} and agrees with onnx.reference{cause}", confirms=True)
            if sides_with_oracle:
                known = [x for x in known if x.is_shared]
            elif is_interpreted and not known:
                return Ruling(f"{subject}, and onnx.reference from both", confirms=False)
        if not known:
            return None
        return Ruling(f"{subject} and agrees with the interpreter; {known[0].description}", True)

    def _answer(self, case: Case) -> list[Any] | None:
        if case.sample.label not in self._answers:
            self._answers[case.sample.label] = self._evaluate(case)
        return self._answers[case.sample.label]

    def _evaluate(self, case: Case) -> list[Any] | None:
        from onnx.reference import ReferenceEvaluator  # a third of a second, and seldom needed

        try:
            with warnings.catch_warnings(), np.errstate(all="ignore"):
                warnings.simplefilter("ignore")
                evaluator = ReferenceEvaluator(to_proto(self._original()))
                outputs = evaluator.run(None, dict(case.sample.feeds))
        except Exception:  # its errors share no base
            return None
        return [np.asarray(x) if isinstance(x, np.generic) else x for x in outputs]
