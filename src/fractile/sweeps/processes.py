"""Workers on this machine: a process for each core, pinned to it. They take the GPUs in turn."""

import _thread
import contextlib
import multiprocessing
import os
import signal
import socket
import sys
import threading
from collections import deque
from collections.abc import Iterator
from multiprocessing.connection import Connection, wait

from fractile.sweeps.jobs import TICK_SECONDS, Job, Workers
from fractile.sweeps.status import Status
from fractile.system.cores import THREADS, usable_cores
from fractile.system.gpus import VISIBLE, free_bytes, share_gpus, visible_gpus

_CHECK_BYTES = 1_500_000_000  # Allowed on a GPU for a process that only checks cells, most of it for CUDA's context.


class Processes(Workers):
    """Each takes one job after another, so JAX is imported once for each. One that dies is replaced.

    On a GPU each takes only one job of training, since a process never gives back the memory that it has taken there.
    """

    def __init__(self, processes: int, cpus: int) -> None:
        cores = usable_cores()
        self._cores = [{cores[(slot * cpus + own) % len(cores)] for own in range(cpus)} for slot in range(processes)]
        gpus = visible_gpus() or [""]
        self._gpus = [gpus[slot % len(gpus)] for slot in range(processes)]
        self._workers: dict[int, _Worker] = {}

    def run(self, jobs: list[Job], available_bytes: int = 0) -> Iterator[list[Status]]:
        waiting, running = deque(jobs), dict[int, Job]()
        free = {gpu: free_bytes(gpu) for gpu in set(self._gpus)}
        while waiting or running:
            if any(job.on_gpu for job in jobs):
                self._end([slot for slot in self._workers if slot not in running])
            for slot in (slot for slot in range(len(self._cores)) if slot not in running):
                gpu = self._gpus[slot]
                beside = [job for other, job in running.items() if self._gpus[other] == gpu or not job.on_gpu]
                if not waiting or (beside and _too_large([*beside, waiting[0]], available_bytes)):
                    continue
                on_same_gpu = sum(self._gpus[other] == gpu for other in running)
                if waiting[0].action == "check" and not _has_room(free[gpu], on_same_gpu):
                    continue
                if slot not in self._workers or not self._workers[slot].process.is_alive():
                    self._workers[slot] = _Worker(self._cores[slot], self._gpus[slot])
                running[slot] = waiting.popleft()
                self._workers[slot].begin(running[slot])
            ready = wait([self._workers[slot].connection for slot in running], TICK_SECONDS)
            # An environment's own processes may hold a dead worker's pipe open.
            ended = [
                s for s in running if self._workers[s].connection in ready or not self._workers[s].process.is_alive()
            ]
            yield [status for slot in ended for status in self._workers[slot].result(running.pop(slot))]

    def close(self) -> None:
        self._end(list(self._workers))

    def _end(self, slots: list[int]) -> None:
        workers = [self._workers.pop(slot) for slot in slots]
        for worker in workers:
            worker.lifeline.close()
            worker.connection.close()
        try:
            for worker in workers:
                worker.process.join()
        finally:  # A second Ctrl-C does not wait.
            for worker in workers:
                worker.process.kill()


def _has_room(free: int | None, checks: int) -> bool:
    """For one more check, on a GPU that has so many."""
    return free is None or not checks or (checks + 1) * _CHECK_BYTES <= free


def _too_large(jobs: list[Job], available_bytes: int) -> bool:
    return 0 < available_bytes < sum(job.memory_bytes for job in jobs)


class _Worker:
    def __init__(self, cores: set[int], gpu: str) -> None:
        context = multiprocessing.get_context("spawn")
        (self.connection, connection), (lifeline, self.lifeline) = context.Pipe(), context.Pipe(duplex=False)
        self.process = context.Process(target=_serve, args=(connection, lifeline, cores, gpu))
        self.process.start()
        connection.close()
        lifeline.close()

    def begin(self, job: Job) -> None:
        with contextlib.suppress(OSError):  # If it has died, `result` says so.
            self.connection.send(job)

    def result(self, job: Job) -> list[Status]:
        with contextlib.suppress(EOFError, OSError):
            if self.connection.poll():
                return self.connection.recv()
        self.process.join()
        code = self.process.exitcode or 0
        cause = f"was killed by signal {-code}" if code < 0 else f"exited with status {code}"
        return job.failed(f"Its process {cause}. If memory ran out, lower --processes or replay_capacity.")


def _serve(connection: Connection, lifeline: Connection, cores: set[int], gpu: str) -> None:
    if sys.platform == "linux":
        for thread in os.listdir("/proc/self/task"):  # noqa: PTH208  # Later threads inherit it.
            os.sched_setaffinity(int(thread), cores)
    os.environ.setdefault(THREADS, str(len(cores)))  # Elsewhere nothing is pinned, and XLA would take every core.
    share_gpus()
    if gpu:
        os.environ[VISIBLE] = gpu
    _stop_with(lifeline)
    with contextlib.suppress(EOFError, ConnectionError, KeyboardInterrupt):
        while True:
            connection.send(connection.recv().run())


def _stop_with(lifeline: Connection) -> None:
    """Stops the job as SIGTERM does, once the sweep closes the lifeline or dies.

    A terminal or a scheduler signals the workers too, and a second signal would cut their saving short.
    """
    signals, wakeup = socket.socketpair()
    wakeup.setblocking(False)
    signal.set_wakeup_fd(wakeup.detach())
    # A run in training puts its own handlers in place. At other times there is nothing to save, and an exception
    # could be swallowed, as by the callback that JAX gives the garbage collector.
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, lambda number, _: os._exit(128 + number))

    def watch() -> None:
        wait([lifeline])
        if not wait([signals], TICK_SECONDS):
            _thread.interrupt_main(signal.SIGTERM)

    threading.Thread(target=watch, daemon=True).start()
