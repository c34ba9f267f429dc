"""Runs native code on tensors beside pages that cannot be touched, so that a stray access kills."""

import copy
import ctypes
import math
import mmap
from types import SimpleNamespace

import numpy as np

_LIBC = ctypes.CDLL(None, use_errno=True)


def guarded(shape, dtype, at_end=True):
    """An array that ends where a guard page starts, or starts where one ends."""
    size = math.prod(shape) * np.dtype(dtype).itemsize
    room = size + -size % mmap.PAGESIZE
    block = np.frombuffer(mmap.mmap(-1, room + 2 * mmap.PAGESIZE), np.uint8)
    block.fill(0xFF)
    for offset in 0, mmap.PAGESIZE + room:
        page = ctypes.c_void_p(block.ctypes.data + offset)
        assert _LIBC.mprotect(page, ctypes.c_size_t(mmap.PAGESIZE), 0) == 0
    start = mmap.PAGESIZE + (room - size if at_end else 0)
    return np.ndarray(shape, dtype, block, start)


def guarded_run(executable, inputs):
    """The outputs, after a run with the guards before each tensor and one with them after it."""
    for at_end in False, True:
        fenced = copy.copy(executable)
        fenced._recyclers = [_maker(x.dtype.numpy, at_end) for _, x in executable.code.outputs]
        copies = [guarded(x.shape, x.dtype, at_end) for x in inputs]
        for destination, x in zip(copies, inputs):
            destination[...] = x
        outputs = fenced.run(copies)
    return outputs


def _maker(dtype, at_end):
    return SimpleNamespace(make=lambda shape: guarded(shape, dtype, at_end))
