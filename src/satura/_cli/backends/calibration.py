"""Measures this machine's rates with small kernels, for the cost model."""

from __future__ import annotations

import dataclasses
import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from satura import codegen, runtime
from satura.ir.dtypes import DType
from satura.ir.loops import expressions as ex
from satura.ir.loops.builder import Builder, Registers
from satura.ir.loops.index import Index
from satura.ir.loops.program import Call, Place, Program, Space
from satura.ir.loops.syntax import Buffer, Kernel, Literal, VectorType
from satura.ir.target import Target
from satura.ir.target.presets import host_target
from satura.ir.types import TensorType
from satura.runtime.memory import allocate

#: Independent sums: enough to hide the latency of every core, and few enough for 16 registers.
_CHAINS = 12
#: A run is shorter than a time slice, so that on a busy machine some go undisturbed.
_FMA_STEPS = 100_000
_CACHE_TRAFFIC_BYTES = 64 << 20
#: The least and the most that is read to get past the last cache.
_MEMORY_BYTES = (256 << 20, 1 << 30)


@dataclass(frozen=True)
class _Probe:
    #: Its parameters are the data to read, and room for its sums.
    kernel: Kernel
    #: The FLOPs or the bytes of one run.
    amount: int
    threads: int = 1


def calibrate(progress: Callable[[str], None] | None = None, seconds: float = 2.0) -> Target:
    """The host's target, with measured rates in place of typical ones.

    Each rate is the best seen in its share of `seconds`. `progress` is told each field's name.
    """
    host = host_target()
    least, most = _MEMORY_BYTES
    probes = {
        "gflops": _multiplying(host),
        "l2_bandwidth": _reading(host, host.l2_bytes // 2),
        "l3_bandwidth": _reading(host, min(4 * host.l2_bytes, host.l3_bytes // 2)),
        "memory_bandwidth": _reading(host, min(max(8 * host.l3_bytes, least), most), host.cores),
    }
    rates: dict[str, Any] = {}
    for field, probe in probes.items():
        if progress:
            progress(field)
        rates[field] = _best_rate(probe, host, seconds / len(probes))
    return dataclasses.replace(host, name="calibrated", **rates)


def _best_rate(probe: _Probe, target: Target, seconds: float) -> float:
    """In billions per second, to three digits."""
    data, sums = (TensorType(x.dtype, x.extents) for x in probe.kernel.parameters)
    call = Call(probe.kernel, (Place(Space.INPUT, 0), Place(Space.OUTPUT, 0)))
    program = Program((("data", data),), (("sums", sums),), (), (call,), arena_bytes=0)
    executable = runtime.Executable(codegen.compile_program(program, target), [], probe.threads)
    values = allocate(data.bytes).view(np.float32).reshape(data.extents)
    values.fill(0.5)  # pages that were never written are all one page

    microseconds, deadline = executable.profile([values]), time.monotonic() + seconds
    while time.monotonic() < deadline:
        microseconds += executable.profile([values])
    return float(f"{probe.amount / min(microseconds) / 1e3:.3g}")


def _multiplying(target: Target) -> _Probe:
    b, lanes = Builder(), target.vector_bytes // 4
    data = b.parameter("data", DType.F32, (_CHAINS,))
    out = b.parameter("sums", DType.F32, (_CHAINS, lanes))
    half, sums = b.let(ex.read(data, 0, lanes)), _sums(b, lanes)
    with b.unroll("i", _CHAINS) as i:  # the compiler must not see that the chains are equal
        b.assign(sums[i], ex.read(data, i, lanes))
    with b.loop("step", _FMA_STEPS), b.unroll("i", _CHAINS) as i:
        b.assign(sums[i], ex.fma(half, half, sums[i]))
    _keep(b, sums, out, Index())
    return _Probe(b.finish("multiply"), 2 * lanes * _CHAINS * _FMA_STEPS)


def _reading(target: Target, size: int, threads: int = 1) -> _Probe:
    """Each thread reads its part of `size` bytes, again and again if they are few."""
    b, lanes = Builder(), target.vector_bytes // 4
    rows = max(1, size // (threads * _CHAINS * target.vector_bytes))
    data = b.parameter("data", DType.F32, (threads, rows, _CHAINS, lanes))
    out = b.parameter("sums", DType.F32, (threads, _CHAINS, lanes))
    read = threads * rows * _CHAINS * target.vector_bytes
    passes = max(1, _CACHE_TRAFFIC_BYTES // read)
    with b.parallel("thread", threads) as thread:
        sums = _sums(b, lanes)
        with b.loop("pass", passes), b.loop("row", rows) as row, b.unroll("i", _CHAINS) as i:
            at = ((thread * rows + row) * _CHAINS + i) * lanes + Index.lane(lanes)
            b.assign(sums[i], ex.add(sums[i], ex.read(data, at, lanes)))
        _keep(b, sums, out, thread)
    return _Probe(b.finish("read"), passes * read, threads)


def _sums(b: Builder, lanes: int) -> Registers:
    return b.local("sum", Literal(0, VectorType(DType.F32, lanes)), _CHAINS)


def _keep(b: Builder, sums: Registers, out: Buffer, thread: Index) -> None:
    lanes = sums.type.lanes
    with b.unroll("i", _CHAINS) as i:
        b.write(out, (thread * _CHAINS + i) * lanes + Index.lane(lanes), sums[i])
