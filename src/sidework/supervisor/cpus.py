"""Counts the CPUs that this process can use, for `-p auto`."""

import math
import os
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path


def usable_cpus(root: Path = Path("/")) -> int:
    """Return how many cores the process may run on, or fewer if its container has a CPU limit."""
    cpus = os.cpu_count() or 1
    if hasattr(os, "sched_getaffinity"):
        cpus = len(os.sched_getaffinity(0))
    for limit in _cgroup_limits(root):
        cpus = min(cpus, math.ceil(limit))
    return max(1, cpus)


def _cgroup_limits(root: Path) -> Iterator[float]:
    """Yield the CPU limits of the process's cgroups and their ancestors."""
    mount = root / "sys/fs/cgroup"
    lines = ["0::/"]
    with suppress(OSError):
        lines += (root / "proc/self/cgroup").read_text().splitlines()
    for line in lines:
        own_group = Path(line.split(":", 2)[2].lstrip("/"))
        for group in (own_group, *own_group.parents):
            version_1 = mount / "cpu" / group
            yield from _read_limit(version_1 / "cpu.cfs_quota_us", version_1 / "cpu.cfs_period_us")
            yield from _read_limit(mount / group / "cpu.max")  # Version 2.


def _read_limit(*files: Path) -> list[float]:
    """Return the limit, if there is one, from files that hold a quota and then a period."""
    try:
        quota, period = map(int, " ".join(file.read_text() for file in files).split())
    except (OSError, ValueError):
        return []
    return [quota / period] if quota > 0 else []
