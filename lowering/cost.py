"""Predicts the time of native code from a target's description.

A kernel costs its loads, its operators and its store. Inside a fused kernel each of those is a
node with a price of its own, and an operator that stands alone pays for all three.
"""

from __future__ import annotations

import functools
import math
from collections import Counter
from dataclasses import dataclass, replace

from satura.ir import ops
from satura.ir.calls import Work
from satura.ir.cost import Value
from satura.ir.dims import Dim
from satura.ir.estimates import NO_ESTIMATE, Estimate
from satura.ir.graph import Op, Trait, postorder
from satura.ir.target import Target
from satura.ir.types import TensorType
from satura.lowering.regions import Region
from satura.lowering.registry import Workload, kernel_record
from satura.lowering.scheduling.stream_costs import stream_flops, stream_microseconds
from satura.lowering.scheduling.streams import STREAMED
from satura.lowering.scheduling.tasks import FORK_MICROSECONDS

_CALL_MICROSECONDS = 0.05
#: The share of a constant's time from memory that is charged for keeping it. The kernels that
#: stream weights price that themselves, and a table that is only indexed is never read whole.
_KEEPING = 0.02


@dataclass(frozen=True)
class NativeCost:
    target: Target
    #: The sizes at which symbols are priced, the typical ones first. A price is their mean.
    estimates: tuple[Estimate, ...] = (NO_ESTIMATE,)

    def operator(self, op: Op, operands: tuple[Value, ...], result: Value) -> float:
        if isinstance(op, ops.Input | ops.Result | ops.Size):
            return 0.0
        if isinstance(op, ops.If | ops.Loop):
            return _CALL_MICROSECONDS  # their bodies are extracted on their own
        if isinstance(op, ops.Onnx):
            return _CALL_MICROSECONDS  # it runs in ONNX Runtime, whatever is chosen around it
        values = (*operands, result)
        if isinstance(op, ops.OnnxCall) or not all(isinstance(x.type, TensorType) for x in values):
            return math.inf
        total = 0.0
        for estimate, share in self._shares:
            *sized, last = (_sized(x, estimate) for x in values)
            total += share * _price(self.target, op, tuple(sized), last)
        return total

    @functools.cached_property
    def _shares(self) -> list[tuple[Estimate, float]]:
        return [(x, count / len(self.estimates)) for x, count in Counter(self.estimates).items()]

    def constant(self, type: TensorType) -> float:
        return _KEEPING * self._from_memory(type.bytes)

    def work(self, region: Region) -> Work:
        typical, nodes = self.estimates[0], postorder([region.body, *region.parameters])
        types = {node: typical.type(node.tensor) for node in nodes}
        weights = {x for x, stored in zip(region.parameters, region.operands) if stored.is_constant}
        time = self._store(types[region.body])
        time += sum(self._move(types[x].bytes) for x in region.parameters if x not in weights)
        flops: Dim = 0
        touched = {x: x.tensor for x in region.parameters}
        for node in (node for node in nodes if node.inputs):
            operands = tuple(Value(types[x], x in weights) for x in node.inputs)
            time += self._compute(node.op, operands, types[node])
            flops += _flops(Workload(node.op, tuple(x.tensor for x in node.inputs), node.tensor))
            if node.op.has(Trait.SELECTING) and node.inputs[0] in touched:
                touched[node.inputs[0]] = node.tensor
        moved = sum(x.elements * x.dtype.bytes for x in (region.body.tensor, *touched.values()))
        is_fixed = isinstance(flops, int) and isinstance(moved, int)
        return Work(time, typical(flops), typical(moved), None if is_fixed else (flops, moved))

    def _compute(self, op: Op, operands: tuple[Value, ...], result: TensorType) -> float:
        if record := kernel_record(op):
            time = record.microseconds(self.target, Workload(op, _types(operands), result))
        elif op.has(STREAMED):
            time = stream_microseconds(self.target, op, _types(operands), result)
        else:
            return math.inf
        if not (record and record.streams_weights):
            sizes = [type.bytes for type, x in zip(_types(operands), operands) if x.is_constant]
            time += sum(
                self._from_memory(min(size, result.bytes) if op.has(Trait.SELECTING) else size)
                for size in sizes
            )
        return time

    def _store(self, type: TensorType) -> float:
        threaded = type.bytes > self.target.l1_bytes and self.target.cores > 1
        return _CALL_MICROSECONDS + FORK_MICROSECONDS * threaded + self._move(type.bytes)

    def _move(self, bytes: int) -> float:
        """The time to read or to write a tensor, in the cache that it is likely to be in."""
        target = self.target
        cores = min(target.cores, 1 + bytes // target.l1_bytes)
        if bytes > target.l3_bytes // 2:
            return self._from_memory(bytes)
        near = bytes <= cores * target.l2_bytes // 4
        return bytes / ((target.l2_bandwidth if near else target.l3_bandwidth) * cores * 1e3)

    def _from_memory(self, bytes: int) -> float:
        return bytes / (self.target.memory_bandwidth * 1e3)


@functools.lru_cache(maxsize=1 << 16)
def _price(target: Target, op: Op, operands: tuple[Value, ...], result: Value) -> float:
    cost, type = NativeCost(target), result.type
    assert isinstance(type, TensorType)
    if isinstance(op, ops.Load):
        return 0.0 if operands[0].is_constant else cost._move(type.bytes)
    if isinstance(op, ops.Store):
        return cost._store(type)
    if isinstance(op, ops.Reshape) and not result.is_fused:
        return 0.0
    if isinstance(op, ops.Transpose) and not result.is_fused:
        op = ops.TiledTranspose(op.perm)
    time = cost._compute(op, operands, type)
    if result.is_fused:
        return time
    loads = (x.bytes for x, value in zip(_types(operands), operands) if not value.is_constant)
    return time + sum(map(cost._move, loads)) + cost._store(type)


def _flops(work: Workload[Op]) -> Dim:
    record = kernel_record(work.op)
    return record.flops(work) if record else stream_flops(work.op, work.result)


def _sized(value: Value, estimate: Estimate) -> Value:
    assert isinstance(value.type, TensorType)
    return value if value.type.is_static else replace(value, type=estimate.type(value.type))


def _types(operands: tuple[Value, ...]) -> tuple[TensorType, ...]:
    return tuple(x.type for x in operands if isinstance(x.type, TensorType))
