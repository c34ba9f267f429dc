"""Times engines in turns, so that a machine whose speed drifts slows them all alike."""

from __future__ import annotations

import threading
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Generic, TypeVar

K = TypeVar("K")

_ROUNDS, _LEAST_ROUNDS = 7, 3
#: A slow model gets fewer than the least rounds once it has taken this many times its seconds.
_PATIENCE = 4
#: More runs in a turn would not move its median.
_MOST_RUNS = 25
#: ONNX Runtime's workers spin for some 20 to 50 ms after a run.
_SPINNING_SECONDS = 0.1


@dataclass(frozen=True)
class Times(Generic[K]):
    #: For each engine and each round, the seconds of its runs.
    turns: Mapping[K, list[list[float]]]
    #: The share of their time that this process's threads spent waiting for a core.
    contention: float


def time_in_turns(engines: Mapping[K, Callable[[], object]], seconds: float) -> Times[K]:
    """Each engine has run before. One's turn starts only when the last one's threads sleep."""
    turns: dict[K, list[list[float]]] = {key: [] for key in engines}
    start, before = time.perf_counter(), _scheduled()
    for rounds in range(1, _ROUNDS + 1):
        for key, run in engines.items():
            _wait_for_sleep()
            turns[key].append(_turn(run, seconds / _ROUNDS / len(engines)))
        if time.perf_counter() - start > seconds * (1 if rounds >= _LEAST_ROUNDS else _PATIENCE):
            break
    running, waiting = (max(0, now - then) for now, then in zip(_scheduled(), before))
    return Times(turns, waiting / max(1, running + waiting))


def _turn(run: Callable[[], object], seconds: float) -> list[float]:
    """The first run wakes the workers and refills the caches, and counts only if it is long."""
    times = [_timed(run)]
    if times[0] > 4 * seconds:
        return times
    while len(times) < 2 or (sum(times) < seconds and len(times) <= _MOST_RUNS):
        times.append(_timed(run))
    return times[1:]


def _timed(run: Callable[[], object]) -> float:
    start = time.perf_counter()
    run()
    return time.perf_counter() - start


def _wait_for_sleep() -> None:
    """Forbidding an engine to spin would slow it, so its threads are given the time to stop."""
    end = time.perf_counter() + _SPINNING_SECONDS
    own = threading.get_native_id()
    while time.perf_counter() < end:
        states = (x.rpartition(")")[2].split()[0] for id, x in _of_threads("stat") if id != own)
        if "R" not in states:
            return
        time.sleep(0.002)


def _scheduled() -> tuple[int, int]:
    """The nanoseconds for which this process's threads have run, and have waited to."""
    counts = [text.split() for _, text in _of_threads("schedstat")]
    return sum(int(x[0]) for x in counts), sum(int(x[1]) for x in counts)


def _of_threads(file: str) -> Iterator[tuple[int, str]]:
    for thread in Path("/proc/self/task").iterdir():
        with suppress(OSError):  # it has ended
            yield int(thread.name), (thread / file).read_text(errors="replace")
