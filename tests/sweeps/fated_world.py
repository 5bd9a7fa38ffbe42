"""A user's environment that fails in a chosen way. Tests copy it to the folder where a sweep runs."""

import os
import signal
import time
from pathlib import Path

import gymnasium
import numpy as np


class Fated(gymnasium.Env):
    """At its 250th step it meets its fate, but only the first time that any process gets there."""

    observation_space, action_space = gymnasium.spaces.Box(0, 9, (1,), np.float32), gymnasium.spaces.Discrete(2)

    def __init__(self, fate="none"):
        self.fate, self.steps, self.slow = fate, 0, False

    def reset(self, *, seed=None, options=None):
        self.age = 0
        return np.float32([0]), {}

    def step(self, action):
        self.age, self.steps = self.age + 1, self.steps + 1
        with Path(f"{self.fate}.steps").open("a") as file:
            file.write(".")
        if self.steps == 250 and not (met := Path(f"{self.fate}.met")).exists():
            met.write_text(" ".join(map(str, os.sched_getaffinity(0))))
            if self.fate == "raises":
                raise RuntimeError("The [red]simulator[/red] broke")
            if self.fate == "dies":
                os.kill(os.getpid(), signal.SIGKILL)
            self.slow = self.fate == "slows"
        if self.slow:
            time.sleep(0.1)
        return np.float32([self.age]), 1.0, self.age == 5, False, {}


gymnasium.register("Fated-v0", Fated)
