"""The processor cores that this process may use. Imports no JAX."""

import contextlib
import math
import os
import sys
from collections.abc import Iterator
from pathlib import Path

THREADS = "PJRT_NPROC"  # The variable that tells XLA how many cores it has.
_CGROUPS, _OWN_GROUPS = Path("/sys/fs/cgroup"), Path("/proc/self/cgroup")


def usable_cores() -> list[int]:
    return sorted(os.sched_getaffinity(0)) if sys.platform == "linux" else list(range(os.cpu_count() or 1))


def core_count() -> int:
    """A container's quota does not show in the affinity."""
    counts = [len(usable_cores())]
    for folder in cgroup_folders("cpu"):
        for files in (["cpu.max"], ["cpu.cfs_quota_us", "cpu.cfs_period_us"]):
            with contextlib.suppress(OSError, ValueError):  # No quota is "max" or -1.
                quota, period = map(int, " ".join((folder / file).read_text() for file in files).split())
                counts += [math.ceil(quota / period)] * (quota > 0)
    return min(counts)


def cgroup_folders(controller: str) -> Iterator[Path]:
    """Of a container or a cluster's job and their parents, in cgroups of both versions. Some do not exist."""
    with contextlib.suppress(OSError):
        for line in _OWN_GROUPS.read_text().splitlines():
            group = Path(line.split(":", 2)[2].lstrip("/"))
            for level in (group, *group.parents):
                yield from (_CGROUPS / level, _CGROUPS / controller / level)
