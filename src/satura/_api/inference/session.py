"""Stands in for `onnxruntime.InferenceSession`."""

from __future__ import annotations

import os
import threading
import warnings
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import onnxruntime
from onnxruntime.capi import onnxruntime_inference_collection as reference
from onnxruntime.capi.onnxruntime_pybind11_state import Fail, InvalidArgument

from satura._api.inference.binding import IOBinding, as_array, as_ort_value
from satura._api.inference.cache import Cache
from satura._api.inference.compiled import Compiled, Refusal
from satura._api.inference.keys import Source
from satura._api.inference.lookup import compiled_model
from satura._api.session import Session
from satura.ir.errors import (
    InputError,
    LimitError,
    LoadError,
    ModelError,
    OptionError,
    UnsupportedError,
)
from satura.ir.interface import Feeds, ModelMetadata, NodeArg
from satura.ir.native import MAX_THREADS
from satura.ir.target import host
from satura.ir.target.files import resolve_target
from satura.runtime import why_not_runnable
from satura.runtime.onnx_runtime import interface_of_session

Providers = Sequence[str | tuple[str, dict[Any, Any]]] | None

#: The keywords of `satura.optimize` that bear on what a session runs.
OPTIONS = {
    *("shapes", "target", "math", "precision", "rules", "disable", "fallback", "tune"),
    *("verify", "tolerance", "sample_inputs", "sample_shapes", "measure"),
    *("quantize", "max_quantization_loss", "max_iterations", "max_enodes", "max_seconds"),
}
_ONNX_RUNTIME_OPTIONS = {"disabled_optimizers", "enable_fallback", "read_config_from_model"}
_CPU = "CPUExecutionProvider"
#: It is in every build, and takes only operators that call a web service.
_AZURE = "AzureExecutionProvider"


class RefusedInput(InputError, InvalidArgument, ValueError):
    """Callers that were written for ONNX Runtime catch one of its two kinds."""


