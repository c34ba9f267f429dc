"""The random decisions behind an instance, kept by name so that a few can be made again."""

from __future__ import annotations

import random
from collections.abc import Collection, Hashable, Sequence
from typing import TypeVar

_T = TypeVar("_T")

#: The variable that a decision is about, and which of its properties.
Key = tuple[str, Hashable]


class Choices:
    """Asking for the same key gives the same answer, until a variation forgets it."""

    def __init__(self, source: random.Random, made: dict[Key, float] | None = None) -> None:
        self._source = source
        self._earlier = made or {}
        self._made: dict[Key, float] = {}

    def fraction(self, key: Key) -> float:
        if key not in self._made:
            known = key in self._earlier
            self._made[key] = self._earlier[key] if known else self._source.random()
        return self._made[key]

    def pick(self, key: Key, options: Sequence[_T]) -> _T:
        return options[int(self.fraction(key) * len(options))]

    def chance(self, key: Key, probability: float) -> bool:
        return self.fraction(key) < probability

    def seed(self, key: Key) -> int:
        return int(self.fraction(key) * 2**32)

    def varied(self, variables: Collection[str] = ()) -> Choices:
        """These choices with a few forgotten, most often some of those about `variables`."""
        keys = list(self._made)
        suspects = [key for key in keys if key[0] in variables]
        if suspects and self._source.random() < 0.7:
            keys = suspects
        count = min(len(keys), self._source.choice((1, 1, 2, 3, 5)))
        forgotten = self._source.sample(keys, count)
        kept = {key: value for key, value in self._made.items() if key not in forgotten}
        return Choices(self._source, kept)
