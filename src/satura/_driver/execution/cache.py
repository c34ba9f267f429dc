"""A bounded cache that many threads can share."""

from __future__ import annotations

import threading
from collections import OrderedDict
from collections.abc import Callable, Hashable
from typing import Generic, TypeVar

T = TypeVar("T")


class Cache(Generic[T]):
    """Drops the entry that was used longest ago. A hit never waits for another key's build."""

    def __init__(self, capacity: int, byte_limit: int, bytes_of: Callable[[T], int]) -> None:
        """The newest entry stays, however large it is."""
        self._capacity, self._byte_limit, self._bytes_of = capacity, byte_limit, bytes_of
        self._entries: OrderedDict[Hashable, T] = OrderedDict()
        self._reading = threading.Lock()
        self._building = threading.Lock()

    def get(self, key: Hashable, build: Callable[[], T]) -> T:
        if (value := self._find(key)) is not None:
            return value
        with self._building:
            if (value := self._find(key)) is None:
                value = build()
                with self._reading:
                    self._entries[key] = value
                    while len(self._entries) > 1 and self._is_overfull():
                        self._entries.popitem(last=False)
            return value

    def _is_overfull(self) -> bool:
        held = sum(map(self._bytes_of, self._entries.values()))
        return len(self._entries) > self._capacity or held > self._byte_limit

    def _find(self, key: Hashable) -> T | None:
        with self._reading:
            if key not in self._entries:
                return None
            self._entries.move_to_end(key)
            return self._entries[key]
