"""Compiled code with its weights, ready to be called from any number of threads."""

from __future__ import annotations

import ctypes
import itertools
import os
import struct
from collections.abc import Sequence

import numpy as np

from satura.ir import dims
from satura.ir.calls import Fault
from satura.ir.dtypes import Array
from satura.ir.errors import Error, InputError, LimitError, LoadError, OptionError
from satura.ir.interface import ShapePattern
from satura.ir.native import ENTRY, FAULT_CODES, MAX_THREADS, SHAPES_ENTRY, NativeCode
from satura.ir.target import host
from satura.ir.types import TensorType
from satura.runtime.context import PINNED, Workspace, new_entropy
from satura.runtime.loader import Library
from satura.runtime.memory import Recycler, addresses
from satura.runtime.pool import shared_pool

_INPUTS_NAMED = 6
#: An integer input of more elements is data, and not a shape or a count.
_LONGEST_SHAPE = 8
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
        self._kinds = [(type.dtype.numpy, type.rank) for _, type in code.inputs]
        extents = [dim for _, type in code.inputs for dim in type.shape]
        #: The code does not read the extents that it was compiled for.
        self._extents = ShapePattern(extents)
        self._pack_extents = struct.Struct(f"{len(extents)}q").pack_into
        self._pack_inputs = struct.Struct(f"{len(code.inputs)}P").pack_into
        self._pack_outputs = struct.Struct(f"{len(code.outputs)}P").pack_into
        ends = list(itertools.accumulate((x.rank for _, x in code.outputs), initial=len(extents)))
        self._output_words = [slice(*pair) for pair in itertools.pairwise(ends)]
        self._recyclers = [Recycler(type.dtype.numpy) for _, type in code.outputs]
        self._measure = None
        if code.is_dynamic:
            self._measure = self._library.function(SHAPES_ENTRY, ctypes.c_int32, ctypes.c_void_p)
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
        extents = [extent for x in inputs for extent in x.shape]
        kinds = [(x.dtype, x.ndim) for x in inputs]
        if kinds != self._kinds or not self._extents.fits(extents):
            raise self._mismatch(inputs)
        workspace = self._workspace()
        is_reusable = True
        if is_pinned := PINNED.get():
            workspace.context.entropy = 0
        try:
            shapes = self._output_shapes(workspace, extents, inputs)
            dense = [x if _is_dense(x) else np.array(x, order="C") for x in inputs]
            outputs = [recycler.make(shape) for recycler, shape in zip(self._recyclers, shapes)]
            self._pack_inputs(workspace.inputs, 0, *addresses(dense))
            self._pack_outputs(workspace.outputs, 0, *addresses(outputs))
            workspace.context.profile = profile
            if fault := self._entry(*workspace.arguments, self._weight_table):
                # The arenas that it got could hold the whole budget, and starve smaller runs.
                is_reusable = _FAULTS[fault] is not Fault.OUT_OF_MEMORY
                raise self._failure(_FAULTS[fault], workspace, inputs)
            for number in self.code.lent_outputs:
                shape = workspace.shapes[self._output_words[number]]
                output = outputs[number] = self._recyclers[number].make(shape)
                ctypes.memmove(output.ctypes.data, workspace.outputs[number] or 0, output.nbytes)
        except MemoryError:
            raise self._failure(Fault.OUT_OF_MEMORY, workspace, inputs) from None
        finally:
            if is_pinned:
                workspace.context.entropy = new_entropy()
            if is_reusable:
                self._idle.append(workspace)
        return outputs

    def _output_shapes(
        self, workspace: Workspace, extents: list[int], inputs: Sequence[Array]
    ) -> list[Sequence[int]]:
        """Empty ones stand in for those that only the run will tell."""
        if self._measure is None:
            return [type.extents for _, type in self.code.outputs]
        self._pack_extents(workspace.shapes, 0, *extents)
        if fault := self._measure(workspace.arguments[0]):
            raise self._failure(_FAULTS[fault], workspace, inputs)
        table = workspace.shapes[:]
        shapes: list[Sequence[int]] = [table[words] for words in self._output_words]
        for number in self.code.lent_outputs:
            shapes[number] = (0,)
        return shapes

    def _failure(self, fault: Fault, workspace: Workspace, inputs: Sequence[Array]) -> Error:
        code, number = self.code, workspace.context.call_site
        if fault is Fault.INDEX_OUT_OF_RANGE:
            site = code.calls[number]
            return InputError(f"{fault} in {', '.join(map(repr, site.origins)) or site.kernel}")
        causes: Sequence[int] = [i for i, (_, x) in enumerate(code.inputs) if not x.is_static]
        parts = [fault.value]
        if fault is not Fault.OUT_OF_MEMORY:
            requirement = code.requirements[number]
            causes, parts = requirement.inputs, [f"{fault}: {requirement.message}"]
        parts += [
            f"input {code.inputs[i][0]!r} has shape {list(inputs[i].shape)}"
            for i in causes[:_INPUTS_NAMED]
        ]
        if not causes:  # so data decided the size
            parts += [
                f"input {name!r} is {x.tolist()}"
                for (name, _), x in zip(code.inputs, inputs)
                if x.dtype.kind in "iu" and x.size <= _LONGEST_SHAPE
            ][:_INPUTS_NAMED]
        return (InputError if fault is Fault.WRONG_SHAPE else LimitError)("; ".join(parts))

    def _workspace(self) -> Workspace:
        """The one used last, whose memory is warmest. Those from before a fork are dropped."""
        try:
            while (workspace := self._idle.pop()).process != os.getpid():
                pass
        except IndexError:
            pool = shared_pool(self._library, self.threads) if self.threads > 1 else None
            workspace = Workspace(self.code, self._library, self.threads, pool)
        return workspace

    def _mismatch(self, inputs: Sequence[Array]) -> InputError:
        for (name, type), x in zip(self.code.inputs, inputs):
            fits = x.ndim == type.rank and not any(map(dims.differ, x.shape, type.shape))
            if x.dtype != type.dtype.numpy or not fits:
                wanted = f"({', '.join(map(str, type.shape))}{',' * (type.rank == 1)})"
                return InputError(
                    f"input {name!r} must be {type.dtype.numpy} of shape {wanted}, "
                    f"not {x.dtype} of shape {x.shape}"
                )
        return InputError(f"expected {len(self._kinds)} inputs, not {len(inputs)}")


def _is_dense(array: Array) -> bool:
    return isinstance(array, np.ndarray) and (flags := array.flags).c_contiguous and flags.aligned


def _holds(array: Array, type: TensorType) -> bool:
    return _is_dense(array) and (array.dtype, array.shape) == (type.dtype.numpy, type.extents)
