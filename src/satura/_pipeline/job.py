"""One optimization: makes each form, verifies it, and leaves out any rule that breaks it."""

from __future__ import annotations

import logging
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Protocol, TypeVar

from satura._pipeline import stages
from satura._pipeline.blame import find_guilty
from satura._pipeline.execution.planner import refuse
from satura._pipeline.execution.specializer import Trace
from satura._pipeline.interface import Feeds
from satura._pipeline.model_interface import interface_of
from satura._pipeline.native_form import NativeForm
from satura._pipeline.options import Options
from satura._pipeline.recipe import Recipe
from satura._pipeline.report import Check, RejectedRule, Verification
from satura._pipeline.rewriting import Rewritten
from satura._pipeline.stages import Driver, NativeBuild, PortableBuild
from satura._pipeline.verification.verifier import Verifier
from satura.ir import host, ops
from satura.ir.errors import Error, LimitError, UnsupportedError, VerificationError
from satura.onnx_io import input_types
from satura.onnx_io.loader import ModelSource
from satura.onnx_io.obstacles import Obstacle, lasting_obstacles
from satura.runtime import why_not_runnable

_log = logging.getLogger("satura")

#: More false rules than this point to something other than the rules.
_MOST_REJECTED = 16


class Candidate(Protocol):
    @property
    def check(self) -> Check: ...

    @property
    def searches(self) -> Sequence[Rewritten]: ...

    @property
    def killers(self) -> Sequence[RejectedRule]:
        """The rules that killed a child process while this was made, and were left out."""


C = TypeVar("C", bound=Candidate)


@dataclass(frozen=True)
class Portable:
    build: PortableBuild
    check: Check

    @property
    def searches(self) -> Sequence[Rewritten]:
        return self.build.searches

    @property
    def killers(self) -> Sequence[RejectedRule]:
        return list({x.rule: x for search in self.searches for x in search.rejected}.values())


@dataclass(frozen=True)
class Native:
    form: NativeForm
    #: The whole model as one program, if it is one.
    whole: NativeBuild | None
    #: The programs that one run goes through, and the shapes of that run's inputs.
    builds: tuple[NativeBuild, ...]
    shapes: dict[str, tuple[int, ...]] | None
    check: Check

    @property
    def searches(self) -> Sequence[Rewritten]:
        return [build.rewritten for build in self.builds]

    @property
    def killers(self) -> Sequence[RejectedRule]:
        return self.form.rejected


class Job:
    """Making one runs it. Its attributes are then all that a report and a result need."""

    def __init__(
        self,
        source: ModelSource,
        options: Options,
        recipe: Recipe,
        samples: Sequence[Feeds],
        driver: Driver,
    ) -> None:
        self.options, self.recipe, self.driver = options, recipe, driver
        self.rejected: list[RejectedRule] = []
        self.model = driver.run(stages.LOAD, source, recipe.limits)
        self.graph = driver.run(stages.IMPORT, self.model, options.shapes, for_export=True)
        self.interface = interface_of(self.model, input_types(self.model, options.shapes))
        self.obstacles = self._find_obstacles() if options.native else []
        self._verifier = Verifier(source, self.model, self.graph, self.interface, options, samples)
        self.portable = self._verified("portable model", self._make_portable)
        self.native = self._verified("native code", self._make_native) if options.native else None
        self.verification = self._conclude()
        del self._verifier  # a result outlives the samples, and the caller's copy of the model

    def _find_obstacles(self) -> list[Obstacle]:
        if not any(isinstance(node.op, ops.Onnx) for node in self.graph.nodes()):
            return []
        graph = self.driver.run(stages.IMPORT, self.model, self.options.shapes, self.model.defaults)
        obstacles = lasting_obstacles(graph, self.model)
        if obstacles and not self.options.fallback:
            refuse(obstacles)
        return obstacles

    def _make_portable(self, recipe: Recipe) -> Portable:
        build = stages.build_portable(self.graph, self.model, recipe, self.driver)
        with self.driver.stopwatch.stage("verify"):
            return Portable(build, self._verifier.check_portable(build.model))

    def _make_native(self, recipe: Recipe) -> Native:
        form = NativeForm(self.model, self.options.shapes, recipe, self.driver)
        whole = form.compile_whole(self.interface)
        runs: list[tuple[Feeds, Trace]] = []
        refusals: list[Error] = []

        def run(feeds: Feeds) -> list[object]:
            runs.append((feeds, []))
            try:
                return form.specializer.run(feeds, host.usable_cores(), runs[-1][1])
            except (UnsupportedError, LimitError) as error:
                refusals.append(error)
                raise

        with self.driver.stopwatch.stage("verify"):
            if self.options.verify and (reason := why_not_runnable(recipe.target)):
                check = Check(passed=None, reason=f"the code is for another CPU: {reason}")
            else:
                check = self._verifier.check_native(run)
        if refusals:  # not a wrong answer, so no rule is to blame
            raise refusals[0]
        if whole:
            shapes = {value.name: value.extents for value in self.interface.inputs}
            return Native(form, whole, (whole,), shapes, check)
        if not runs:
            return Native(form, None, (), None, check)
        feeds, trace = runs[0]
        builds = dict.fromkeys(code for code, _ in trace if isinstance(code, NativeBuild))
        shapes = {name: value.shape for name, value in feeds.items() if hasattr(value, "shape")}
        return Native(form, None, tuple(builds), shapes, check)

    def _verified(self, subject: str, make: Callable[[Recipe], C]) -> C:
        while True:
            candidate = make(self.recipe)
            for entry in candidate.killers:
                self._reject(entry)
            if candidate.check.passed is not False:
                return candidate
            failure = f"the {subject} differs from the original model: {candidate.check.reason}"
            guilty = self._blame(candidate, make) if len(self.rejected) < _MOST_REJECTED else None
            if guilty is None:
                raise VerificationError(
                    f"{failure}. Leaving out rules does not cure it. If the model is sensitive to "
                    "rounding or the sample is not valid for it, give your own sample inputs or a "
                    "larger tolerance"
                )
            self._reject(RejectedRule(rule=guilty, reason=f"with it, {failure}"))

    def _blame(self, failed: C, make: Callable[[Recipe], C]) -> str | None:
        """Tries the likeliest circle of suspects first. Extra rules come last within each."""

        def fails_without(names: Sequence[str]) -> bool:
            return make(self.recipe.without(names)).check.passed is False

        enabled = [rule.name for rule in self.recipe.rulebook.rules]
        used = {name for search in failed.searches for name in search.extraction.rules_used}
        circles = (
            [name for name in self.recipe.extra_rules if name in used],
            [name for name in enabled if name in used],
            enabled,
        )
        return next(filter(None, (find_guilty(names, fails_without) for names in circles)), None)

    def _reject(self, entry: RejectedRule) -> None:
        _log.warning("rule %s is left out: %s", entry.rule, entry.reason)
        self.rejected.append(entry)
        self.recipe = self.recipe.without([entry.rule])

    def _conclude(self) -> Verification:
        portable = self.portable.check
        if self.native is None:
            return self._verifier.conclude(portable, None, held=[portable])
        tried = self.native.check
        is_final = self.interface.is_static and not self.native.form.specializer.depends_on_values
        if is_final or not tried.passed:
            return self._verifier.conclude(portable, tried, held=[portable, tried])
        reason = "it is specialised on first use; the code for the samples gave the right answers"
        later = tried.model_copy(update={"passed": None, "reason": reason})
        return self._verifier.conclude(portable, later, held=[portable, tried])
