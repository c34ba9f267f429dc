"""Evaluates constant nodes into the memory from which native code reads them."""

from __future__ import annotations

import threading
from collections.abc import Sequence
from typing import TYPE_CHECKING
from weakref import WeakValueDictionary

import numpy as np

from satura.ir.dtypes import Array
from satura.ir.native import pack
from satura.ir.target.host import usable_cores
from satura.runtime.memory import allocate, tensor_at

if TYPE_CHECKING:
    from satura.ir.graph import Node

#: NumPy releases the GIL while it packs a weight. Each thread holds a few copies of its own.
_MOST_THREADS = 4
#: Less than this is packed on the calling thread.
_THREADED_BYTES = 16 << 20

_PLACED: WeakValueDictionary[Node, Array] = WeakValueDictionary()
_PLACING = threading.Lock()


def place_weights(nodes: Sequence[Node]) -> list[Array]:
    """The value of each node, aligned and read-only.

    While anyone holds an array, every request for its node gets that same array: so the programs
    of one model share their weights.
    """
    # Loading a saved result places nothing, and would take twice as long with these.
    from concurrent.futures import ThreadPoolExecutor

    from satura.ir.interpreter import evaluate

    with _PLACING:
        values = {node: value for node in nodes if (value := _PLACED.get(node)) is not None}
        missing = [node for node in dict.fromkeys(nodes) if node not in values]
        offsets, size = pack([node.tensor.bytes for node in missing])
        block = allocate(size)

        def place(node: Node, offset: int) -> Array:
            value = tensor_at(block, offset, node.tensor)
            np.copyto(value, evaluate(node))
            value.flags.writeable = False
            return value

        with ThreadPoolExecutor(min(usable_cores(), _MOST_THREADS)) as threads:
            spread = threads.map if size >= _THREADED_BYTES else map
            for node, value in zip(missing, spread(place, missing, offsets)):
                values[node] = _PLACED[node] = value
        return [values[node] for node in nodes]
