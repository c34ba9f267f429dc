"""The process that children are forked from. Its standard input is a socket to its parent.

multiprocessing's fork server would import the parent's `__main__` in each child, and inherit the
parent's secrets along with its environment.
"""

from __future__ import annotations

import gc
import os
import signal
import socket
import sys
import warnings
from functools import partial
from multiprocessing.connection import Connection

from satura import rewrites
from satura._process.supervisor import fork, supervise
from satura.service.children.tasks import answer_requests


def _start_child(control: socket.socket, lifeline: int, channel: int, output: int) -> None:
    control.close()
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    os.dup2(output, 1)
    os.dup2(output, 2)
    for descriptor in (lifeline, channel, output):
        os.set_inheritable(descriptor, False)
    requests = Connection(channel)
    supervise(Connection(lifeline), partial(answer_requests, requests), handed_over=[requests])


def main() -> None:
    control = socket.socket(fileno=os.dup(sys.stdin.fileno()))
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)  # the kernel reaps the supervisors
    # An init system may signal every process of the service. Jobs go on while their parent drains.
    signal.signal(signal.SIGTERM, lambda *_: None)
    rewrites.load_rules()  # parses the built-in rules once for all children
    assert "egglog" not in sys.modules, "egglog's threads would not survive a fork"
    # The only other threads are OpenBLAS's, which prepares for a fork.
    warnings.filterwarnings("ignore", "This process .* is multi-threaded", DeprecationWarning)
    gc.freeze()  # or a child's collector would copy every shared page

    while descriptors := socket.recv_fds(control, 1, 3)[1]:
        fork(partial(_start_child, control, *descriptors))
        for descriptor in descriptors:
            os.close(descriptor)


if __name__ == "__main__":
    main()
