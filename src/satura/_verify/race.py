"""Times a model's forms against each other, with ONNX Runtime at its best."""

from __future__ import annotations

import resource
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import psutil

from satura._verify.measurement import Form, Measurement, Verdict
from satura._verify.oracles import as_file, run_seconds
from satura._verify.timing import time_in_turns
from satura.ir.errors import Error, LimitError
from satura.ir.interface import Feeds, Runner
from satura.ir.target import host
from satura.onnx_io import Model
from satura.onnx_io.interface import interface_of
from satura.onnx_io.loader import ModelSource
from satura.runtime.onnx_runtime import OnnxRuntime, OnnxRuntimeError, RunTimedOut, version

NAMES: dict[Form, str] = {
    "original": "the original",
    "portable": "the portable model",
    "native": "the native code",
}
#: While it loads a model, ONNX Runtime holds the weights as read, as folded and as packed.
_COPIES = 3
#: Two sessions of one model differ by this much, through where their memory happens to lie.
_NOISE = 0.03
_MOST_CONTENTION = 0.1


class NotMeasured(Error):
    """No two forms can be timed."""


@dataclass(frozen=True)
class Entrant:
    """A form that runs in ONNX Runtime."""

    model: Model
    #: Where it was read from, if it was.
    source: ModelSource | None = None


class _Engine(NamedTuple):
    form: Form
    is_told_shapes: bool = False


def race(
    models: Mapping[Form, Entrant],
    native: Runner | str | None,
    candidates: Iterable[Feeds],
    *,
    is_given: bool,
    threads: int,
    seconds: float,
) -> Measurement:
    """The first of `models` is the baseline, and the first of `candidates` that it takes is used.

    `native` may be the reason why it cannot run. Each model runs both as it is and told its shapes,
    since ONNX Runtime folds more with sizes, and some of its fusions need the symbols.
    """
    baseline, *others = models
    loader = _Loader(threads)
    try:
        runtime = loader.load(models[baseline], {})
        feeds, outputs = _first_accepted(runtime, candidates)
    except (OnnxRuntimeError, LimitError) as error:
        raise NotMeasured(f"ONNX Runtime cannot run {NAMES[baseline]}: {error}") from None
    engines = {_Engine(baseline): partial(runtime.unguarded(), feeds)}
    notes: list[str] = []
    output_shapes = {tuple(map(_shape, outputs))}

    def enter(engine: _Engine, warm: Callable[[], tuple[Runner, list[Any]]]) -> None:
        try:
            runner, outputs = warm()
            engines[engine] = partial(runner, feeds)
            output_shapes.add(tuple(map(_shape, outputs)))
        except Error as error:
            if not engine.is_told_shapes:
                notes.append(f"{NAMES[engine.form]} was not timed: {error}")
            elif isinstance(error, LimitError):  # other errors show that it is no better way
                notes.append(f"{NAMES[engine.form]} was not tried with fixed shapes: {error}")

    if isinstance(native, str):
        notes.append(f"{NAMES['native']} was not timed: {native}")
    elif native:
        enter(_Engine("native"), lambda: (native, native(feeds)))
    for form in others:
        enter(_Engine(form), partial(loader.warmed, models[form], {}, feeds))
    if len(engines) == 1:
        raise NotMeasured("; ".join(notes) or f"there is only {NAMES[baseline]}")
    for form, entrant in models.items():
        if _Engine(form) in engines and (sizes := _named_sizes(entrant.model, feeds)):
            enter(_Engine(form, True), partial(loader.warmed, entrant, sizes, feeds))

    if len(output_shapes) > 1:
        notes.append("the outputs vary in size, so runs differ in work and the figures are rough")
    times = time_in_turns(engines, seconds)
    if times.contention > _MOST_CONTENTION:
        notes.append(
            f"the machine was busy, and threads waited for a core {times.contention:.0%} of the "
            "time, so the figures are rough"
        )
    return _conclude(times.turns, baseline, feeds, is_given, threads, notes)


