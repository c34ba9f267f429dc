"""ONNX Runtime, which serves as the oracle and runs what has no native code."""

from __future__ import annotations

import dataclasses
import os
import threading
from collections.abc import Mapping
from functools import cache, partial
from pathlib import Path
from typing import Any

from satura.ir.errors import Error
from satura.ir.interface import Feeds, Interface, ModelMetadata, NodeArg, Runner
from satura.ir.narrow_types import NARROW_TYPES, holds_narrow_tensors
from satura.runtime.narrow_values import from_ort_value, to_ort_value, widened_name, widening

_FATAL_ONLY = 4
_WEIGHTS_FOLDER = "session.model_external_initializers_file_folder_path"


class OnnxRuntimeError(Error):
    """ONNX Runtime refused a model or its inputs."""


class RunTimedOut(OnnxRuntimeError):
    """A loop may never end on these inputs."""


class OnnxRuntime:
    """A model loaded into ONNX Runtime. Its errors share no base, so each becomes one of ours."""

    def __init__(
        self,
        model: Path | bytes,
        *,
        optimize: bool,
        threads: int,
        seconds: float | None = None,
        prepack: bool = False,
        spin: bool = False,
        sizes: Mapping[str, int] | None = None,
    ) -> None:
        """`seconds` bounds each run. `prepack` packs the weights even without `optimize`.

        `sizes` fixes dynamic dimensions by their names. Without `spin`, idle threads sleep at once,
        and so take no core from the native code that runs next.
        """
        onnxruntime = _imported()
        options = onnxruntime.SessionOptions()
        options.log_severity_level = _FATAL_ONLY
        options.intra_op_num_threads = threads
        options.add_session_config_entry("session.intra_op.allow_spinning", str(int(spin)))
        for name, size in (sizes or {}).items():
            options.add_free_dimension_override_by_name(name, size)
        if not optimize:
            options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
            # A few runs never repay the time and the memory of these.
            options.add_session_config_entry("session.disable_prepacking", "0" if prepack else "1")
            options.enable_mem_pattern = False
            # Its plan for reuse takes axes of one name to be equal, and fails where they are not.
            options.enable_mem_reuse = False
        self._new_run_options = onnxruntime.RunOptions
        self._seconds = seconds
        try:
            self._load(model, options)
        except Exception as error:
            raise OnnxRuntimeError(_cause(error)) from None

    def _load(self, model: Path | bytes, options: Any) -> None:
        # A user may have put satura's own class at `onnxruntime.InferenceSession`.
        from onnxruntime.capi.onnxruntime_inference_collection import InferenceSession

        load = partial(InferenceSession, providers=["CPUExecutionProvider"], enable_fallback=False)
        self._session = session = load(model, options)
        inputs = (*session.get_inputs(), *session.get_overridable_initializers())
        self._inputs = {x.name: x.type for x in inputs}
        self._outputs = [(x.name, x.type) for x in session.get_outputs()]
        types = {*self._inputs.values(), *(type for _, type in self._outputs)}
        if refused := next(filter(holds_narrow_tensors, types), None):
            raise TypeError(f"a {refused} cannot pass between it and Python")
        narrow = dict.fromkeys(name for name, type in self._outputs if type in NARROW_TYPES)
        self._by_ort_values = bool(narrow) and all(
            type.startswith("tensor") and type != "tensor(string)" for type in types
        )
        self._fetched = [widened_name(x) if x in narrow else x for x, _ in self._outputs]
        if narrow and not self._by_ort_values:
            if isinstance(model, Path):
                options.add_session_config_entry(_WEIGHTS_FOLDER, str(model.absolute().parent))
                model = model.read_bytes()
            self._session = load(model + widening(narrow), options)

    @property
    def interface(self) -> Interface:
        return interface_of_session(self._session)

    def __call__(self, feeds: Feeds) -> list[Any]:
        options = self._new_run_options()
        options.log_severity_level = _FATAL_ONLY
        alarm = threading.Timer(self._seconds or 0, setattr, (options, "terminate", True))
        if self._seconds:
            alarm.start()
        try:
            return self._run(feeds, options)
        except Exception as error:
            if options.terminate:
                raise RunTimedOut(f"a run did not end in {self._seconds:g} s") from None
            raise OnnxRuntimeError(_cause(error)) from None
        finally:
            alarm.cancel()

    def unguarded(self) -> Runner:
        """For timing inputs that have run before: it adds nothing to ONNX Runtime's own call."""
        types = (*self._inputs.values(), *(type for _, type in self._outputs))
        is_plain = not any(type in NARROW_TYPES for type in types)
        return partial(self._session.run, None) if is_plain else self

    def _run(self, feeds: Feeds, options: Any) -> list[Any]:
        given = dict(feeds)
        for name, type in self._inputs.items():
            if name in given and (self._by_ort_values or type in NARROW_TYPES):
                given[name] = to_ort_value(given[name], type)
        if self._by_ort_values:
            values = self._session.run_with_ort_values(None, given, options)
            return [from_ort_value(x, type) for x, (_, type) in zip(values, self._outputs)]
        return [
            x.astype(NARROW_TYPES[type].numpy) if type in NARROW_TYPES else x
            for x, (_, type) in zip(self._session.run(self._fetched, given, options), self._outputs)
        ]


def interface_of_session(session: Any) -> Interface:
    """It gives an unknown rank as an empty shape."""
    groups = session.get_inputs(), session.get_outputs(), session.get_overridable_initializers()
    inputs, outputs, overridable = (
        tuple(NodeArg(x.name, x.type, x.shape) for x in group) for group in groups
    )
    metadata = session.get_modelmeta()
    values = {x.name: getattr(metadata, x.name) for x in dataclasses.fields(ModelMetadata)}
    return Interface(inputs, outputs, overridable, ModelMetadata(**values))


@cache
def known_operators() -> frozenset[tuple[str, str]]:
    """The domain and the name of each."""
    schemas = _imported().capi.onnxruntime_pybind11_state.get_all_operator_schema()
    return frozenset((x.domain, x.name) for x in schemas)


def version() -> str:
    return str(_imported().__version__)


def _imported() -> Any:
    """On first use, since a result that is all native runs without it."""
    os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
    import onnxruntime

    return onnxruntime


def _cause(error: Exception) -> str:
    """The message on one line, without its prefix of status codes."""
    text = " ".join(str(error).split())
    return text.split(" : ", 3)[-1] if text.startswith("[ONNXRuntimeError]") else text
