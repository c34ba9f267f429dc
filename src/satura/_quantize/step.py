"""From a folded float model to a quantized one, within a limit on the loss if there is one."""

from __future__ import annotations

import bisect
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from typing import Any

import numpy as np

from satura._quantize.blocks import Blocks
from satura._quantize.dynamic import Dynamic
from satura._quantize.equalizing import equalized
from satura._quantize.layers import Excluded, Weight, find_weights
from satura._quantize.loss import Baseline, worst
from satura._quantize.opsets import with_opset
from satura._quantize.outcome import FloatLayer, LayerLoss, Mode, OutputLoss, Quantization
from satura._quantize.running import runner_of
from satura._quantize.scheme import Scheme
from satura._quantize.sensitivity import Sensitivity, sensitivities
from satura._quantize.static import Static
from satura._verify.workload import Workload
from satura.ir.errors import Error, InputError, OptionError
from satura.ir.interface import Feeds
from satura.onnx_io import Model, import_graph
from satura.onnx_io.subgraphs import all_nodes, label

#: Multiply-adds for finding the worst layers, some seconds of two cores. A limit is worth more.
_WORK, _WORK_FOR_LIMIT = 5e11, 4e12
_MOST_LISTED = 10
_QUANTIZED_OPERATORS = ("Quantize", "Dequantize", "QLinear", "Integer", "NBits", "Bnb4")


@dataclass(frozen=True)
class Goal:
    mode: Mode
    max_loss: float | None
    #: The user's own inputs. Only these ever calibrate.
    samples: Sequence[Feeds]

    @property
    def scheme(self) -> type[Scheme]:
        return Blocks if self.mode == "int4" else Static if self.samples else Dynamic


def check_quantizable(model: Model, goal: Goal) -> None:
    """Raises OptionError, with the reason, if the model has no layer to quantize."""
    weights, excluded = _candidates(model, goal)
    if weights:
        return
    operators = {node.op_type for node in all_nodes(model.proto.graph.node)}
    if any(part in name for name in operators for part in _QUANTIZED_OPERATORS):
        cause = "it is quantized already"
    elif excluded:
        node, more = excluded[0].node, len(excluded) - 1
        cause = f"node {label(node)!r} ({node.op_type}) stays float, since {excluded[0].reason}"
        cause += f", and so do {more} more" if more else ""
    else:
        cause = "it has no MatMul, Gemm, Conv or embedding table with float weights"
    raise OptionError(f"the model has nothing to quantize to {goal.mode}: {cause}")


