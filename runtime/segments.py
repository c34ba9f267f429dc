"""A model as segments that run in turn: native programs, and nodes left to ONNX Runtime."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property, partial
from typing import Any

import numpy as np

from satura.ir.dtypes import Array
from satura.ir.errors import InputError, UnsupportedError
from satura.ir.interface import Feeds, Runner
from satura.runtime.onnx_runtime import OnnxRuntime, OnnxRuntimeError
from satura.runtime.program import NativeProgram

#: Each native program that a run went through, with its inputs.
Trace = list[tuple[NativeProgram, Sequence[Array]]]


@dataclass(frozen=True, eq=False)
class Fallback:
    """Nodes that run in ONNX Runtime."""

    model: bytes
    inputs: tuple[str, ...]
    outputs: tuple[str, ...]
    #: Names a node of it, for errors.
    description: str
    _loaded: dict[int, OnnxRuntime] = field(default_factory=dict, init=False)

    def run(self, inputs: Sequence[Any], threads: int) -> list[Any]:
        runtime = self._loaded.get(threads) or self._load(threads)
        try:
            return runtime({name: x for name, x in zip(self.inputs, inputs) if x is not None})
        except OnnxRuntimeError as error:
            raise InputError(f"{self.description} failed in ONNX Runtime: {error}") from None

    def _load(self, threads: int) -> OnnxRuntime:
        try:
            self._loaded[threads] = OnnxRuntime(self.model, optimize=True, threads=threads)
        except OnnxRuntimeError as error:
            raise UnsupportedError(
                f"neither satura nor ONNX Runtime can run {self.description}: {error}"
            ) from None
        return self._loaded[threads]


Segment = NativeProgram | Fallback


@dataclass(frozen=True, eq=False)
class Segments:
    """Each reads values by name, those of the model's inputs among them."""

    segments: tuple[Segment, ...]
    outputs: tuple[str, ...]

    @property
    def whole(self) -> NativeProgram | None:
        """The program, if the model is just that."""
        match self.segments:
            case (NativeProgram() as program,) if program.outputs == self.outputs:
                return program
        return None

    def runner(self, threads: int) -> Runner:
        """`run`, with the least that can be done in Python for each call."""
        if (whole := self.whole) is None:
            return partial(self.run, threads=threads)
        executable = whole.executable(threads)
        return lambda feeds: executable.run([feeds[name] for name in whole.inputs])

    def run(self, feeds: Feeds, threads: int, trace: Trace | None = None) -> list[Any]:
        values = dict(feeds)
        for segment, finished in zip(self.segments, self._last_reads):
            inputs: list[Any] = [values.get(name) for name in segment.inputs]
            if trace is not None and isinstance(segment, NativeProgram):
                trace.append((segment, inputs))
            values.update(zip(segment.outputs, segment.run(inputs, threads)))
            for name in finished:
                values.pop(name, None)
        return _own_copies([values.get(name) for name in self.outputs], feeds)

    @cached_property
    def _last_reads(self) -> list[list[str]]:
        """For each segment, the values that nothing needs after it."""
        last = {name: at for at, segment in enumerate(self.segments) for name in segment.inputs}
        reads: list[list[str]] = [[] for _ in self.segments]
        for name in last.keys() - set(self.outputs):
            reads[last[name]].append(name)
        return reads


def _own_copies(outputs: list[Any], feeds: Feeds) -> list[Any]:
    """A value that no segment computed is still the caller's own, and one may be given twice."""
    taken = set(map(id, feeds.values()))
    for position, value in enumerate(outputs):
        if isinstance(value, np.ndarray) and id(value) in taken:
            outputs[position] = value.copy()
        taken.add(id(value))
    return outputs
