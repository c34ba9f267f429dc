"""Compiled code with its weights, ready to be called from any number of threads."""

from __future__ import annotations

import ctypes
import os
from collections.abc import Callable, Sequence
from functools import partial

import numpy as np

from satura.ir.dtypes import Array
from satura.ir.errors import InputError, LoadError, OptionError
from satura.ir.native import ENTRY, FAULT_CODES, MAX_THREADS, NativeCode
from satura.ir.target import host
from satura.ir.types import TensorType
from satura.runtime.context import Workspace
from satura.runtime.loader import Library
from satura.runtime.memory import Recycler
from satura.runtime.pool import shared_pool

#: From this size on, the C library takes an array's memory fresh from the system.
_RECYCLED_BYTES = 128 << 10
_FAULTS = {code: fault for fault, code in FAULT_CODES.items()}


class Executable:
    """`weights` come from `place_weights` or `load_native`. `threads` counts the caller's."""

    def __init__(
        self, code: NativeCode, weights: Sequence[Array], threads: int | None = None
    ) -> None:
        if threads is not None and threads not in range(1, MAX_THREADS + 1):
            raise OptionError(f"threads must be from 1 to {MAX_THREADS}, not {threads!r}")
        if len(weights) != len(code.weights) or not all(map(_holds, weights, code.weights)):
            raise LoadError("the weights are not those that the code was compiled for")
        self.code = code
        self.weights = tuple(weights)
        self._library = Library(code)
        self.threads = int(threads or min(host.usable_cores(), MAX_THREADS))
        self._entry = self._library.function(ENTRY, ctypes.c_int32, *[ctypes.c_void_p] * 4)
        self._weight_table = (ctypes.c_void_p * len(weights))(*(w.ctypes.data for w in weights))
        self._expected = [(type.dtype.numpy, type.extents) for _, type in code.inputs]
        self._output_makers = [_maker(type) for _, type in code.outputs]
        self._idle: list[Workspace] = []

    def run(self, inputs: Sequence[Array]) -> list[Array]:
        """The outputs, from one native call during which the GIL is released."""
        return self._run(inputs, None)

    def profile(self, inputs: Sequence[Array]) -> list[float]:
        """Runs once, and gives the microseconds spent at each of `code.calls`."""
        nanoseconds = np.zeros(len(self.code.calls), np.int64)
        self._run(inputs, nanoseconds.ctypes.data)
        return [count / 1000 for count in nanoseconds.tolist()]

    def _run(self, inputs: Sequence[Array], profile: int | None) -> list[Array]:
        if [(x.dtype, x.shape) for x in inputs] != self._expected:
            raise self._mismatch(inputs)
        dense = [x if x.flags.c_contiguous and x.flags.aligned else x.copy() for x in inputs]
        outputs = [make() for make in self._output_makers]
        workspace = self._workspace()
        try:
            workspace.inputs[:] = [x.ctypes.data for x in dense]
            workspace.outputs[:] = [x.ctypes.data for x in outputs]
            workspace.context.profile = profile
            if fault := self._entry(*workspace.arguments, self._weight_table):
                site = self.code.calls[workspace.context.call_site]
                where = ", ".join(map(repr, site.origins)) or site.kernel
                raise InputError(f"{_FAULTS[fault]} in {where}")
        finally:
            self._idle.append(workspace)
        return outputs

    def _workspace(self) -> Workspace:
        """The one used last, whose memory is warmest. Those from before a fork are dropped."""
        try:
            while (workspace := self._idle.pop()).process != os.getpid():
                pass
        except IndexError:
            pool = shared_pool(self._library, self.threads) if self.threads > 1 else None
            workspace = Workspace(self.code, self.threads, pool)
        return workspace

    def _mismatch(self, inputs: Sequence[Array]) -> InputError:
        for (name, type), x, expected in zip(self.code.inputs, inputs, self._expected):
            if (x.dtype, x.shape) != expected:
                return InputError(
                    f"input {name!r} must be {type.dtype.numpy} of shape {type.extents}, "
                    f"not {x.dtype} of shape {x.shape}"
                )
        return InputError(f"expected {len(self._expected)} inputs, not {len(inputs)}")


def _holds(array: Array, type: TensorType) -> bool:
    is_dense = array.flags.c_contiguous and array.flags.aligned
    return is_dense and (array.dtype, array.shape) == (type.dtype.numpy, type.extents)


def _maker(type: TensorType) -> Callable[[], Array]:
    if type.bytes >= _RECYCLED_BYTES:
        return Recycler(type)
    return partial(np.empty, type.extents, type.dtype.numpy)
