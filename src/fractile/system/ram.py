"""How much RAM, or GPU memory, this process may really use."""

import contextlib
import sys

import jax
import psutil

from fractile.system.cores import cgroup_folders
from fractile.system.gpus import bus_id, free_bytes


def available_bytes() -> int:
    if stats := (device := jax.devices()[0]).memory_stats():
        limit = stats["bytes_limit"]  # That is a quota, whatever other processes hold.
        free = free_bytes(bus_id(device.local_hardware_id))
        held = stats.get("pool_bytes", stats["bytes_in_use"])
        return int((limit if free is None else min(limit, held + free)) - stats["bytes_in_use"])
    process, limits = psutil.Process(), [psutil.virtual_memory().available]
    if sys.platform == "linux":
        limits += [limit - process.memory_info().rss for limit in _cgroup_limits()]
        if (address_space := process.rlimit(psutil.RLIMIT_AS)[0]) != psutil.RLIM_INFINITY:
            limits.append(address_space - process.memory_info().vms)
    return max(0, min(limits))


def _cgroup_limits() -> list[int]:
    limits = []
    for folder in cgroup_folders("memory"):
        for file in ("memory.max", "memory.limit_in_bytes"):
            with contextlib.suppress(OSError, ValueError):
                limits.append(int((folder / file).read_text()))
    return limits


def size_text(size: int) -> str:
    if size >= 1e9:
        return f"{size / 1e9:,.2f} GB"
    return f"{size / 1e6:.1f} MB" if size >= 1e6 else f"{size / 1e3:.0f} kB"
