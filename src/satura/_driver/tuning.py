"""Times each kernel's few best schedules on this machine, and remembers the winners.

Schedules differ in how a kernel is cut into tasks, never in its arithmetic, so tuning changes no
result. They are timed inside the whole program, where caches hold what they really will.
"""

from __future__ import annotations

import hashlib
import json
import logging
import os
import tempfile
import time
from collections import Counter
from functools import partial
from importlib.metadata import version
from pathlib import Path

import numpy as np

from satura import codegen, lowering, runtime
from satura._user_cache import user_cache
from satura.ir.dtypes import Array
from satura.ir.errors import InputError, OptionError
from satura.ir.estimates import Estimate
from satura.ir.graph import Graph
from satura.ir.loops.program import Program
from satura.ir.target import Target
from satura.ir.target.files import target_to_json

FORMAT_VERSION = 1
_RANKS = 4
_LEAST_ROUNDS = 7
_SECONDS = 2.0
#: A smaller gain than this is within the noise of the measurement.
_LEAST_GAIN = 0.03

_log = logging.getLogger("satura")


def tuned(graph: Graph, target: Target, typical: Estimate) -> Program:
    """`lowering.lower`, with measured schedules in place of the predicted ones."""
    if reason := runtime.why_not_runnable(target):
        raise OptionError(f"tuning has to run the code, but {reason}")
    lower = partial(lowering.lower, graph, target, typical)
    program, path = lower(), cache_file(target)
    winners = _read(path)
    if pending := [kernel.name for kernel in program.kernels() if kernel.name not in winners]:
        rivals = [lower(dict.fromkeys(pending, rank)) for rank in range(1, _RANKS)]
        try:
            times = _time([program, *rivals], target, typical)
        except InputError as error:
            _log.warning("not tuned, because the model does not run on made-up inputs: %s", error)
        else:
            winners |= {name: _winner([each[name] for each in times]) for name in pending}
            _write(path, _read(path) | winners)
    return lower(winners)


def cache_file(target: Target) -> Path:
    """A rank means something only to the cost model that gave it, hence the release in the key."""
    key = json.dumps([version("satura"), target_to_json(target)], sort_keys=True)
    return user_cache() / f"tuning-{hashlib.sha256(key.encode()).hexdigest()[:16]}.json"


def _winner(times: list[float]) -> int:
    best = int(np.argmin(times))
    return best if times[best] < times[0] * (1 - _LEAST_GAIN) else 0


def _time(programs: list[Program], target: Target, typical: Estimate) -> list[Counter[str]]:
    """For each program, the time of each kernel under its name in the first."""
    weights, inputs = runtime.place_weights(programs[0].weights), _inputs(programs[0], typical)
    codes = [codegen.compile_program(program, target) for program in programs]
    executables = [runtime.Executable(code, weights, target.cores) for code in codes]
    rounds: list[Array] = []
    end = time.monotonic() + _SECONDS
    while len(rounds) < _LEAST_ROUNDS or (
        time.monotonic() < end and len(rounds) < 10 * _LEAST_ROUNDS
    ):
        rounds.append(np.array([executable.profile(inputs) for executable in executables]))
    totals: list[Counter[str]] = [Counter() for _ in programs]
    for total, medians in zip(totals, np.median(rounds, axis=0)):
        for call, microseconds in zip(programs[0].calls(), medians):
            total[call.kernel.name] += microseconds
    return totals


def _inputs(program: Program, typical: Estimate) -> list[Array]:
    """Floats of ordinary size, and zero wherever a value may be an index."""
    rng = np.random.default_rng(0)
    return [
        np.asarray(rng.standard_normal(type.extents) * type.dtype.is_float).astype(type.dtype.numpy)
        for type in (typical.type(type) for _, type in program.inputs)
    ]


def _read(path: Path) -> dict[str, int]:
    """A cache that is missing or damaged is empty."""
    try:
        data = json.loads(path.read_bytes())
        known = data["winners"] if data["version"] == FORMAT_VERSION else {}
        return {name: rank for name, rank in known.items() if type(rank) is int and rank >= 0}
    except (OSError, ValueError, LookupError, TypeError, AttributeError):
        return {}


def _write(path: Path, winners: dict[str, int]) -> None:
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.NamedTemporaryFile("w", dir=path.parent, delete=False) as file:
            json.dump({"version": FORMAT_VERSION, "winners": winners}, file, sort_keys=True)
        os.replace(file.name, path)
    except OSError as error:
        _log.warning("the tuned schedules are used, but could not be kept in %s: %s", path, error)
