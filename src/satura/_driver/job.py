"""What a job is asked for, and what it makes."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from satura._driver.native_form import NativeForm
from satura._driver.recipe import Recipe
from satura._driver.search import Rewritten
from satura._driver.stages import NativeBuild, PortableBuild
from satura._verify.verdicts import Check, RejectedRule, Verification
from satura._verify.verifier import Criteria
from satura.ir.graph import Graph
from satura.ir.interface import Interface
from satura.onnx_io import Model
from satura.onnx_io.inputs import Shapes
from satura.onnx_io.obstacles import Obstacle


@dataclass(frozen=True)
class Request:
    """All of a job's options."""

    #: Fixes the dynamic dimensions of the named inputs.
    shapes: Shapes | None
    #: Whether to make native code as well as the portable model.
    native: bool
    recipe: Recipe
    criteria: Criteria


@dataclass(frozen=True)
class Portable:
    build: PortableBuild
    check: Check

    @property
    def searches(self) -> Sequence[Rewritten]:
        return self.build.searches

    @property
    def crashed_rules(self) -> Sequence[RejectedRule]:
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
    def crashed_rules(self) -> Sequence[RejectedRule]:
        return self.form.rejected


@dataclass(frozen=True)
class Job:
    """A finished job: all that a report and a result need."""

    model: Model
    #: The model as it was imported.
    graph: Graph
    interface: Interface
    shapes: Shapes | None
    #: The request's, less the rules in `rejected`.
    recipe: Recipe
    rejected: tuple[RejectedRule, ...]
    #: The nodes that can only run in ONNX Runtime.
    obstacles: Sequence[Obstacle]
    portable: Portable
    native: Native | None
    verification: Verification
