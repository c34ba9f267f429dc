"""The CPUs that native code is made for: their description, presets, features and the host."""

from satura.ir.target.description import ByteDot, Target

__all__ = ["ByteDot", "Target"]
