"""Finds the weights that lose most, by quantizing one at a time.

One model holds both forms of each layer behind an If, so a trial costs a run and no loading.
"""

from __future__ import annotations

import math
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from itertools import pairwise

import numpy as np
from onnx import GraphProto, NodeProto, TensorProto, helper

from satura._quantize.layers import Weight
from satura._quantize.loss import Baseline, worst
from satura._quantize.running import runner_of
from satura._quantize.scheme import Scheme, by_output
from satura._quantize.writer import Writer
from satura.onnx_io import Model

#: More samples than this seldom change the order.
_MOST_SAMPLES = 4
#: However large the model, so many runs are needed to name any layer.
_FEWEST_RUNS = 16


@dataclass(frozen=True)
class Sensitivity:
    weight: Weight
    loss: float
    #: If not, it is an equal share of what the weight and its neighbours lose together.
    is_measured: bool


def sensitivities(
    scheme: Scheme, weights: Sequence[Weight], baseline: Baseline, runs: int
) -> list[Sensitivity]:
    """The worst first. If `runs` are too few for all, half go to groups of neighbours."""
    runs = max(runs, _FEWEST_RUNS)
    baseline = baseline.spread(min(max(runs // len(weights), 1), _MOST_SAMPLES))
    model, switches = _switchable(scheme, weights)
    run = runner_of(model)

    def loss_of(chosen: Collection[Weight]) -> float:
        settings = {name: np.array(weight in chosen) for weight, name in switches.items()}
        return worst(baseline.losses_of(run({**x, **settings}) for x in baseline.samples))

    found = [Sensitivity(weight, math.inf, False) for weight in weights]
    if runs < len(weights):
        runs, found = runs // 2, []
        for start, end in pairwise(i * len(weights) // runs for i in range(runs + 1)):
            group = weights[start:end]
            share = loss_of(group) / math.sqrt(len(group))  # independent errors add in squares
            found += (Sensitivity(weight, share, False) for weight in group)
    found.sort(key=lambda x: -x.loss)
    found[:runs] = (Sensitivity(x.weight, loss_of([x.weight]), True) for x in found[:runs])
    return sorted(found, key=lambda x: -x.loss)


def _switchable(scheme: Scheme, weights: Sequence[Weight]) -> tuple[Model, dict[Weight, str]]:
    """With the input that turns on each weight's quantized form."""
    out, layers = Writer(scheme.model), by_output(weights)
    switches = {weight: out.name("is_quantized") for weight in weights}

    def write(node: NodeProto) -> None:
        if node.output[0] not in layers:
            out.copy(node)
            return
        weight, layer = layers[node.output[0]]
        with out.scope() as quantized:
            scheme.write_alone(out, weight, layer)
        with out.scope() as plain:
            out.copy(node).output[0] = out.name("float")
        branches = {"then_branch": _branch(quantized), "else_branch": _branch(plain)}
        out.add("If", [switches[weight]], "either", **branches)
        out.finish(node.output[0])

    model = out.rewritten(write)
    inputs = (helper.make_tensor_value_info(x, TensorProto.BOOL, []) for x in switches.values())
    model.proto.graph.input.extend(inputs)
    return model, switches


def _branch(nodes: list[NodeProto]) -> GraphProto:
    result = helper.make_empty_tensor_value_info(nodes[-1].output[0])
    return helper.make_graph(nodes, "branch", [], [result])
