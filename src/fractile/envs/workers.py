"""Gymnasium environments in worker processes, for those that are slow to step.

A worker runs this module. It is a fresh interpreter, since JAX does not survive a fork and multiprocessing's other
ways to start would run the user's script again.
"""

import contextlib
import os
import pickle
import signal
import subprocess
import sys
import traceback
from collections.abc import Callable, Sequence
from typing import Any

import cloudpickle
import numpy as np

from fractile.envs.reading import ending_figures
from fractile.envs.serial import SerialEnvs
from fractile.envs.vector_env import Actions, Flags, SeedOf, Snapshot, VectorEnv
from fractile.envs.wrappers import Statistics
from fractile.errors import FractileError
from fractile.spaces.task import Task
from fractile.timestep import VectorStep


class WorkerEnvs(VectorEnv):
    """Gives the same vector steps and snapshots as one `SerialEnvs`, whatever the number of workers."""

    def __init__(
        self,
        makers: Sequence[Callable[[], Any]],
        task: Task,
        workers: int,
        life_loss_terminal: bool,
        info_keys: Sequence[str] = (),
        cost_keys: Sequence[str] = (),
    ) -> None:
        self.task, self.num_envs = task, len(makers)
        parts = np.array_split(np.arange(self.num_envs), min(workers, self.num_envs))
        self._parts = [slice(int(part[0]), int(part[-1]) + 1) for part in parts]
        try:
            cloudpickle.dumps(makers)
        except (TypeError, pickle.PicklingError) as error:
            raise FractileError(f"The environment cannot be sent to a worker: {error}. Set workers = 0.") from None
        options: dict[str, Any] = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
        options["env"] = os.environ | {"PYTHONPATH": os.pathsep.join(path or "." for path in sys.path)}
        options["env"]["JAX_PLATFORMS"] = "cpu"  # An environment that uses JAX would take the learner's GPU.
        # In a session of its own a worker misses Ctrl-C, so it is still there when the run saves.
        options |= {"start_new_session": True, "creationflags": getattr(subprocess, "CREATE_NEW_PROCESS_GROUP", 0)}
        command = [sys.executable, "-P", "-m", __name__]  # -P: the current folder may be a stranger's run.
        self._processes: list[Any] = [subprocess.Popen(command, **options) for _ in parts]
        try:
            reading = task, life_loss_terminal, info_keys, cost_keys
            self._ask("open", [(makers[part], *reading) for part in self._parts])
        except BaseException:
            self.close()
            raise

    def reset(self, seed_of: SeedOf) -> VectorStep:
        return _joined(self._ask("reset", [(_shifted(seed_of, part.start),) for part in self._parts]))

    def step(self, actions: Actions, live: Flags | None = None) -> VectorStep:
        vector_steps = self._ask(
            "step", [(actions[part], None if live is None else live[part]) for part in self._parts]
        )
        infos = [
            own for step in vector_steps for own in ([None] * len(step.ended) if step.infos is None else step.infos)
        ]
        joined = _joined([step._replace(infos=None) for step in vector_steps])
        return joined._replace(infos=ending_figures(infos)) if joined.ended.any() else joined

    def given_keys(self) -> set[str]:
        return set().union(*self._ask("given_keys", [()] * len(self._parts)))

    def statistics(self) -> Statistics:
        return self._ask("statistics", [()] * len(self._parts))[0]

    def adopt(self, statistics: Statistics, frozen: bool) -> None:
        self._ask("adopt", [(statistics, frozen)] * len(self._parts))

    def snapshot(self) -> Snapshot:
        snapshots = self._ask("snapshot", [()] * len(self._parts))
        return {name: np.concatenate([snapshot[name] for snapshot in snapshots]) for name in snapshots[0]}

    def restore(self, snapshot: Snapshot, seed_of: SeedOf) -> bool:
        if "episode" not in snapshot:
            return False
        edges = np.cumsum([0, *snapshot["length"]])

        def share(part: slice) -> Snapshot:
            actions = snapshot["actions"][edges[part.start] : edges[part.stop]]
            return {name: values[part] for name, values in snapshot.items()} | {"actions": actions}

        return all(self._ask("restore", [(share(part), _shifted(seed_of, part.start)) for part in self._parts]))

    def close(self) -> None:
        for process in (process for process in self._processes if not process.stdin.closed):
            with contextlib.suppress(subprocess.TimeoutExpired):
                process.communicate(timeout=5)
            process.kill()
            process.wait()

    def _ask(self, method: str, arguments: Sequence[tuple[Any, ...]]) -> list[Any]:
        try:
            for process, own in zip(self._processes, arguments):
                cloudpickle.dump((method, own), process.stdin)
                process.stdin.flush()
            answers = [pickle.load(process.stdout) for process in self._processes]
        except (EOFError, OSError):  # Windows reports a closed pipe as an invalid argument.
            raise RuntimeError("An environment's worker process died. With workers = 0 the cause shows.") from None
        if errors := [answer for answer in answers if isinstance(answer, Exception)]:
            raise errors[0]
        return answers


def _shifted(seed_of: SeedOf, first_env: int) -> SeedOf:
    return lambda env_index, episode: seed_of(first_env + env_index, episode)


def _joined(parts: Sequence[Any]) -> Any:
    if isinstance(parts[0], tuple):
        fields = [_joined(field) for field in zip(*parts)]
        return VectorStep(*fields) if isinstance(parts[0], VectorStep) else tuple(fields)
    return None if parts[0] is None else np.concatenate(parts)


def _serve() -> None:
    answers = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)  # What an environment prints must stay out of the answers.
    signal.signal(signal.SIGTERM, lambda *_: None)  # A scheduler signals every process. A worker ends with its input.
    vector_env = None
    while sys.stdin.buffer.peek(1):  # type: ignore[union-attr]
        answer: Any = None
        try:
            method, arguments = pickle.load(sys.stdin.buffer)
            if method == "open":
                makers, *options = arguments
                vector_env = SerialEnvs([make() for make in makers], *options)
            else:
                answer = getattr(vector_env, method)(*arguments)
        except FractileError as error:
            answer = error
        except Exception:
            answer = RuntimeError(f"The environment failed in a worker process:\n{traceback.format_exc()}")
        pickle.dump(answer, answers)
        answers.flush()
    if vector_env is not None:
        vector_env.close()


if __name__ == "__main__":
    _serve()
