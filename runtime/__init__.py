"""Loads compiled code and runs it. Nothing here needs LLVM."""

from satura.runtime.executable import Executable
from satura.runtime.loader import why_not_runnable
from satura.runtime.storage import load_native, save_native
from satura.runtime.weights import place_weights

__all__ = ["Executable", "load_native", "place_weights", "save_native", "why_not_runnable"]
