"""Graph to loop IR: kernel schedules, their costs, and memory planning."""

from satura.lowering.cost import NativeCost
from satura.lowering.depth import with_shallow_kernels
from satura.lowering.program import lower

__all__ = ["NativeCost", "lower", "with_shallow_kernels"]
