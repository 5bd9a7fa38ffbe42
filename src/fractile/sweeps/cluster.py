"""Workers on a Ray cluster. Ray places the jobs by their resources. One whose worker dies is sent again."""

import contextlib
import logging
import os
import socket
from collections import deque
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from types import ModuleType
from typing import Any
from unittest import mock
from urllib.parse import urlsplit

from fractile.errors import FractileError, import_extra, warn
from fractile.sweeps.jobs import TICK_SECONDS, Job, Workers
from fractile.sweeps.status import Status
from fractile.system.cores import THREADS
from fractile.system.gpus import limit_share, share_gpus

RETRIES = 3
_CONNECT_SECONDS = 5
_OBJECT_STORE_BYTES = 100_000_000  # Jobs and statuses are tiny, and Ray would set aside a third of the memory.


class Cluster(Workers):
    """`processes` limits the jobs under way. For the address "local", it sizes the cluster."""

    def __init__(self, address: str, processes: int, cpus: int, gpus: float) -> None:
        self._ray = start_local_ray(processes * cpus) if address == "local" else _connected(address)
        self._processes, self._cpus, self._gpus = processes, cpus, gpus
        self._running: dict[Any, Job] = {}
        # Ray's own retries would have no end for a job that it kills for its memory.
        self._remote = self._ray.remote(num_cpus=cpus, max_retries=0, max_calls=1 if gpus else 0)(_run)
        self._nodes = [node["Resources"] for node in self._ray.nodes() if node["Alive"]]
        if not any(node.get("CPU", 0) >= cpus and node.get("GPU", 0) >= gpus for node in self._nodes):
            problem = f"No node of the cluster has {cpus} CPUs and {gpus:g} GPUs for a cell."
            if address == "local":
                self.close()
                raise FractileError(f"{problem} Lower --gpus.")
            warn(f"{problem} The sweep waits until one joins.")

    def run(self, jobs: list[Job], available_bytes: int = 0) -> Iterator[list[Status]]:
        waiting = deque(jobs)
        largest = max((node.get("memory", 0) for node in self._nodes), default=0)
        while waiting or self._running:
            while waiting and len(self._running) < self._processes:
                job = waiting.popleft()
                # Ray offers only a part of a node's memory, and would never place a job that asked for more.
                remote = self._remote.options(num_gpus=self._gpus, memory=min(job.memory_bytes, largest) or None)
                self._running[remote.remote(job, str(Path.cwd()), self._cpus, self._gpus)] = job
            ready, _ = self._ray.wait(list(self._running), timeout=TICK_SECONDS)
            yield [status for reference in ready for status in self._result(reference, waiting)]

    def close(self) -> None:
        try:
            for reference in self._running:
                self._ray.cancel(reference)  # It interrupts the job as Ctrl-C does.
            if self._running:
                self._ray.wait(list(self._running), num_returns=len(self._running))
        finally:
            self._ray.shutdown()

    def _result(self, reference: Any, waiting: deque[Job]) -> list[Status]:
        job = self._running.pop(reference)
        try:
            return self._ray.get(reference)
        except self._ray.exceptions.RayError as error:
            if job.retries < RETRIES and not isinstance(error, self._ray.exceptions.RayTaskError):
                waiting.appendleft(replace(job, retries=job.retries + 1))
                return []
            return job.failed(f"Ray could not run it. {type(error).__name__}: {error}")


def _run(job: Job, folder: str, cpus: int, gpus: float) -> list[Status]:
    with contextlib.suppress(OSError):  # The user's modules and relative paths are found there, where it is shared.
        os.chdir(folder)
    os.environ.setdefault(THREADS, str(cpus))  # Ray pins nothing, and XLA would start a thread for every core.
    share_gpus()
    if 0 < gpus < 1:  # Ray only counts the shares. This makes a cell check its replay against its own.
        limit_share(0.9 * gpus)
    if not gpus:
        os.environ["JAX_PLATFORMS"] = "cpu"
    return job.run()


def start_local_ray(cpus: int) -> ModuleType:
    """A cluster of one node, on the loopback address, which contacts no other host."""
    os.environ["RAY_USAGE_STATS_ENABLED"] = "0"
    os.environ["RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER"] = "0"  # On any system, this is what selects the loopback address.
    ray = import_extra("ray", "ray", "--ray")
    # Without a dashboard Ray still starts its API server, for usage statistics alone. That asks three cloud providers'
    # metadata services which cloud this is, even when statistics are off, and no setting stops it.
    try:
        with mock.patch("ray._private.node.Node.start_api_server"):
            ray.init(
                "local",
                num_cpus=cpus,
                resources={"TPU": 0},  # Ray would ask Google's metadata service about any that it found.
                object_store_memory=_OBJECT_STORE_BYTES,
                include_dashboard=False,
                logging_level=logging.ERROR,
            )
    except Exception as error:  # Ray raises this very class when a busy machine starts it too slowly.
        raise FractileError(f"Ray {ray.__version__} did not start. {error} Try again, or leave out --ray.") from None
    return ray


def _connected(address: str) -> ModuleType:
    ray = import_extra("ray", "ray", "--ray")
    try:
        if address != "auto":  # Ray itself tries for minutes before it gives up.
            parts = urlsplit(address if "://" in address else f"//{address}")
            if parts.scheme not in ("", "ray") or not parts.hostname or not parts.port:
                raise ValueError("it is not HOST:PORT or ray://HOST:PORT")
            socket.create_connection((parts.hostname, parts.port), _CONNECT_SECONDS).close()
        ray.init(address, logging_level=logging.ERROR)
    except (OSError, ValueError, RuntimeError, ImportError, ray.exceptions.RayError) as error:
        raise FractileError(
            f"Cannot join a Ray cluster at {address!r}: {str(error).rstrip('.')}. Give the address that `ray start` "
            "printed, or use --ray local."
        ) from None
    return ray
