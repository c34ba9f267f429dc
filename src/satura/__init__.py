"""satura: an equality-saturation compiler for ONNX models.

Names are imported on first use, so that running a saved result never loads the compiler.
"""

from __future__ import annotations

import importlib
from typing import TYPE_CHECKING, Any

from satura import _collector, _version
from satura.ir.errors import (
    Error,
    InputError,
    LimitError,
    LoadError,
    ModelError,
    OptionError,
    RuleError,
    UnsupportedError,
    VerificationError,
)

if TYPE_CHECKING:
    from satura._api.inference.session import InferenceSession
    from satura._api.optimize import optimize
    from satura._api.result import Result, load
    from satura._api.session import Session

__version__ = _version.VERSION

__all__ = [
    "Error",
    "InferenceSession",
    "InputError",
    "LimitError",
    "LoadError",
    "ModelError",
    "OptionError",
    "Result",
    "RuleError",
    "Session",
    "UnsupportedError",
    "VerificationError",
    "__version__",
    "load",
    "optimize",
]

_HOMES = {
    "optimize": "optimize",
    "load": "result",
    "Result": "result",
    "Session": "session",
    "InferenceSession": "inference.session",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'satura' has no attribute {name!r}")
    with _collector.collector_paused():
        return getattr(importlib.import_module(f"satura._api.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
