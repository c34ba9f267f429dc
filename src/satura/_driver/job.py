"""What a job is asked for, and what it makes."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from satura._driver.fallback import FallbackNodes
from satura._driver.first_use import Variants
from satura._driver.native import NativeBuild
from satura._driver.portable import PortableBuild
from satura._driver.recipe import Recipe
from satura._driver.search import Rewritten
from satura._quantize.outcome import Mode, Quantization
from satura._verify.measurement import Measurement
from satura._verify.verdicts import Check, RejectedRule, Verification
from satura._verify.verifier import Criteria
from satura.ir.graph import Graph
from satura.ir.interface import Interface
from satura.onnx_io import Model
from satura.onnx_io.inputs import Shapes
from satura.onnx_io.obstacles import Obstacle
from satura.runtime.segments import Segments


@dataclass(frozen=True)
class Request:
    """All of a job's options."""

    #: Fixes the dynamic dimensions of the named inputs.
    shapes: Shapes | None
    #: Whether to make native code as well as the portable model.
    native: bool
    recipe: Recipe
    criteria: Criteria
    quantize: Mode | None = None
    max_quantization_loss: float | None = None
    #: Whether to time the original and the results.
    measure: bool = False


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
    #: Runs the model on any inputs, and compiles first whatever they need.
    variants: Variants
    #: The model as compiled ahead, with its initializers' defaults. None if that needs values.
    segments: Segments | None
    #: The native ones of `segments`, or else those that the first sample went through.
    builds: tuple[NativeBuild, ...]
    #: The inputs' shapes that the builds' predictions are for.
    shapes: dict[str, tuple[int, ...]] | None
    #: The nodes that run in ONNX Runtime.
    fallback: FallbackNodes
    #: The nodes and the inputs for which code is compiled on first use.
    first_use: tuple[Obstacle, ...]
    crashed_rules: Sequence[RejectedRule]
    check: Check

    @property
    def searches(self) -> Sequence[Rewritten]:
        return list({id(build.rewritten): build.rewritten for build in self.builds}.values())


@dataclass(frozen=True)
class Quantized:
    outcome: Quantization
    #: The float model as it was folded beforehand.
    folded: Portable


@dataclass(frozen=True)
class Job:
    """A finished job: all that a report and a result need."""

    model: Model
    #: The model as it was imported.
    graph: Graph
    interface: Interface
    #: The request's, less the rules in `rejected`.
    recipe: Recipe
    rejected: tuple[RejectedRule, ...]
    portable: Portable
    native: Native | None
    verification: Verification
    #: If so, the results are verified against the quantized model, and not against `model`.
    quantized: Quantized | None = None
    #: The times, or why there are none.
    measured: Measurement | str = "measuring is turned off"
