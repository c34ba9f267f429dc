"""The memory that one run has to itself."""

from __future__ import annotations

import ctypes
import os
import weakref
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

from satura.ir.native import RELEASE, NativeCode, aligned
from satura.ir.target import host
from satura.runtime.loader import Library
from satura.runtime.memory import allocate
from satura.runtime.pool import Pool

PINNED = ContextVar("pinned", default=False)


@contextmanager
def draws_pinned() -> Iterator[None]:
    """Within it, this thread's runs take every random tensor from `ir.draws.pinned_draws`."""
    token = PINNED.set(True)
    try:
        yield
    finally:
        PINNED.reset(token)


def new_entropy() -> int:
    return int.from_bytes(os.urandom(8))


class Context(ctypes.Structure):
    """Mirrors %context in codegen/support/types.ll."""

    _fields_ = (
        ("pool", ctypes.c_void_p),
        ("arena", ctypes.c_void_p),
        ("scratch", ctypes.c_void_p),
        ("scratch_stride", ctypes.c_int64),
        ("profile", ctypes.c_void_p),
        ("entropy", ctypes.c_uint64),
        ("fault", ctypes.c_int32),
        ("call_site", ctypes.c_int32),
        ("shapes", ctypes.c_void_p),
        ("arenas", ctypes.c_void_p),
        ("threads", ctypes.c_int64),
        ("budget", ctypes.c_int64),
    )


class Workspace:
    """A context with its arena, its scratch memory, and tables for the tensors' addresses."""

    def __init__(self, code: NativeCode, library: Library, threads: int, pool: Pool | None) -> None:
        arena_bytes = aligned(code.arena_bytes)
        self._memory = allocate(arena_bytes + threads * code.scratch_bytes)
        self._pool = pool
        self.process = os.getpid()
        self.context = Context(
            pool=pool.address if pool else None,
            arena=self._memory.ctypes.data,
            scratch=self._memory.ctypes.data + arena_bytes,
            scratch_stride=code.scratch_bytes,
            entropy=new_entropy(),
        )
        self.inputs = (ctypes.c_void_p * len(code.inputs))()
        self.outputs = (ctypes.c_void_p * len(code.outputs))()
        #: The entry function's first three arguments.
        self.arguments = tuple(map(ctypes.addressof, (self.context, self.inputs, self.outputs)))
        self.shapes = (ctypes.c_int64 * sum(x.rank for _, x in code.inputs + code.outputs))()
        if code.is_dynamic:
            arenas = (ctypes.c_int64 * (2 * code.arenas))()
            self.context.shapes, self.context.arenas = map(ctypes.addressof, (self.shapes, arenas))
            self.context.threads, self.context.budget = threads, host.usable_memory()
            release = library.function(RELEASE, None, ctypes.c_void_p, ctypes.c_int64)
            finalizer = weakref.finalize(self, _release, release, self.context, arenas)
            finalizer.atexit = False  # a daemon thread may still be in a run


def _release(release: Any, context: Context, arenas: Any) -> None:
    release(ctypes.addressof(context), len(arenas) // 2)
