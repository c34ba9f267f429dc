"""ONNX Runtime's `IOBinding`, and its `OrtValue`s as arrays."""

from __future__ import annotations

import ctypes
import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import onnxruntime
from onnxruntime import OrtValue

from satura.ir.dtypes import Array
from satura.ir.errors import InputError, OptionError
from satura.ir.interface import Feeds, Interface, NodeArg
from satura.ir.narrow_types import NARROW_TYPES
from satura.runtime.narrow_values import from_ort_value, to_ort_value


def as_array(value: Any) -> Any:
    """Anything but an `OrtValue` is left as it is."""
    if not isinstance(value, OrtValue):
        return value
    if (type := value.data_type()) in NARROW_TYPES:
        return from_ort_value(value, type)
    return value.numpy()


def as_ort_value(array: Array) -> OrtValue:
    narrow = (type for type, x in NARROW_TYPES.items() if x.numpy == array.dtype)
    return to_ort_value(array, next(narrow, ""))


class IOBinding(onnxruntime.IOBinding):
    """Bound inputs are read at each run. Outputs are copied into the buffers that are bound."""

    def __init__(self, session: Any) -> None:
        self._interface: Interface = session._interface
        self._inputs: dict[str, Any] = {}
        #: In the order of binding. None is for an output that each run allocates.
        self._buffers: dict[str, Array | OrtValue | None] = {}
        self._results: list[Any] = []

    def bind_cpu_input(self, name: str, arr_on_cpu: Array) -> None:
        self._input(name)
        self._inputs[name] = arr_on_cpu

    def bind_ortvalue_input(self, name: str, ortvalue: OrtValue) -> None:
        self.bind_cpu_input(name, ortvalue)

    def bind_input(
        self,
        name: str,
        device_type: str,
        device_id: int,
        element_type: Any,
        shape: Sequence[int],
        buffer_ptr: int,
    ) -> None:
        _check_device(device_type)
        self._inputs[name] = _view(self._input(name), element_type, shape, buffer_ptr)

    def bind_output(
        self,
        name: str,
        device_type: str = "cpu",
        device_id: int = 0,
        element_type: Any = None,
        shape: Sequence[int] | None = None,
        buffer_ptr: int | None = None,
    ) -> None:
        _check_device(device_type)
        output = self._output(name)
        if buffer_ptr is None:
            self._buffers[name] = None
        elif element_type is None or shape is None:
            raise ValueError("a buffer needs its `element_type` and its `shape`")
        else:
            self._buffers[name] = _view(output, element_type, shape, buffer_ptr)

    def bind_ortvalue_output(self, name: str, ortvalue: OrtValue) -> None:
        _check_device(ortvalue.device_name())
        self._output(name)
        self._buffers[name] = ortvalue

    def get_outputs(self) -> list[OrtValue]:
        return [x if isinstance(x, OrtValue) else as_ort_value(x) for x in self._results]

    def copy_outputs_to_cpu(self) -> list[Array]:
        return [as_array(x).copy() for x in self._results]

    def clear_binding_inputs(self) -> None:
        self._inputs.clear()

    def clear_binding_outputs(self) -> None:
        self._buffers.clear()
        self._results = []

    def synchronize_inputs(self) -> None:
        """A CPU has nothing to wait for."""

    def synchronize_outputs(self) -> None:
        """A CPU has nothing to wait for."""

    def _run(self, run: Callable[[list[str], Feeds], list[Any]]) -> None:
        if not self._buffers:
            raise InputError("no output is bound; call bind_output")
        results = run(list(self._buffers), self._inputs)
        for position, (name, buffer) in enumerate(self._buffers.items()):
            if buffer is None:
                continue
            result, memory = results[position], buffer
            if isinstance(buffer, OrtValue):
                held = NodeArg(name, buffer.data_type(), None)
                memory = _view(held, held.dtype, buffer.shape(), buffer.data_ptr())
            if (memory.dtype, memory.shape) != (result.dtype, result.shape):
                raise InputError(
                    f"output {name!r} is {result.dtype}{list(result.shape)}, but its buffer is "
                    f"{memory.dtype}{list(memory.shape)}"
                )
            memory[...], results[position] = result, buffer
        self._results = results

    def _input(self, name: str) -> NodeArg:
        if name not in self._interface.accepted:
            raise InputError(f"there is no input {name!r} to bind")
        return self._interface.accepted[name]

    def _output(self, name: str) -> NodeArg:
        for value in self._interface.outputs:
            if value.name == name:
                return value
        raise InputError(f"there is no output {name!r} to bind")


def _check_device(device_type: str) -> None:
    if device_type != "cpu":
        raise OptionError(f"satura runs on the CPU, and cannot bind memory of {device_type!r}")


def _view(value: NodeArg, element_type: Any, shape: Sequence[int], address: int) -> Array:
    """The caller's memory. `element_type` is NumPy's, or a number of `onnx.TensorProto`."""
    if isinstance(element_type, int):
        spelled = OrtValue.ortvalue_from_shape_and_type([0], element_type).data_type()
        element_type = NodeArg(value.name, spelled, None).dtype
    if not value.is_numeric or np.dtype(element_type) != value.dtype:
        raise InputError(f"a buffer of {element_type} cannot be bound to {value.name!r}: {value}")
    dtype = np.dtype(element_type)
    if not (size := math.prod(shape) * dtype.itemsize):
        return np.empty(shape, dtype)
    if not address:
        raise InputError(f"the buffer of {value.name!r} is a null pointer")
    return np.frombuffer((ctypes.c_char * size).from_address(address), dtype).reshape(shape)
