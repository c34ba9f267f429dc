"""The graph's elementwise functions as loop IR expressions, at any lane count."""

from satura.lowering.scalar.elementwise import binary, instructions, saturated, unary
from satura.lowering.scalar.exponentials import exp_nonpositive
from satura.lowering.scalar.random import uniform

__all__ = ["binary", "exp_nonpositive", "instructions", "saturated", "unary", "uniform"]
