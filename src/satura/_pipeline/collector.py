"""Keeps Python's cycle collector out of the compiler's stages."""

from __future__ import annotations

import gc
from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def collector_paused() -> Iterator[None]:
    """A stage makes millions of objects that stay alive, and scanning them took a sixth of it.

    Only whoever finds the collector on turns it on again, so threads and callers can overlap.
    """
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()