class _Loader:
    """Refuses a session that might not fit in memory: a measurement must not cost the result."""

    def __init__(self, threads: int) -> None:
        self._threads = threads
        self._before: int | None = None
        #: What a session has taken at most, with the tensors of its runs.
        self._largest = 0

    def load(self, entrant: Entrant, sizes: Mapping[str, int]) -> OnnxRuntime:
        held = psutil.Process().memory_info().rss
        self._largest, self._before = max(self._largest, held - (self._before or held)), held
        if _COPIES * entrant.model.weight_bytes + self._largest > _memory_left(held):
            raise LimitError("there is too little memory to load it beside the result")
        seconds = run_seconds(entrant.model, is_original=entrant.source is not None)
        with as_file(entrant.model, entrant.source) as file:
            return OnnxRuntime(
                file, optimize=True, threads=self._threads, seconds=seconds, spin=True, sizes=sizes
            )

    def warmed(
        self, entrant: Entrant, sizes: Mapping[str, int], feeds: Feeds
    ) -> tuple[Runner, list[Any]]:
        runtime = self.load(entrant, sizes)
        return runtime.unguarded(), runtime(feeds)


def _memory_left(held: int) -> int:
    stated, _ = resource.getrlimit(resource.RLIMIT_RSS)
    limits = [host.usable_memory(), *([] if stated == resource.RLIM_INFINITY else [stated])]
    return min(psutil.virtual_memory().available, min(limits) - held)


def _first_accepted(runtime: OnnxRuntime, candidates: Iterable[Feeds]) -> tuple[Feeds, list[Any]]:
    refusals = []
    for feeds in candidates:
        try:
            return feeds, runtime(feeds)
        except RunTimedOut:
            raise
        except OnnxRuntimeError as error:
            refusals.append(error)
    raise refusals[0]


def _named_sizes(model: Model, feeds: Feeds) -> dict[str, int]:
    """Some exporters give one name to all dynamic axes, and that may then have no one size."""
    found: dict[str, set[int]] = {}
    for value in interface_of(model).inputs:
        for dim, size in zip(value.shape or (), _shape(feeds.get(value.name))):
            if isinstance(dim, str):
                found.setdefault(dim, set()).add(size)
    return {name: sizes.pop() for name, sizes in found.items() if len(sizes) == 1}


def _shape(value: Any) -> tuple[int, ...]:
    return getattr(value, "shape", ())


def _conclude(
    turns: Mapping[_Engine, list[list[float]]],
    baseline: Form,
    feeds: Feeds,
    is_given: bool,
    threads: int,
    notes: Sequence[str],
) -> Measurement:
    runs = {engine: np.concatenate(rounds) for engine, rounds in turns.items()}
    medians = {engine: float(np.median(times)) for engine, times in runs.items()}
    best: dict[Form, _Engine] = {
        form: min(rivals, key=medians.__getitem__)
        for form in NAMES
        if (rivals := [engine for engine in turns if engine.form == form])
    }
    *_, form = best
    old, new = best[baseline], best[form]
    speedup = medians[old] / medians[new]
    ratios = [np.median(a) / np.median(b) for a, b in zip(turns[old], turns[new])]
    low, high = np.percentile(ratios, (25, 75)).tolist()
    low, high = min(low, speedup), max(high, speedup)
    milliseconds = {form: _rounded(1e3 * medians[engine]) for form, engine in best.items()}
    return Measurement(
        original_ms=milliseconds.get("original"),
        portable_ms=milliseconds.get("portable"),
        native_ms=milliseconds.get("native"),
        speedup=_rounded(speedup),
        baseline=baseline,
        form=form,
        speedup_range=(_rounded(low), _rounded(high)),
        verdict=_verdict(speedup, low, high),
        spread={form: round(_interquartile(runs[x]) / medians[x], 3) for form, x in best.items()},
        runs={form: len(runs[engine]) for form, engine in best.items()},
        threads=threads,
        shapes={name: _shape(x) for name, x in feeds.items() if hasattr(x, "shape")},
        inputs="given" if is_given else "generated",
        onnxruntime=version(),
        told_shapes=tuple(form for form, engine in best.items() if engine.is_told_shapes),
        notes=tuple(notes),
    )


def _verdict(speedup: float, low: float, high: float) -> Verdict:
    if low <= 1 <= high or abs(speedup - 1) < _NOISE:
        return "same"
    return "faster" if speedup > 1 else "slower"


def _interquartile(times: np.ndarray[Any, Any]) -> float:
    return float(np.ptp(np.percentile(times, (25, 75))))


def _rounded(value: float) -> float:
    return float(f"{value:.4g}")
