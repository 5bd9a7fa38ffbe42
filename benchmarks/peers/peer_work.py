"""What the scripts that time a peer share. Their last two arguments are SECONDS and SETTINGS_AS_JSON."""

import json
import sys
import time
from types import SimpleNamespace

import gymnasium
from gymnasium import wrappers

SECONDS, WORK = float(sys.argv[-2]), SimpleNamespace(**{"torso": "mlp"} | json.loads(sys.argv[-1]))
CONVOLUTIONS = {"mlp": [], "minatar": [(16, 3, 1)], "nature": [(32, 8, 4), (64, 4, 2), (64, 3, 1)]}[WORK.torso]


def single_frames():
    """The workload's environment."""
    if WORK.env.startswith("ALE/"):
        return wrappers.AtariPreprocessing(gymnasium.make(f"ale_py:{WORK.env}", frameskip=1))
    if WORK.env.startswith("MinAtar/") and WORK.env not in gymnasium.registry:
        import minatar.gym

        minatar.gym.register_envs()
    return gymnasium.make(WORK.env, disable_env_checker=True)


class Clock:
    """Starts a few updates after warm-up."""

    start = None

    def goes_on(self, steps):
        now = time.perf_counter()
        if self.start is None:
            self.start = (steps, now) if steps >= WORK.warmup_steps + 4 * WORK.steps_per_update else None
            return True
        self.rate = (steps - self.start[0]) / (now - self.start[1])
        return now - self.start[1] < SECONDS or steps % WORK.steps_per_update != 0
