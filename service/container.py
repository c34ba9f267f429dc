"""What fits in the container, if there is one.

Past its memory limit Kubernetes kills every process of a container, not only the largest. So the
children must be stopped before the kernel notices.
"""

from __future__ import annotations

import math
from dataclasses import dataclass
from pathlib import Path

import psutil

from satura.ir.target import host

#: The service and the zygote, which hold about 80 and 130 MB.
_OWN_BYTES = 256 * 2**20
#: The rest is for what children take between two looks at them.
_USABLE_SHARE = 0.875
#: One job that has room is worth more than two that fail.
_LEAST_JOB_BYTES = 2 * 2**30


@dataclass(frozen=True)
class Container:
    cpus: float = math.inf
    memory: int | None = None

    @classmethod
    def detect(cls, root: Path = Path("/")) -> Container:
        memory = host.usable_memory(root)
        return cls(host.cpu_quota(root), memory if memory < psutil.virtual_memory().total else None)

    @property
    def children_bytes(self) -> int | None:
        """What all jobs, checks of uploads and sessions may hold together."""
        if self.memory is None:
            return None
        return max(int((self.memory - _OWN_BYTES) * _USABLE_SHARE), self.memory // 2)

    def workers(self, most: int, job_bytes: int | None) -> int:
        room = (self.children_bytes or math.inf) / (job_bytes or _LEAST_JOB_BYTES)
        return max(1, math.floor(min(most, self.cpus, room)))

    def job_bytes(self, most: int, workers: int) -> int:
        return min(most, self.children_bytes // workers) if self.children_bytes else most
