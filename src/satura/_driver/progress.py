"""The stages of a job: their list, which of them is running, and the time of each."""

from __future__ import annotations

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from enum import StrEnum


class Stage(StrEnum):
    """In order. A job skips those that it does not need, and goes back if a rule is at fault."""

    LOAD = "load"
    IMPORT = "import"
    QUANTIZE = "quantize"
    REWRITE = "rewrite"
    EXPORT = "export"
    LOWER = "lower"
    COMPILE = "compile"
    VERIFY = "verify"
    MEASURE = "measure"
    REPORT = "report"


#: Called with a stage's name as it starts. An exception raised by it abandons the job.
Progress = Callable[[str], None]


class Stopwatch:
    def __init__(self, progress: Progress | None = None) -> None:
        self.seconds: dict[str, float] = {}
        self._progress = progress
        self._inner = 0.0

    @contextmanager
    def stage(self, stage: Stage) -> Iterator[None]:
        """Times a stage, without the stages that run inside it."""
        name = stage.value
        if self._progress:
            self._progress(name)
        outer, self._inner = self._inner, 0.0
        start = time.perf_counter()
        try:
            yield
        finally:
            elapsed = time.perf_counter() - start
            self.seconds[name] = self.seconds.get(name, 0.0) + elapsed - self._inner
            self._inner = outer + elapsed
