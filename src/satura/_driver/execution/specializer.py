"""Runs a model, planning each part the first time that it meets new shapes or values."""

from __future__ import annotations

from collections import deque
from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from satura._driver.execution.cache import Cache
from satura._driver.execution.planner import Cut, Plan, Planner, Probe, label_of
from satura._driver.execution.segments import Code, Compiled, Segment
from satura.ir.dtypes import Array
from satura.ir.errors import InputError, ModelError
from satura.ir.graph import Node
from satura.ir.interface import Feeds
from satura.onnx_io import Model, partition
from satura.onnx_io.partition import Part

#: For each part of a model. A plan keeps its code and an arena, but shares its weights.
_PLANS_KEPT = 64
_ARENA_BYTES_KEPT = 1 << 30


class Specializer:
    def __init__(self, model: Model, planner: Planner) -> None:
        self._whole = Part(model)
        self._planner = planner
        self._plans: dict[Part, Cache[Plan]] = {}
        #: Whether any run so far was specialised on values as well as on shapes.
        self.depends_on_values = False

    def run(self, feeds: Feeds, threads: int = 1, trace: Trace | None = None) -> list[Any]:
        """The outputs. `trace` receives each piece of compiled code that ran, with its inputs."""
        outputs = _Call(self, threads, trace).run(self._whole, feeds)
        # A value that no segment computed is still the caller's own, or is given twice.
        taken = {id(value) for value in feeds.values()}
        for position, value in enumerate(outputs):
            if isinstance(value, np.ndarray) and id(value) in taken:
                outputs[position] = value.copy()
            taken.add(id(value))
        return outputs

    def first_plan(self, feeds: Feeds) -> Plan:
        """What a run on values of these types starts with. Nothing is run."""
        build = partial(self._planner.plan, partition.bind(self._whole.model, feeds), {})
        return self._plans_of(self._whole).get(_signatures(feeds), build)

    def resolve(self, part: Part, values: Feeds, call: _Call) -> Segment | Cut:
        """The plan for `values`, after any probes."""
        feeds = {name: values[name] for name in part.inputs if name in values}
        plans, key = self._plans_of(part), _signatures(feeds)
        known: dict[Node, Array] = {}
        while isinstance(plan := plans.get(key, partial(self._plan, part, feeds, known)), Probe):
            self.depends_on_values = True
            if plan.segment:
                found = list(plan.segment.run(feeds, call).values())
            else:
                found = [feeds[label_of(node)] for node in plan.nodes]
            known.update(zip(plan.nodes, map(np.array, found)))
            key = (key, *(value.tobytes() for value in found))
        return plan

    def _plans_of(self, part: Part) -> Cache[Plan]:
        if part not in self._plans:
            self._plans.setdefault(part, Cache(_PLANS_KEPT, _ARENA_BYTES_KEPT, _arena_bytes))
        return self._plans[part]

    def _plan(self, part: Part, feeds: Feeds, known: dict[Node, Array]) -> Plan:
        try:
            return self._planner.plan(partition.bind(part.model, feeds), known)
        except ModelError as error:
            raise InputError(f"the model cannot run on these inputs: {error}") from None


Trace = list[tuple[Code, Sequence[Array]]]


@dataclass(frozen=True)
class _Call:
    specializer: Specializer
    threads: int
    trace: Trace | None

    def run(self, part: Part, feeds: Feeds) -> list[Any]:
        values, pending = dict(feeds), deque([part])
        while pending:
            following = pending.popleft()
            if not following.model.proto.graph.node and values.keys() >= set(following.outputs):
                continue
            plan = self.specializer.resolve(following, values, self)
            if isinstance(plan, Cut):
                pending.extendleft(reversed(plan.parts))
            else:
                values.update(plan.run(values, self))
        return [values[name] for name in part.outputs]

    def run_code(self, code: Code, inputs: Sequence[Array]) -> list[Array]:
        if self.trace is not None:
            self.trace.append((code, inputs))
        return code.run(inputs, self.threads)


def _arena_bytes(plan: Plan) -> int:
    segment = plan.segment if isinstance(plan, Probe) else plan
    return segment.code.arena_bytes if isinstance(segment, Compiled) else 0


def _signatures(feeds: Feeds) -> Hashable:
    return tuple((name, _signature(value)) for name, value in feeds.items())


def _signature(value: Any) -> Hashable:
    if isinstance(value, np.ndarray):
        return value.dtype, value.shape
    if isinstance(value, list) and value:
        return list, np.asarray(value[0]).dtype
    return type(value).__name__
