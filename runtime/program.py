"""Compiled code with its weights, shared by all the sessions of a result."""

from __future__ import annotations

from collections.abc import Sequence

from satura.ir.dtypes import Array
from satura.ir.native import NativeCode
from satura.runtime import Executable


class NativeProgram:
    def __init__(self, code: NativeCode, weights: Sequence[Array]) -> None:
        self.code = code
        self.weights = weights
        self.inputs = tuple(name for name, _ in code.inputs)
        self.outputs = tuple(name for name, _ in code.outputs)
        self._executables: dict[int, Executable] = {}

    def executable(self, threads: int) -> Executable:
        if threads not in self._executables:
            self._executables.setdefault(threads, Executable(self.code, self.weights, threads))
        return self._executables[threads]

    def run(self, inputs: Sequence[Array], threads: int) -> list[Array]:
        return self.executable(threads).run(inputs)
