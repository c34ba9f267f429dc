"""The hand-written LLVM IR that goes into every image: the context and the thread pool."""

from __future__ import annotations

from importlib.resources import files

from satura.ir.target import Target
from satura.ir.target.features import Architecture


def source(*names: str) -> str:
    return "".join(files(__name__).joinpath(f"{name}.ll").read_text() for name in names)


def support_module(target: Target) -> str:
    portable = source("types", "context", "arenas", "pool", "waiting", "concurrent")
    return portable + source(Architecture.of(target.triple))
