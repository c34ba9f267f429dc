"""The memory that one run has to itself."""

from __future__ import annotations

import ctypes
import os
import secrets

from satura.ir.native import NativeCode, aligned
from satura.runtime.memory import allocate
from satura.runtime.pool import Pool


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
    )


class Workspace:
    """A context with its arena, its scratch memory, and tables for the tensors' addresses."""

    def __init__(self, code: NativeCode, threads: int, pool: Pool | None) -> None:
        arena_bytes = aligned(code.arena_bytes)
        self._memory = allocate(arena_bytes + threads * code.scratch_bytes)
        self._pool = pool
        self.process = os.getpid()
        self.context = Context(
            pool=pool.address if pool else None,
            arena=self._memory.ctypes.data,
            scratch=self._memory.ctypes.data + arena_bytes,
            scratch_stride=code.scratch_bytes,
            entropy=secrets.randbits(64),
        )
        self.inputs = (ctypes.c_void_p * len(code.inputs))()
        self.outputs = (ctypes.c_void_p * len(code.outputs))()
        #: The entry function's first three arguments.
        self.arguments = tuple(map(ctypes.addressof, (self.context, self.inputs, self.outputs)))
