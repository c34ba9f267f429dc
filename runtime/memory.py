"""Aligned memory on huge pages, and its reuse for large outputs."""

from __future__ import annotations

import contextlib
import ctypes
import math
import mmap
from collections import deque
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from satura.ir.dtypes import Array
from satura.ir.errors import LimitError
from satura.ir.native import ALIGNMENT, aligned
from satura.ir.target import host
from satura.ir.types import TensorType

_HUGE_PAGE = 2 << 20
#: Smaller blocks come from the heap, rather than waste most of a huge page.
_HUGE_PAGE_WORTHY = _HUGE_PAGE // 4
#: A caller's loop holds one result while it asks for the next.
_SPARE_BLOCKS = 2
#: From this size on, the C library takes an array's memory fresh from the system.
_RECYCLED_BYTES = 128 << 10
#: A small result that the caller keeps must not hold on to a block many times its size.
_MOST_WASTE = 8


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


def addresses(arrays: Sequence[Array]) -> list[int]:
    """Each one's `ctypes.data`, which takes eight times as long.

    NumPy's binary interface keeps that pointer right after the header of the object.
    """
    pointer_at, header = ctypes.c_size_t.from_address, object.__basicsize__
    return [pointer_at(id(array) + header).value for array in arrays]


def tensor_at(block: Array, offset: int, type: TensorType) -> Array:
    return block[offset : offset + type.bytes].view(type.dtype.numpy).reshape(type.extents)


class Recycler:
    """Makes one output's arrays, the large ones in memory that comes back once none refers to it.

    Fresh pages cost a fault and a clearing each, which for large logits rivals computing them.
    """

    def __init__(self, dtype: np.dtype[Any]) -> None:
        self._dtype = dtype
        self._spare: deque[_Block] = deque(maxlen=_SPARE_BLOCKS)

    def make(self, shape: Sequence[int]) -> Array:
        """An array whose contents are arbitrary."""
        size = math.prod(shape) * self._dtype.itemsize
        if size < _RECYCLED_BYTES:
            return np.empty(shape, self._dtype)
        return np.ndarray(shape, self._dtype, np.asarray(_Lease(self._block(size), self._spare)))

    def _block(self, size: int) -> _Block:
        try:
            while not size <= (block := self._spare.pop()).memory.size <= _MOST_WASTE * size:
                pass
        except IndexError:
            if size > host.usable_memory():
                raise MemoryError from None
            memory = allocate(size + size // 2)  # room for a cache that grows with each step
            block = _Block(memory, memory.__array_struct__)
        return block


class _Block(NamedTuple):
    memory: Array
    interface: object


class _Lease:
    """The base of an array and of all its views."""

    def __init__(self, block: _Block, spare: deque[_Block]) -> None:
        self._block, self._spare = block, spare
        self.__array_struct__ = block.interface

    def __del__(self) -> None:
        self._spare.append(self._block)
