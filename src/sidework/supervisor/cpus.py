"""`-p auto`: how many cores this process can really use."""

import math
import os
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path


def usable_cpus(root: Path = Path("/")) -> int:
    """The cores that the process may run on, or fewer if its container has a CPU limit."""
    cores = (
        len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    )
    return max(1, min([cores, *map(math.ceil, _quotas(root))]))


def _quotas(root: Path) -> Iterator[float]:
    """The limits of the process's cgroups and their ancestors, in version 2 and version 1."""
    mount, groups = root / "sys/fs/cgroup", ["0::/"]
    with suppress(OSError):
        groups += (root / "proc/self/cgroup").read_text().splitlines()
    for line in groups:
        group = Path(line.split(":", 2)[2].lstrip("/"))
        for place in (group, *group.parents):
            for files in (
                [mount / place / "cpu.max"],
                [mount / "cpu" / place / f"cpu.cfs_{name}_us" for name in ("quota", "period")],
            ):
                with suppress(OSError, ValueError):
                    quota, period = map(int, " ".join(file.read_text() for file in files).split())
                    if quota > 0:
                        yield quota / period