def quantize(
    folded: Model, goal: Goal, generated: Sequence[Feeds] | str
) -> tuple[Model, Quantization]:
    """With no samples the loss is measured on `generated`, which may say why there are none."""
    _check_samples(goal.samples)
    raised = with_opset(folded, goal.scheme.opset)
    baseline = _baseline(raised, goal, generated)
    scheme, weights, excluded = _calibrated(raised, goal)
    ranked: list[Sensitivity] = []
    count = 0
    if isinstance(baseline, str):
        measured: dict[str, Any] = {"reason": baseline}
    else:
        work = _WORK if goal.max_loss is None else _WORK_FOR_LIMIT
        runs = int(work // _work_of(raised, baseline.samples[0]))
        ranked = sensitivities(scheme, weights, baseline, runs)
        count, outputs = _fewest_left_float(scheme, ranked, baseline, goal.max_loss)
        measured = {
            "loss": worst(outputs),
            "measured_on": "sample_inputs" if goal.samples else "generated",
            "samples": len(baseline.samples),
            "outputs": outputs,
        }
    spared = [x.weight for x in ranked[:count]]
    weights = [x for x in weights if x not in spared]
    reason = "the loss would be over the limit"
    excluded = [Excluded(x.node, reason) for weight in spared for x in weight.layers] + excluded
    model = scheme.quantized(weights) if weights else folded
    return model, Quantization(
        mode=goal.mode,
        method=scheme.method,
        calibration_samples=len(goal.samples),
        opset_before=folded.opsets[""],
        opset_after=model.opsets[""],
        quantized_layers=sum(len(weight.layers) for weight in weights),
        float_layers=[
            FloatLayer(node=label(x.node), op_type=x.node.op_type, reason=x.reason)
            for x in excluded
        ],
        max_loss=goal.max_loss,
        worst_layers=[
            LayerLoss(node=label(node), op_type=node.op_type, loss=x.loss, quantized=place >= count)
            for place, x in enumerate(ranked)
            if x.is_measured and (node := x.weight.layers[-1].node)
        ][:_MOST_LISTED],
        **measured,
    )


def _candidates(model: Model, goal: Goal) -> tuple[list[Weight], list[Excluded]]:
    weights, excluded = find_weights(model)
    for weight in weights:
        if reason := goal.scheme.refusal(weight):
            excluded += (Excluded(layer.node, reason) for layer in weight.layers)
    return [x for x in weights if not goal.scheme.refusal(x)], excluded


def _calibrated(model: Model, goal: Goal) -> tuple[Scheme, list[Weight], list[Excluded]]:
    weights, excluded = _candidates(model, goal)
    if goal.scheme is Dynamic:
        return Dynamic(model, weights), weights, excluded
    if goal.scheme is Blocks:
        return Blocks(model, weights, goal.samples), weights, excluded
    model = equalized(model, weights, goal.samples)
    weights, excluded = _candidates(model, goal)
    return Static(model, weights, goal.samples), weights, excluded


def _baseline(model: Model, goal: Goal, generated: Sequence[Feeds] | str) -> Baseline | str:
    """Or why there is none, where the goal can do without."""
    samples = goal.samples or generated
    try:
        if isinstance(samples, str):
            raise Error(samples)
        run = runner_of(model)
        answers = [] if goal.samples else [run(sample) for sample in samples]
    except Error as error:
        if goal.samples or goal.max_loss is not None:
            purpose = "calibrate" if goal.samples else "keep to max_quantization_loss"
            raise OptionError(f"the model must run in ONNX Runtime to {purpose}: {error}") from None
        return f"the float model does not run in ONNX Runtime: {error}"
    for number, sample in enumerate(goal.samples, 1):
        try:
            answers.append(run(sample))
        except Error as error:
            raise InputError(f"the model does not run on sample {number}: {error}") from None
    return Baseline([x.name for x in model.proto.graph.output], samples, answers)


def _check_samples(samples: Sequence[Feeds]) -> None:
    """A placeholder that does for verifying would give grids that no real input fits."""
    is_blank = bool(samples)
    for number, sample in enumerate(samples, 1):
        for name, x in sample.items():
            is_numeric = isinstance(x, np.ndarray) and x.dtype.kind in "biuf"
            if is_numeric and np.isnan(x).any():
                raise InputError(f"sample {number} has NaN in {name!r}, and so cannot calibrate")
            is_blank &= is_numeric and not x.any()
    if is_blank:
        raise InputError("the samples hold only zeros, or nothing; calibration needs real inputs")


def _work_of(model: Model, sample: Feeds) -> int:
    shapes = {name: x.shape for name, x in sample.items() if isinstance(x, np.ndarray)}
    return max(Workload(import_graph(model, shapes)).work({}), 1)


def _fewest_left_float(
    scheme: Scheme, ranked: Sequence[Sensitivity], baseline: Baseline, limit: float | None
) -> tuple[int, list[OutputLoss]]:
    """How many of the worst weights stay float, and the losses that were measured for that."""

    @cache
    def losses(count: int) -> list[OutputLoss]:
        if count == len(ranked):
            return baseline.losses_of(baseline.answers)
        run = runner_of(scheme.quantized([x.weight for x in ranked[count:]]))
        return baseline.losses_of(map(run, baseline.samples))

    def is_enough(count: int) -> bool:
        return limit is None or worst(losses(count)) <= limit

    count = 0 if is_enough(0) else bisect.bisect_left(range(len(ranked)), True, 1, key=is_enough)
    return count, losses(count)
