"""Verifies the forms of one job against its original model."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from itertools import chain
from typing import Protocol

from satura._verify.arbiter import Arbiter
from satura._verify.checker import Checker
from satura._verify.comparison import tolerance_for
from satura._verify.extra import ExtraSamples
from satura._verify.judge import Judge
from satura._verify.noise import Noise
from satura._verify.operands import loses_a_past
from satura._verify.oracles import in_onnx_runtime
from satura._verify.randomness import (
    has_random_nodes,
    unpinned_outputs,
    with_draws_from_table,
    with_pinned_draws,
)
from satura._verify.reference import Case, NoReference, Oracle, Reference, consult
from satura._verify.retest import SAMPLES, Retest
from satura._verify.samples import Sample, Sampler, Shapes
from satura._verify.sizes import FurtherSamples
from satura._verify.verdicts import Check, Verification
from satura.ir.errors import Error, InputError, UnsupportedError
from satura.ir.estimates import Estimate
from satura.ir.graph import Graph
from satura.ir.interface import Feeds, Interface, Runner
from satura.ir.interpreter import Step
from satura.ir.queries import nested_nodes
from satura.ir.target import host
from satura.ir.widening import is_float16
from satura.onnx_io import Model, import_graph
from satura.onnx_io.headers import custom_operators
from satura.onnx_io.loader import ModelSource
from satura.runtime.context import draws_pinned

#: The tolerance where rules may replace functions by approximations.
_APPROXIMATE_LIMIT = 1e-2


class InInterpreter(Protocol):
    def __call__(
        self, model: Model, step: Step, fallback: bool = False, widened: bool = False
    ) -> Runner: ...


@dataclass(frozen=True)
class Criteria:
    """How a job is to be verified."""

    verify: bool
    #: The type in which native code may multiply, which widens the default tolerance.
    precision: str
    tolerance: float | None
    #: The user's own inputs, in place of generated ones.
    samples: Sequence[Feeds]
    sample_shapes: Shapes
    #: The level of the rules. `fast` does not promise accuracy on harsh data or in small elements.
    math: str
    #: Whether native code keeps float32 between float16 operators, as an oracle then must.
    widened: bool = False

    @property
    def promises_accuracy(self) -> bool:
        return self.math in ("strict", "relaxed")

    @property
    def typical_shapes(self) -> Shapes:
        """What the user has shown of the shapes that the model will meet."""
        first = self.samples[0] if self.samples and isinstance(self.samples[0], Mapping) else {}
        return {name: x.shape for name, x in first.items() if hasattr(x, "shape")} | dict(
            self.sample_shapes
        )


class Verifier:
    """The reference is computed once, however many candidates are checked against it."""

    def __init__(
        self,
        source: ModelSource | None,
        model: Model,
        graph: Graph,
        interface: Interface,
        criteria: Criteria,
        in_interpreter: InInterpreter,
        typical: Estimate,
    ) -> None:
        """`graph` is `model` as imported, and `typical` the sizes that kernels are chosen for."""
        self._model, self._graph, self._criteria = model, graph, criteria
        self._in_interpreter, given = in_interpreter, criteria.samples
        self._source = source
        # Only the interpreter runs a custom operator, and it may need help with other nodes.
        interpreted = partial(
            in_interpreter,
            step=with_pinned_draws,
            fallback=bool(custom_operators(model)),
            widened=criteria.widened,
        )
        self._oracles = (
            Oracle("ONNX Runtime", _in_onnx_runtime, self._original_in_onnx_runtime),
            Oracle("the NumPy interpreter", interpreted, partial(interpreted, model)),
        )
        self._arbiter = Arbiter(model, partial(_pinned, model))
        self._interface, self._typical = interface, typical
        self._checkers: dict[tuple[str, bool], Checker] = {}
        self._given = [Sample(f"given #{i}", interface.accept(x)) for i, x in enumerate(given, 1)]
        self._sampler = Sampler(interface, graph, model.defaults, criteria.sample_shapes)

    @cached_property
    def reference(self) -> Reference | str:
        """The original model's answers, or why there are none."""
        if not self._criteria.verify:
            return "verification is turned off"
        if reason := self._why_no_samples():
            return reason
        try:
            return consult(self._oracles, self._attempts, None if self._given else self._more)
        except NoReference as error:
            return str(error)

    def check_portable(self, portable: Model) -> Check:
        """It must run wherever the original did."""
        if isinstance(self.reference, str):
            return Check(passed=None, reason=self.reference)
        try:
            runner = self.reference.oracle.load(portable)
        except Error as error:
            if not (custom := custom_operators(portable)):
                return Check(passed=False, reason=f"it does not load: {error}", cause="error")
            if opaque := [name for name, x in custom.items() if x.is_opaque]:
                return Check(passed=None, reason=f"nothing here can run {opaque[0]}")
            # They are meant for another runtime, so their definitions stand in for them.
            widened = self._criteria.widened
            runner = self._in_interpreter(portable, with_pinned_draws, True, widened)
        return self._checker(self.reference, "f32").check(runner)

    def check_native(self, runner: Runner, at_all_sizes: bool) -> Check:
        if isinstance(self.reference, str):
            return Check(passed=None, reason=self.reference)
        is_wide = self._criteria.widened and any(map(is_float16, nested_nodes(self._graph)))
        checker = self._checker(self.reference, self._criteria.precision, is_wide)
        with draws_pinned():
            return checker.check(runner, at_all_sizes)

    def conclude(
        self, portable: Check, native: Check | None, held: Iterable[Check]
    ) -> Verification:
        """`held` are the checks of what the result holds now, which decide the verdict."""
        if isinstance(self.reference, str):
            return Verification(
                passed=None, reason=self.reference, portable=portable, native=native
            )
        held = list(held)
        doubt = next((check.reason for check in held if not check.passed), None)
        return Verification(
            passed=None if doubt else True,
            reason=doubt,
            oracle=self.reference.oracle.name,
            samples=len(self.reference.cases) + len(self.reference.further),
            portable=_as_reported(portable),
            native=native and _as_reported(native),
            proven=min((check.proven for check in held if check.metric), default=0),
        )

    def typical_samples(self) -> Iterator[Sample]:
        """Inputs to time the model with, in case it refuses some: the most like real ones first."""
        if reason := self._why_no_samples():
            raise InputError(reason)
        sampler, wanted = self._sampler, self._criteria.sample_shapes
        if self._given:
            yield from sorted(self._given, key=lambda x: not x.has_shapes(wanted))
            return
        candidates = sampler.candidates()
        if sizes := self._further(sampler):
            typical = sizes.typical(candidates[0], wanted)
            candidates = [*typical, *sizes.solved(candidates[0], wanted), *candidates]
        for shapes in candidates:
            yield sampler.sample(shapes)
            yield sampler.narrowed().sample(shapes)

    def _why_no_samples(self) -> str | None:
        undrawable = [value for value in self._interface.inputs if value.dtype is None]
        if not undrawable or self._given:
            return None
        value = undrawable[0]
        return f"no sample can be drawn for {value.name!r} ({value.type}); give your own inputs"

    def _original_in_onnx_runtime(self) -> Runner:
        if loses_a_past(self._graph):
            raise UnsupportedError("it cannot attend to a past without an output for the present")
        pinned = _pinned(self._model)
        source = self._source if pinned is self._model else None
        # The compiler works meanwhile, and needs a core. It may be done before the next model is.
        return in_onnx_runtime(pinned, source, max(host.usable_cores() - 1, 1))

    def _more(self, first: Sample, ask: Callable[[Sample], Case | None]) -> Iterator[Case]:
        accepted, sampler = [first], self._sampler
        if not first.is_telling:  # an operator that satura cannot read may take indices
            sampler = sampler.narrowed()
            if case := ask(sampler.sample(first.shapes)):
                yield case
        if sizes := self._further(sampler):
            for case in sizes.accepted(first, ask):
                accepted.append(case.sample)
                yield case
        if self._criteria.promises_accuracy:
            yield from filter(None, map(ask, ExtraSamples(self._graph, sampler, accepted).harsh()))

    def _repeats(self, reference: Reference) -> Iterator[Sample]:
        if not self._given:
            accepted = [case.sample for case in reference.cases + reference.further]
            yield from ExtraSamples(self._graph, self._sampler, accepted).repeats(SAMPLES)

    def _attempts(self) -> Iterator[list[Sample]]:
        if self._given:
            yield self._given
            return
        candidates = self._sampler.candidates()

        def solved() -> Iterator[Shapes]:
            if sizes := self._further(self._sampler):
                yield from sizes.solved(candidates[0], self._criteria.sample_shapes)

        # Of the usual sizes, a decoder would accept only those that show nothing.
        order = (solved(), candidates) if self._sampler.conditions else (candidates, solved())
        yield from map(self._sampler.samples, chain(*order))

    def _further(self, sampler: Sampler) -> FurtherSamples | None:
        if self._given or self._interface.is_static:
            return None
        return FurtherSamples(self._graph, self._interface, sampler, self._typical)

    def _checker(self, reference: Reference, precision: str, is_wide: bool = False) -> Checker:
        """`is_wide` is for a form that must keep float16 in float32 between operators."""
        if (precision, is_wide) not in self._checkers:
            model, names = self._model, self._graph.output_names
            tolerance = tolerance_for(self._graph, precision, self._criteria.tolerance)
            if self._criteria.math == "approximate" and self._criteria.tolerance is None:
                limit = max(tolerance.limit, _APPROXIMATE_LIMIT)
                tolerance = replace(tolerance, limit=limit, usual_limit=limit)
            tolerance = replace(tolerance, by_element=self._criteria.promises_accuracy)
            noise = Noise(partial(self._in_interpreter, model, fallback=True), precision)
            wide = (
                self._in_interpreter(model, with_pinned_draws, fallback=True, widened=True)
                if is_wide
                else None
            )
            judge = Judge(reference.cases[0], tolerance, noise, self._arbiter, wide)
            random = set(unpinned_outputs(import_graph(model)) if has_random_nodes(model) else ())
            retest = Retest(reference.oracle, partial(self._repeats, reference), tolerance, noise)
            self._checkers[precision, is_wide] = Checker(
                reference, names, random, tolerance, judge, retest
            )
        return self._checkers[precision, is_wide]


def _pinned(model: Model) -> Model:
    return with_draws_from_table(model) if has_random_nodes(model) else model


def _in_onnx_runtime(model: Model) -> Runner:
    return in_onnx_runtime(_pinned(model))


def _as_reported(check: Check) -> Check:
    """A form that is returned although it failed lost only accuracy, and no rule was to blame."""
    return replace(check, passed=None) if check.passed is False else check
