"""Runs one stage at a time: it times the stage, dumps what it made, and checks that."""

from __future__ import annotations

import itertools
from collections.abc import Callable
from pathlib import Path
from typing import ParamSpec, TypeVar

import onnx.printer

from satura._collector import collector_paused
from satura._driver.progress import Progress, Stage, Stopwatch
from satura._driver.search import Rewritten
from satura.ir import verifier
from satura.ir.graph import Graph
from satura.ir.loops.program import Program
from satura.ir.loops.text import program_text
from satura.ir.loops.verifier import verify_program
from satura.ir.text import graph_text
from satura.onnx_io import Model

P = ParamSpec("P")
T = TypeVar("T")


class Driver:
    def __init__(self, progress: Progress | None = None, dump: Path | None = None) -> None:
        """`dump` is a folder that gets each stage's result as soon as there is one."""
        self.stopwatch = Stopwatch(progress)
        self._dump = dump
        self._numbers = itertools.count(1)

    def run(self, stage: Stage, work: Callable[P, T], /, *args: P.args, **kwargs: P.kwargs) -> T:
        """Raises InvalidIRError if `work` makes IR that the next stage cannot rely on."""
        with self.stopwatch.stage(stage), collector_paused():
            result = work(*args, **kwargs)
            made = result.graph if isinstance(result, Rewritten) else result
            if self._dump and (text := _text(made)):
                self._dump.mkdir(parents=True, exist_ok=True)
                path = self._dump / f"{next(self._numbers):02}-{stage}.txt"
                path.write_text(text, encoding="utf-8")
            if isinstance(made, Graph):
                verifier.verify(made)
            elif isinstance(made, Program):
                verify_program(made)
        return result

    def detach(self) -> None:
        """Ends the job: stages that sessions run later are not reported, and not dumped."""
        self.stopwatch, self._dump = Stopwatch(), None


def _text(made: object) -> str | None:
    match made:
        case Model():
            return onnx.printer.to_text(made.proto)
        case Graph():
            return graph_text(made)
        case Program():
            return program_text(made)
    return None
