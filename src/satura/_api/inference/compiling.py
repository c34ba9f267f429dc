"""What an `InferenceSession` does when its cache has nothing. This imports the compiler."""

from __future__ import annotations

import logging
import time
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from satura._api.inference.compiled import Compiled, Refusal
from satura._api.inference.keys import Source
from satura._api.optimize import optimize
from satura._api.result import contents_of
from satura.ir.errors import Error, InvalidIRError, UnsupportedError, VerificationError
from satura.ir.interface import Interface
from satura.runtime.onnx_runtime import OnnxRuntime, OnnxRuntimeError

_log = logging.getLogger("satura")

#: After so long, the user is told what the program is waiting for.
_SILENT_SECONDS = 5


def compile_model(source: Source, options: Mapping[str, Any]) -> Compiled | Refusal:
    """Nobody reads the report of a session, so code that is in any doubt is refused."""
    try:
        result = optimize(source, **options, progress=_Notice(source))
    except (InvalidIRError, UnsupportedError, VerificationError) as error:
        return Refusal(str(error))
    except (Error, MemoryError, OSError):
        raise
    except Exception as error:  # the program worked before the switch, and must go on working
        _log.debug("the compiler failed", exc_info=True)
        return Refusal(f"a fault in satura raised {error!r}")
    contents, report = contents_of(result), result.report
    for x in report["fallback"]:
        if not x["runs"]:
            return Refusal(f"node {x['node']!r} ({x['op_type']}): {x['reason']}")
    if (segments := contents.segments()) is None:
        x, *_ = report["native"]["first_use"]
        return Refusal(f"{x['op_type']} {x['node']!r} cannot be compiled ahead: {x['reason']}")
    if report["options"]["verify"] and not report["verification"]["passed"]:
        return Refusal(f"its code is not verified: {report['verification']['reason']}")
    is_narrowed = bool(report["options"]["shapes"])
    shown = _as_onnx_runtime_shows(source, contents.interface, is_narrowed)
    return Compiled(segments, contents.interface, shown, report)


def _as_onnx_runtime_shows(source: Source, own: Interface, is_narrowed: bool) -> Interface:
    try:
        shown = OnnxRuntime(source, optimize=False, threads=1).interface
    except OnnxRuntimeError:
        return own
    return replace(own, metadata=shown.metadata) if is_narrowed else shown


class _Notice:
    def __init__(self, source: Source) -> None:
        self._name = str(source) if isinstance(source, Path) else "a model"
        self._due = time.monotonic() + _SILENT_SECONDS

    def __call__(self, stage: str) -> None:
        if time.monotonic() > self._due:
            self._due = float("inf")
            _log.warning("satura is compiling %s, which it does once", self._name)
