"""Aligned memory on huge pages, and its reuse for large outputs."""

from __future__ import annotations

import contextlib
import mmap
from collections import deque

import numpy as np

from satura.ir.dtypes import Array
from satura.ir.errors import LimitError
from satura.ir.native import ALIGNMENT, aligned
from satura.ir.types import TensorType

_HUGE_PAGE = 2 << 20
#: Smaller blocks come from the heap, rather than waste most of a huge page.
_HUGE_PAGE_WORTHY = _HUGE_PAGE // 4
#: A caller's loop holds one result while it asks for the next.
_SPARE_BLOCKS = 2


def allocate(size: int) -> Array:
    """`size` zero bytes that start on a cache line."""
    if size < _HUGE_PAGE_WORTHY:
        block, alignment = np.zeros(size + ALIGNMENT, np.uint8), ALIGNMENT
    else:
        try:
            pages = mmap.mmap(-1, aligned(size, _HUGE_PAGE) + _HUGE_PAGE, flags=mmap.MAP_PRIVATE)
        except (OSError, OverflowError):
            raise LimitError(f"the system has no {size:,} bytes of memory to give") from None
        prefer_huge_pages(pages)
        block, alignment = np.frombuffer(pages, np.uint8), _HUGE_PAGE
    start = -block.ctypes.data % alignment
    return block[start : start + size]


def prefer_huge_pages(pages: mmap.mmap) -> None:
    with contextlib.suppress(OSError):  # a kernel may be built without them
        pages.madvise(mmap.MADV_HUGEPAGE)


def tensor_at(block: Array, offset: int, type: TensorType) -> Array:
    return block[offset : offset + type.bytes].view(type.dtype.numpy).reshape(type.extents)


class Recycler:
    """Makes arrays of one type in memory that comes back once no array refers to it.

    Fresh pages cost a fault and a clearing each, which for large logits rivals computing them.
    """

    def __init__(self, type: TensorType) -> None:
        self._type = type
        self._spare: deque[Array] = deque(maxlen=_SPARE_BLOCKS)

    def __call__(self) -> Array:
        try:
            block = self._spare.pop()
        except IndexError:
            block = allocate(self._type.bytes)
        return tensor_at(np.asarray(_Lease(block, self._spare)), 0, self._type)


class _Lease:
    """The base of an array and of all its views."""

    def __init__(self, block: Array, spare: deque[Array]) -> None:
        self._block, self._spare = block, spare
        self.__array_interface__ = block.__array_interface__

    def __del__(self) -> None:
        self._spare.append(self._block)
