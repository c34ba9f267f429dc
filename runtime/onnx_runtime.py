"""ONNX Runtime, which serves as the oracle and runs what has no native code."""

from __future__ import annotations

import os
import threading
from pathlib import Path
from typing import Any

from satura.ir.errors import Error
from satura.ir.interface import Feeds

_FATAL_ONLY = 4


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
    ) -> None:
        """`seconds` bounds each run. `prepack` packs the weights even without `optimize`."""
        os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
        import onnxruntime

        options = onnxruntime.SessionOptions()
        options.log_severity_level = _FATAL_ONLY
        options.intra_op_num_threads = threads
        # Its idle threads would otherwise take cores from the native code that runs next.
        options.add_session_config_entry("session.intra_op.allow_spinning", "0")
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
            self._session = onnxruntime.InferenceSession(
                model, options, providers=["CPUExecutionProvider"], enable_fallback=False
            )
        except Exception as error:
            raise OnnxRuntimeError(_cause(error)) from None

    def __call__(self, feeds: Feeds) -> list[Any]:
        options = self._new_run_options()
        options.log_severity_level = _FATAL_ONLY
        alarm = threading.Timer(self._seconds or 0, setattr, (options, "terminate", True))
        if self._seconds:
            alarm.start()
        try:
            return list(self._session.run(None, dict(feeds), options))
        except Exception as error:
            if options.terminate:
                raise RunTimedOut(f"a run did not end in {self._seconds:g} s") from None
            raise OnnxRuntimeError(_cause(error)) from None
        finally:
            alarm.cancel()


def _cause(error: Exception) -> str:
    """The message on one line, without its prefix of status codes."""
    text = " ".join(str(error).split())
    return text.split(" : ", 3)[-1] if text.startswith("[ONNXRuntimeError]") else text
