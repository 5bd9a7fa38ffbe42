"""One library on one task of the suite, for a fixed time. `learning/suite.py` runs it in each library's own Python.

Usage: python -m benchmarks.peers.suite_racer LIBRARY TASK SEED MINUTES
"""

import json
import sys
import time

BEGAN = time.monotonic()

import gymnasium  # noqa: E402
import numpy as np  # noqa: E402

from benchmarks.tasks.suite import SET_ASIDE, SUITE, minatar  # noqa: E402

EVALUATION_SEED, LONGEST_EPISODE = 10_000, 10_000


def ours(task, seed, minutes):
    import fractile

    run = fractile.train(task.make, seed=seed, minutes=minutes, progress=False)
    seconds = time.monotonic() - BEGAN
    if task.exact:
        return task.exact(run.policy.act), run.steps, seconds
    return fractile.evaluate(run.policy, task.make, task.episodes, seed=EVALUATION_SEED).mean, run.steps, seconds


def peers(library, task, seed, minutes):
    """A peer gets flat observations. Its clock runs from launch too, but it spends none of it on evaluation."""
    from stable_baselines3.common.callbacks import ConvertCallback

    env = gymnasium.wrappers.FlattenObservation(for_peers(task))
    env = gymnasium.wrappers.DtypeObservation(env, np.float32)
    is_discrete = isinstance(env.action_space, gymnasium.spaces.Discrete)
    name = "PPO" if library == "stable_baselines3" else "DQN" if is_discrete else "SAC"
    model = getattr(__import__(library), name)("MlpPolicy", env, seed=seed)

    def has_time(*_):
        used = (time.monotonic() - BEGAN) / (60 * minutes)
        model._total_timesteps = int(model.num_timesteps / used) + 1  # So that its schedules end with the time.
        return used < 1

    def act(observations):
        flat = [gymnasium.spaces.flatten(env.env.env.observation_space, own) for own in observations]
        return model.predict(np.array(flat, np.float32), deterministic=True)[0]

    model.learn(10**9, callback=ConvertCallback(has_time))
    seconds = time.monotonic() - BEGAN
    return task.exact(act) if task.exact else mean_return(act, task), model.num_timesteps, seconds


def for_peers(task):
    """The peers cannot step a JAX environment, so they get MinAtar's original."""
    if getattr(task.make, "func", None) is not minatar:
        return task.make()
    from minatar.gym import BaseEnv

    return BaseEnv({"Breakout": "breakout", "SpaceInvaders": "space_invaders"}[task.make.args[0]])


def mean_return(act, task):
    env, total = gymnasium.wrappers.TimeLimit(for_peers(task), LONGEST_EPISODE), 0
    for episode in range(task.episodes):
        obs, ends = env.reset(seed=EVALUATION_SEED + episode)[0], [False]
        while not any(ends):
            obs, reward, *ends, _ = env.step(act([obs])[0])
            total += reward
    return total / task.episodes


if __name__ == "__main__":
    library, name, seed, minutes = sys.argv[1:]
    arguments = (SUITE | SET_ASIDE)[name], int(seed), float(minutes)
    score, steps, seconds = ours(*arguments) if library == "fractile" else peers(library, *arguments)
    print(json.dumps({"score": float(f"{score:.4g}"), "steps": steps, "seconds": round(seconds)}))
