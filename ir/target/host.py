"""What Linux tells about the machine that this process runs on."""

from __future__ import annotations

import math
import os
import platform
from collections.abc import Iterator
from functools import cache
from pathlib import Path, PurePosixPath

from satura.ir.errors import UnsupportedError
from satura.ir.target.features import FEATURES, Architecture

_SIZE_SUFFIXES = {"K": 1 << 10, "M": 1 << 20}


def architecture() -> Architecture:
    if platform.system() != "Linux" or platform.machine() not in list(Architecture):
        raise UnsupportedError(
            f"native code runs on Linux on x86-64 and aarch64, and this is {platform.system()} on "
            f"{platform.machine()}: name a preset as the target, or ask for the portable model only"
        )
    return Architecture(platform.machine())


@cache
def cpu_info() -> dict[str, str]:
    """The fields of the first processor in /proc/cpuinfo."""
    first = _read(Path("/proc/cpuinfo")).partition("\n\n")[0]
    pairs = (line.partition(":") for line in first.splitlines())
    return {key.strip(): value.strip() for key, _, value in pairs}


def features() -> frozenset[str]:
    """The usable extensions. The kernel hides those whose registers it does not save."""
    flags = (cpu_info().get("flags") or cpu_info().get("Features", "asimd")).split()
    return frozenset(name for name, f in FEATURES[architecture()].items() if f.flag in flags)


def cache_bytes() -> dict[int, int]:
    """The size of each level of data cache that Linux reports."""
    sizes = {}
    for folder in Path("/sys/devices/system/cpu/cpu0/cache").glob("index*"):
        size = _read(folder / "size")
        if size[-1:] in _SIZE_SUFFIXES and _read(folder / "type") != "Instruction":
            sizes[int(_read(folder / "level"))] = int(size[:-1]) * _SIZE_SUFFIXES[size[-1]]
    return sizes


def usable_cores(root: Path = Path("/")) -> int:
    """The physical cores in the affinity mask, or the container's CPU quota if that is less.

    Sibling hyperthreads share their multipliers and caches, so they count once. A fractional
    quota rounds down: threads that spin past it would get the whole process throttled.
    """
    cpus = root / "sys/devices/system/cpu"
    cores = {
        _read(cpus / f"cpu{cpu}/topology/thread_siblings_list") or cpu
        for cpu in os.sched_getaffinity(0)
    }
    return max(1, math.floor(min(len(cores), cpu_quota(root))))


def cpu_quota(root: Path = Path("/")) -> float:
    """The container's limit in cores. Without one it is infinite."""
    return min(_quotas(root), default=math.inf)


@cache
def usable_memory(root: Path = Path("/")) -> int:
    """The machine's memory in bytes, or the container's limit if that is less."""
    files = (
        x / name
        for x in _groups(root, "memory")
        for name in ("memory.max", "memory.limit_in_bytes")
    )
    limits = (int(limit) for limit in map(_read, files) if limit.isdigit())
    return min([os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE"), *limits])


def _quotas(root: Path) -> Iterator[float]:
    """The CPU limits, in cores, of this process's control groups and their ancestors."""
    for folder in _groups(root, "cpu"):
        for files in ["cpu.cfs_quota_us", "cpu.cfs_period_us"], ["cpu.max"]:
            match " ".join(_read(folder / name) for name in files).split():
                case [quota, period] if quota.isdigit():
                    yield int(quota) / int(period)


def _groups(root: Path, controller: str) -> Iterator[Path]:
    """The folders of the control groups that may limit this process, in either version."""
    for line in _read(root / "proc/self/cgroup").splitlines():
        _, controllers, path = line.split(":", 2)
        if not controllers or controller in controllers.split(","):
            group = PurePosixPath(path.lstrip("/"))
            yield from (root / "sys/fs/cgroup" / controllers / x for x in (group, *group.parents))


def _read(path: Path) -> str:
    try:
        return path.read_text().strip()
    except OSError:
        return ""
