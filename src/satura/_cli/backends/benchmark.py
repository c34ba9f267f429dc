"""Times a result: against ONNX Runtime, and each kernel beside its prediction and its roofline."""

from __future__ import annotations

import statistics
import time
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import TypeVar

from satura._api.result import Result, contents_of
from satura._verify.measurement import Form, Measurement
from satura._verify.race import Entrant, NotMeasured, race
from satura._verify.samples import Sampler, Shapes
from satura.ir import dims
from satura.ir.calls import Work
from satura.ir.dtypes import Array
from satura.ir.errors import InputError, OptionError
from satura.ir.estimates import Estimate
from satura.ir.interface import Feeds, Interface
from satura.ir.native import CallSite
from satura.ir.target import Target, host
from satura.onnx_io import import_graph, load_model
from satura.onnx_io.interface import interface_of
from satura.runtime.program import NativeProgram
from satura.runtime.segments import Trace

T = TypeVar("T")

_LEAST_RUNS, _MOST_RUNS = 3, 10_000


@dataclass(frozen=True)
class KernelTime:
    """All the calls of one kernel in a run. Times are microseconds."""

    kernel: str
    calls: int
    origins: tuple[str, ...]
    measured: float
    predicted: float
    #: The time that the target's peak rate of arithmetic, or its bandwidth, allows.
    roofline: float
    flops: int


@dataclass(frozen=True)
class Benchmark:
    threads: int
    runs: int
    #: Of `Session.run`, in microseconds.
    median: float
    fastest: float
    #: The slowest first.
    kernels: tuple[KernelTime, ...]


def sample_feeds(result: Result, shapes: Shapes | None) -> Feeds:
    """Seeded inputs that are legal for the model: by default, of the shapes it is tuned for."""
    contents = contents_of(result)
    model, interface = contents.portable_model(), contents.interface
    for value in interface.inputs:
        if value.dtype is None:
            raise InputError(f"no sample can be drawn for {value.name!r} ({value.type})")
    typical = (result.report["native"] or {}).get("shapes") or {}
    shapes = shapes or {name: tuple(shape) for name, shape in typical.items()}
    sampler = Sampler(interface, import_graph(model), {}, shapes or {})
    return sampler.sample(sampler.candidates()[0]).feeds


def against_onnx_runtime(
    result: Result,
    original: Path | None,
    feeds: Feeds,
    is_given: bool,
    threads: int | None,
    seconds: float,
) -> Measurement | str:
    """The times, or why there are none. Without `original`, the baseline is the portable model."""
    contents, threads = contents_of(result), threads or host.usable_cores()
    native, feeds = partial(result.session(threads).run, None), contents.interface.accept(feeds)
    models: dict[Form, Entrant] = {}
    if original:
        models["original"] = Entrant(model := load_model(original), original)
        if _names(interface_of(model)) != _names(contents.interface):
            raise OptionError(f"{original} has other inputs or outputs than this result")
    models["portable"] = Entrant(contents.portable_model())
    try:
        return race(models, native, [feeds], is_given=is_given, threads=threads, seconds=seconds)
    except NotMeasured as error:
        return str(error)


def _names(interface: Interface) -> list[str]:
    return [value.name for value in interface.inputs + interface.outputs]


def benchmark(result: Result, feeds: Feeds, threads: int | None, seconds: float) -> Benchmark:
    """Half of `seconds` goes to whole runs, and half to runs that time each kernel."""
    threads = threads or host.usable_cores()
    session = result.session(threads)
    session.run(None, feeds)  # compiles what is left to compile, and warms the caches

    def timed_run() -> float:
        start = time.perf_counter()
        session.run(None, feeds)
        return (time.perf_counter() - start) * 1e6

    times = _repeat(timed_run, seconds / 2)
    programs = _programs(result, feeds, threads)
    calls: dict[tuple[NativeProgram, str], list[tuple[CallSite, float]]] = defaultdict(list)
    for program, inputs in programs:
        profile = partial(program.executable(threads).profile, inputs)
        profiles = _repeat(profile, seconds / 2 / len(programs))
        sites = (_at_shapes(site, program, inputs, threads) for site in program.code.calls)
        for site, samples in zip(sites, zip(*profiles)):
            calls[program, site.kernel].append((site, statistics.median(samples)))
    kernels = [_total(sites, key[0].code.target, threads) for key, sites in calls.items()]
    kernels.sort(key=lambda kernel: -kernel.measured)
    return Benchmark(threads, len(times), statistics.median(times), min(times), tuple(kernels))


def _programs(
    result: Result, feeds: Feeds, threads: int
) -> list[tuple[NativeProgram, Sequence[Array]]]:
    """The programs that one run goes through, each with its inputs."""
    contents = contents_of(result)
    feeds = contents.interface.accept(feeds)
    trace: Trace = []
    is_plain = all(value.name not in feeds for value in contents.interface.overridable)
    ((is_plain and contents.segments()) or contents.variants()).run(feeds, threads, trace)
    return trace


def _at_shapes(
    site: CallSite, program: NativeProgram, inputs: Sequence[Array], threads: int
) -> CallSite:
    """The prediction, moved from the typical sizes to these as the roofline moves.

    A size that data decides stays at its default.
    """
    if site.work.formulas is None:
        return site
    axes = (
        axis
        for (_, type), x in zip(program.code.inputs, inputs)
        for axis in zip(type.shape, x.shape)
    )
    sizes = Estimate.of({name: n for dim, n in axes if (name := dims.symbol_name(dim))})
    flops, bytes = map(sizes, site.work.formulas)
    now, before = (
        _roofline(x, program.code.target, threads) for x in (Work(0, flops, bytes), site.work)
    )
    return replace(site, work=Work(site.work.microseconds * now / before, flops, bytes))


def _repeat(action: Callable[[], T], seconds: float) -> list[T]:
    results: list[T] = []
    end = time.perf_counter() + seconds
    while len(results) < _LEAST_RUNS or (time.perf_counter() < end and len(results) < _MOST_RUNS):
        results.append(action())
    return results


def _total(sites: list[tuple[CallSite, float]], target: Target, threads: int) -> KernelTime:
    return KernelTime(
        kernel=sites[0][0].kernel,
        calls=len(sites),
        origins=tuple(dict.fromkeys(name for site, _ in sites for name in site.origins)),
        measured=sum(measured for _, measured in sites),
        predicted=sum(site.work.microseconds for site, _ in sites),
        roofline=sum(_roofline(site.work, target, threads) for site, _ in sites),
        flops=sum(site.work.flops for site, _ in sites),
    )


def _roofline(work: Work, target: Target, threads: int) -> float:
    """The bandwidth is that of the nearest cache that can hold what the kernel touches."""
    if work.bytes <= threads * target.l2_bytes:
        bandwidth = threads * target.l2_bandwidth
    elif work.bytes <= target.l3_bytes:
        bandwidth = threads * target.l3_bandwidth
    else:
        bandwidth = target.memory_bandwidth
    return max(work.flops / (threads * target.gflops), work.bytes / bandwidth) / 1e3
