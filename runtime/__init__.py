"""Loads compiled code and runs it. Nothing here needs LLVM."""

from satura.runtime.executable import Executable
from satura.runtime.loader import why_not_runnable
from satura.runtime.weights import place_weights

__all__ = ["Executable", "place_weights", "why_not_runnable"]
