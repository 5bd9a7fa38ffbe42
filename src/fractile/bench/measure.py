"""Times a workload in the ordinary training loop. Each has a process of its own, for its memory and its start-up."""

import contextlib
import json
import subprocess
import sys
import time
from typing import Any

import psutil

from fractile.errors import FractileError
from fractile.training.progress import Progress

_SETTLING_SECONDS = 1.0


class _Timed(Exception):
    pass


class _Stopwatch(Progress):
    """Starts a little after the first updates, and ends the run when its time is up."""

    def __init__(self, warmup_steps: int, seconds: float) -> None:
        self._warmup_steps, self._seconds = warmup_steps, seconds
        self._learning_since = self.first_step_time = 0.0
        self._start: tuple[int, float] | None = None
        self.peak_bytes, self.rate = 0, 0.0

    def update(self, step: int, steps: int | None, score: str) -> None:
        now = time.perf_counter()
        self.peak_bytes = max(self.peak_bytes, psutil.Process().memory_info().rss)
        if step and not self.first_step_time:
            self.first_step_time = time.time()
        if step <= self._warmup_steps:
            self._learning_since = now
        elif self._start is None:
            self._start = (step, now) if now - self._learning_since > _SETTLING_SECONDS else None
        else:
            self.rate = (step - self._start[0]) / (now - self._start[1])
            if now - self._start[1] >= self._seconds:
                raise _Timed


def measured_in_new_process(settings: dict[str, Any], seconds: float) -> dict[str, Any]:
    job = json.dumps([settings, seconds, time.time()])
    done = subprocess.run([sys.executable, "-m", __name__], input=job, stdout=subprocess.PIPE, text=True, check=True)
    result = json.loads(done.stdout.splitlines()[-1])
    if "error" in result:
        raise FractileError(result["error"])
    return result


def _measured(settings: dict[str, Any], seconds: float, launch_time: float) -> dict[str, Any]:
    import jax

    from fractile.bench.arithmetic import flops_per_step, matmul_flops_per_second
    from fractile.training.launch import launch
    from fractile.training.request import Request

    stopwatch = _Stopwatch(settings["warmup_steps"], seconds)
    with contextlib.ExitStack() as stack, contextlib.suppress(_Timed):
        trainer = launch(Request.of(None, settings.pop("agent"), settings), stopwatch, stack)
        trainer.train((), stopwatch)
    flops, peak = flops_per_step(trainer.loop.agent, trainer.settings.learners["active"]), matmul_flops_per_second()
    return {
        "steps_per_second": round(stopwatch.rate, 1),
        "matmul_share": round(stopwatch.rate * flops / peak, 3),
        "matmul_gflops": round(peak / 1e9),
        "seconds_to_first_step": round(stopwatch.first_step_time - launch_time, 2),
        "peak_memory_mb": round(stopwatch.peak_bytes / 1e6),
        "shared_levels": trainer.settings.learners["active"].shared_levels,
        "overlap": trainer.settings.run.overlap,
        "device": jax.devices()[0].device_kind,
    }


if __name__ == "__main__":
    try:
        print(json.dumps(_measured(*json.load(sys.stdin))))
    except FractileError as error:
        print(json.dumps({"error": str(error)}))
