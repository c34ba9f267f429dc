"""The schema of `report.json`. `Result.report` is a `Report` as plain JSON data."""

from __future__ import annotations

from typing import Any, Literal

from pydantic import BaseModel, ConfigDict

from satura._quantize.outcome import Quantization
from satura._verify.measurement import Measurement
from satura._verify.verdicts import RejectedRule, Verification

#: Version 2 added `native.first_use`, and version 3 `quantization`. Version 4 added `measured`,
#: `model_file`, `native.triple`, `native.features` and the calls' `runs`.
REPORT_VERSION = 4


class Record(BaseModel):
    model_config = ConfigDict(frozen=True, use_attribute_docstrings=True)


class Value(Record):
    """An input or an output."""

    name: str
    type: str
    """As ONNX Runtime spells it, such as `tensor(float)`."""
    shape: list[int | str | None] | None
    """Null when the rank is unknown."""


class Fallback(Record):
    """A node that was not compiled ahead."""

    node: str
    op_type: str
    reason: str
    runs: bool = True
    """False if ONNX Runtime cannot run it either. A session that reaches it raises an error."""


class RuleUse(Record):
    matches: int
    used: bool
    """Whether the portable model or the native code relies on the rule."""
    file: str | None = None
    """The name of the file, for a rule that is not built in. Such a rule is always listed."""
    needs_math: str | None = None
    """The rule's math level, if it was not tried because that is above the job's."""
    disabled: bool = False
    """Whether it was left out: by `disable`, or as one of `rejected_rules`."""


class ModelSummary(Record):
    nodes: int
    """The number of nodes other than Constant, with those of subgraphs."""
    operators: dict[str, int]
    weight_bytes: int
    cost: float | None
    """What extraction minimizes, which is no time. Null for a model that satura has quantized."""


class Search(Record):
    """One saturation and the extraction that followed it."""

    nodes: int
    classes: int
    iterations: int
    stopped: str
    """Why saturation stopped."""
    extraction: str
    """What found the result, and why it stopped."""
    gap: float | None
    """How far the result's cost may be above the optimum, as a fraction."""


class KernelCall(Record):
    kernel: str
    origins: list[str]
    """The ONNX nodes that it computes."""
    microseconds: float
    """As predicted, for one time."""
    flops: int
    bytes: int
    runs: int = 1
    """How often a run makes the call: at each trip of a loop, and never in an If's cheaper arm."""
    runs_vary: bool = False
    """Whether data decides that number, so that it is a guess."""


class Native(Record):
    target: str
    triple: str | None = None
    """The architecture and the system that the code is for."""
    features: list[str] | None = None
    """The instruction sets that a CPU must have to run it."""
    standalone: bool
    """Whether the whole model is one compiled program."""
    shapes: dict[str, list[int]] | None = None
    """The input shapes that the figures below are for, typical ones if they are dynamic."""
    cost_before: float | None = None
    """Predicted microseconds with no rule applied. Null if the code has branches or loops."""
    cost_after: float | None = None
    """Predicted microseconds. Its ratio to `cost_before` is no speedup: see `measured`."""
    peak_memory_bytes: int | None = None
    """The arena: what a call needs besides its inputs, outputs and weights."""
    weight_bytes: int | None = None
    calls: list[KernelCall] = []
    first_use: list[Fallback] = []
    """The nodes and inputs for whose values or ranks code is compiled when it is first run."""


class Fusion(Record):
    """Operators that run as one kernel."""

    nodes: list[str]
    operators: list[str]


class Missed(Record):
    """An optimization that was left on the table."""

    kind: Literal["fusion", "layout", "broadcast", "fallback", "budget"]
    nodes: list[str]
    message: str


class Report(Record):
    version: int = REPORT_VERSION
    satura: str
    model_file: str | None = None
    """The name of the model's file, if it came from one."""
    options: dict[str, Any]
    inputs: list[Value]
    outputs: list[Value]
    overridable_initializers: list[Value]
    verification: Verification
    measured: Measurement | None = None
    """The only times here that are no predictions."""
    not_measured: str | None = None
    """Why `measured` is null."""
    quantization: Quantization | None = None
    """Null unless it was asked for. `verification` is then against the quantized model."""
    fallback: list[Fallback]
    before: ModelSummary
    after: ModelSummary
    native: Native | None
    rules: dict[str, RuleUse]
    rejected_rules: list[RejectedRule]
    egraph: dict[Literal["portable", "native"], Search]
    fused: list[Fusion]
    missed: list[Missed]
    peak_memory_bytes: int
    """The most memory that the compiling process has held."""
    seconds: dict[str, float]
    """The time of each stage, in order."""