class InferenceSession(reference.InferenceSession):
    """`onnxruntime.InferenceSession`, with the model compiled once and then loaded from a cache.

    Args:
        model: A path, bytes or an `onnx.ModelProto`. ONNX Runtime calls it `path_or_bytes`.
        sess_options: An `onnxruntime.SessionOptions`, for its `intra_op_num_threads`.
        providers: As in ONNX Runtime, which keeps the model if they choose another device.
        cache_dir: By default `$SATURA_CACHE_DIR`, or else `~/.cache/satura`.
        options: Keywords of `satura.optimize`.

    A model for which satura has no verified code runs in ONNX Runtime, with a warning. With
    `fallback=False` that is an error.
    """

    def __init__(
        self,
        model: Any = None,
        sess_options: Any = None,
        providers: Providers = None,
        provider_options: Sequence[dict[Any, Any]] | None = None,
        *,
        path_or_bytes: Any = None,
        cache_dir: str | os.PathLike[str] | None = None,
        **options: Any,
    ) -> None:
        given = path_or_bytes if model is None else model
        self._source = _as_source(given)
        self._model_path = os.fspath(given) if isinstance(self._source, Path) else None
        self._model_bytes = None if self._model_path else self._source
        self._given_options = sess_options
        self._sess_options = sess_options or onnxruntime.SessionOptions()
        self._cache_dir = cache_dir
        # The cache's key reads the options before the compiler does, and would use up an iterator.
        self._options: dict[str, Any] = {
            name: list(x) if isinstance(x, Iterator) else x
            for name, x in options.items()
            if name in OPTIONS
        }
        self._keywords = {name: x for name, x in options.items() if name not in OPTIONS}
        if unknown := sorted(self._keywords.keys() - _ONNX_RUNTIME_OPTIONS):
            warnings.warn(f"InferenceSession ignores {', '.join(unknown)}", stacklevel=2)
        self._loading = threading.Lock()
        self._open(providers, provider_options)

    def run(
        self, output_names: Sequence[str] | None, input_feed: Feeds, run_options: Any = None
    ) -> list[Any]:
        if self._native is None or self._needs_onnx_runtime(input_feed):
            return self._in_onnx_runtime().run(output_names, input_feed, run_options)
        if run_options is not None and run_options.terminate:
            raise Fail("the run was not started, since its options say to terminate")
        try:
            return self._native.run(output_names, {x: as_array(y) for x, y in input_feed.items()})
        except InputError as error:
            raise RefusedInput(*error.args) from None

    def run_with_ort_values(
        self,
        output_names: Sequence[str] | None,
        input_dict_ort_values: Feeds,
        run_options: Any = None,
    ) -> list[Any]:
        if self._native is None or not all(x.is_numeric for x in self._interface.outputs):
            run = self._in_onnx_runtime().run_with_ort_values
            return run(output_names, input_dict_ort_values, run_options)
        return list(map(as_ort_value, self.run(output_names, input_dict_ort_values, run_options)))

    def run_async(
        self,
        output_names: Sequence[str] | None,
        input_feed: Feeds,
        callback: Callable[[list[Any], Any, str], None],
        user_data: Any,
        run_options: Any = None,
    ) -> None:
        """Calls `callback(outputs, user_data, error)` from another thread."""

        def work() -> None:
            try:
                outputs, message = self.run(output_names, feeds, run_options), ""
            except Exception as error:  # the callback is the only way to tell the caller
                outputs, message = [], str(error)
            callback(outputs, user_data, message)

        feeds = dict(input_feed)
        threading.Thread(target=work).start()

    def io_binding(self) -> Any:
        return IOBinding(self) if self._native else self._in_onnx_runtime().io_binding()

    def run_with_iobinding(self, iobinding: Any, run_options: Any = None) -> None:
        if isinstance(iobinding, IOBinding):
            iobinding._run(lambda names, feeds: self.run(names, feeds, run_options))
        else:
            self._in_onnx_runtime().run_with_iobinding(iobinding, run_options)

    def get_inputs(self) -> list[NodeArg]:
        return _copies(self._interface.inputs)

    def get_outputs(self) -> list[NodeArg]:
        return _copies(self._interface.outputs)

    def get_overridable_initializers(self) -> list[NodeArg]:
        return _copies(self._interface.overridable)

    def get_modelmeta(self) -> ModelMetadata:
        metadata = self._interface.metadata
        return replace(metadata, custom_metadata_map=dict(metadata.custom_metadata_map))

    def get_providers(self) -> list[str]:
        return [_CPU] if self._native else self._in_onnx_runtime().get_providers()

    def get_provider_options(self) -> dict[str, dict[str, str]]:
        return {_CPU: {}} if self._native else self._in_onnx_runtime().get_provider_options()

    def set_providers(
        self, providers: Providers = None, provider_options: Sequence[dict[Any, Any]] | None = None
    ) -> None:
        self._open(providers, provider_options)

    def enable_fallback(self) -> None:
        self._set_provider_fallback(True)

    def disable_fallback(self) -> None:
        self._set_provider_fallback(False)

    def end_profiling(self) -> str:
        return "" if self._native else self._in_onnx_runtime().end_profiling()

    def __getattr__(self, name: str) -> Any:
        """The methods that are inherited read the state of a session of ONNX Runtime's."""
        if not name.startswith("_") or name.startswith("__") or "_reference" not in vars(self):
            raise AttributeError(f"{type(self).__name__!r} object has no attribute {name!r}")
        return getattr(self._in_onnx_runtime(), name)

    def _open(self, providers: Providers, provider_options: Any) -> None:
        available = onnxruntime.get_available_providers()
        names, settings = reference.check_and_normalize_provider_args(
            providers, provider_options, available
        )
        self._chosen = [(x, y) for x, y in zip(names, settings) if x in available]
        self._reference: Any = None
        try:
            outcome = self._compiled()
        except (ModelError, LimitError, UnsupportedError) as error:
            self._leave_to_onnx_runtime(error)
            return
        threads = min(self._sess_options.intra_op_num_threads or host.usable_cores(), MAX_THREADS)
        runner = outcome.segments.runner(max(1, threads))
        self._native: Session | None = Session(outcome.interface, runner)
        self._interface = outcome.shown
        self._overridable = {x.name for x in outcome.interface.overridable}
        self._scalars = [x.name for x in outcome.interface.inputs if x.shape == []]
        self._providers = [_CPU]
        #: The report of the job that compiled the model. None if ONNX Runtime runs it.
        self.report: dict[str, Any] | None = outcome.report
        if self._sess_options.optimized_model_filepath:
            self._in_onnx_runtime()  # which writes that file

    def _compiled(self) -> Compiled:
        device = next((name for name, _ in self._chosen if name != _AZURE), _CPU)
        if device != _CPU:
            raise UnsupportedError(f"the providers ask for {device}")
        if self._sess_options.enable_profiling:
            raise UnsupportedError("the session options ask for ONNX Runtime's profile")
        wanted = self._options.get("target", "host")
        if not isinstance(wanted, str | os.PathLike):
            raise OptionError(f"invalid option target: a name or a path, not {wanted!r}")
        if reason := why_not_runnable(target := resolve_target(wanted)):
            raise LoadError(f"code for {target.name} cannot run here: {reason}")
        outcome = compiled_model(self._source, self._options, Cache.configured(self._cache_dir))
        if isinstance(outcome, Refusal):
            raise UnsupportedError(outcome.reason)
        return outcome

    def _leave_to_onnx_runtime(self, error: Exception) -> None:
        """It may read what satura cannot: its own format, or operators that the options bring."""
        if not self._options.get("fallback", True):
            raise error
        try:
            session = self._in_onnx_runtime()
        except Exception as refusal:  # its errors share no base
            raise error from refusal
        warnings.warn(
            f"satura leaves {self._model_path or 'the model'} to ONNX Runtime: {error}",
            RuntimeWarning,
            stacklevel=4,
        )
        self._native, self.report = None, None
        self._interface = interface_of_session(session)
        self._providers = session.get_providers()

    def _needs_onnx_runtime(self, feeds: Feeds) -> bool:
        """There is no code for other initializers, or for an array in place of a scalar."""
        if not self._overridable.isdisjoint(feeds) or any(
            np.ndim(as_array(feeds.get(name))) for name in self._scalars
        ):
            if not self._options.get("fallback", True):
                raise UnsupportedError(
                    "only ONNX Runtime can override an initializer, or take an array for a "
                    "scalar input, and fallback is off"
                )
            return True
        return False

    def _in_onnx_runtime(self) -> Any:
        """The session that this one stands in for, which is loaded only if it is needed."""
        with self._loading:
            if self._reference is None:
                self._reference = reference.InferenceSession(
                    self._source,
                    self._given_options,
                    self._chosen or [(_CPU, {})],
                    **self._keywords,
                )
            return self._reference

    def _set_provider_fallback(self, is_enabled: bool) -> None:
        self._keywords["enable_fallback"] = is_enabled
        if session := self._reference:
            (session.enable_fallback if is_enabled else session.disable_fallback)()


def _new_binding(cls: type, session: Any = None, *_: Any, **__: Any) -> Any:
    is_native = isinstance(session, InferenceSession) and session._native
    return object.__new__(IOBinding if is_native and cls is reference.IOBinding else cls)


# Callers such as optimum write `IOBinding(session)`, whose bindings could not be read back, and
# would run in ONNX Runtime. For any other session, that call gives what it always did.
reference.IOBinding.__new__ = staticmethod(_new_binding)


def _as_source(model: Any) -> Source:
    if isinstance(model, str | os.PathLike):
        return Path(model).absolute()
    if isinstance(model, bytes | bytearray | memoryview):
        return bytes(model)
    if hasattr(model, "SerializeToString"):
        return bytes(model.SerializeToString())
    raise TypeError(f"a model is a path, bytes or an onnx.ModelProto, not {type(model).__name__}")


def _copies(values: Sequence[NodeArg]) -> list[NodeArg]:
    """Callers fill in the dynamic dimensions of a shape in place."""
    return [NodeArg(x.name, x.type, list(x.shape or ())) for x in values]
