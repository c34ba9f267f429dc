"""The CPUs that native code is made for: their description, presets, features and the host."""

from satura.ir.target.description import Target

__all__ = ["Target"]
