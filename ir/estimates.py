"""Typical values of symbols. They decide what is fast, and never what is right."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property

from satura.ir import dims
from satura.ir.dims import Dim
from satura.ir.types import TensorType

#: For a size of which nothing is known: the length of a sentence or two, or a frame's boxes.
DEFAULT_SIZE = 128


@dataclass(frozen=True)
class Estimate:
    sizes: tuple[tuple[str, int], ...] = ()

    @staticmethod
    def of(sizes: Mapping[str, int]) -> Estimate:
        return Estimate(tuple(sorted(sizes.items())))

    def __call__(self, dim: Dim) -> int:
        """One that holds a symbol is at least 1, even where the estimates do not fit each other."""
        if isinstance(dim, int):
            return dim
        if dim not in self._known:
            self._known[dim] = max(
                1, dims.evaluate(dim, lambda x: self._sizes.get(x, DEFAULT_SIZE))
            )
        return self._known[dim]

    def type(self, type: TensorType) -> TensorType:
        return type if type.is_static else type.with_shape(tuple(map(self, type.shape)))

    @cached_property
    def _sizes(self) -> dict[str, int]:
        return dict(self.sizes)

    @cached_property
    def _known(self) -> dict[Dim, int]:
        return {}


#: Every symbol at the default size.
NO_ESTIMATE = Estimate()
