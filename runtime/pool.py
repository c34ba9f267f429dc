"""The thread pools of this process: one for each size, shared by all who ask for that size."""

from __future__ import annotations

import ctypes
import os
import threading
import weakref
from collections.abc import Callable

from satura.runtime.loader import Library


class Pool:
    """Worker threads that run the pool code of one library, and tasks of any."""

    def __init__(self, library: Library, threads: int) -> None:
        create = library.function("satura_pool_create", ctypes.c_void_p, ctypes.c_int64)
        destroy = library.function("satura_pool_destroy", None, ctypes.c_void_p)
        #: None if there was no memory for it, and then callers work alone.
        self.address: int | None = create(threads)
        # Workers outlive the interpreter, whose teardown would unmap the code that they spin in.
        ctypes.pythonapi.Py_IncRef(ctypes.py_object(library))
        self._finalizer = weakref.finalize(self, _end, destroy, self.address, library)
        # At exit a daemon thread may still be in a run.
        self._finalizer.atexit = False
        if self.address is None:
            self.abandon()

    def abandon(self) -> None:
        self._finalizer.detach()


def _end(destroy: Callable[[int | None], None], address: int | None, library: Library) -> None:
    destroy(address)
    ctypes.pythonapi.Py_DecRef(ctypes.py_object(library))


_POOLS: weakref.WeakValueDictionary[int, Pool] = weakref.WeakValueDictionary()
_creating = threading.Lock()


def shared_pool(library: Library, threads: int) -> Pool:
    with _creating:
        pool = _POOLS.get(threads)
        if pool is None:
            pool = _POOLS[threads] = Pool(library, threads)
        return pool


def _forget_pools() -> None:
    """A forked child has none of its parent's workers, so it must neither use nor join them."""
    global _creating
    _creating = threading.Lock()
    for pool in list(_POOLS.values()):
        pool.abandon()
    _POOLS.clear()


os.register_at_fork(after_in_child=_forget_pools)
