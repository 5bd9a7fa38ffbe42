"""One library's TQC on one task. `continuous.py` runs this in each library's own Python. It prints one object.

Usage: tqc_racer.py LIBRARY rate ENV [bare] | tqc_racer.py LIBRARY race ENV SEED
"""

import contextlib
import json
import sys
import time

BEGAN = time.perf_counter()

import gymnasium  # noqa: E402
import numpy as np  # noqa: E402

# The score, the steps between evaluations, their episodes, and the length of the run.
RACES = {"Pendulum-v1": (-175, 400, 50, 20_000)}
ZOO = {"Pendulum-v1": {"learning_rate": 1e-3}}  # RL Zoo's tqc.yml.
WARMUP, SETTLED, TIMED = 500, 1_000, 2_000


class Finished(Exception):
    pass


def score(act, env, episodes):
    """Every library plays the same episodes. These tasks' episodes all have one length."""
    envs = gymnasium.make_vec(env, episodes, vectorization_mode="sync")
    obs, total, ended = envs.reset(seed=10_000)[0], 0, False
    while not ended:
        obs, reward, _, truncated, _ = envs.step(act(obs))
        total, ended = total + reward.mean(), truncated.any()
    return float(total)


def train_peer(library, env, seed, steps, period, look, same_work):
    from stable_baselines3.common.callbacks import ConvertCallback

    tqc = __import__(library).TQC
    model = tqc("MlpPolicy", env, seed=seed, **({"learning_starts": WARMUP} if same_work else ZOO[env]))

    def each_step(*_):
        if model.num_timesteps % period == 0:
            look(model.num_timesteps, lambda obs: model.predict(obs, deterministic=True)[0])
        return True

    model.learn(steps, callback=ConvertCallback(each_step))


def train_rltools(_, env, seed, steps, period, look, same_work):
    """SAC at its defaults, since it has no TQC. Its actions run from -1 to 1."""
    from rltools import SAC

    high = gymnasium.make(env).action_space.high

    def make():
        return gymnasium.wrappers.RescaleAction(gymnasium.make(env), np.float32(-1), np.float32(1))

    state = SAC(make, STEP_LIMIT=steps, enable_evaluation=False).State(seed)
    for step in range(1, steps + 1):
        state.step()
        if step % period == 0:
            look(step, lambda obs: high * np.array([state.action(own) for own in obs]))


def train_ours(_, env, seed, steps, period, look, same_work):
    import fractile

    settings = {"recipe": "published", "warmup_steps": WARMUP} if same_work else {}
    settings |= {"steps": steps, "seed": seed, "log_period_steps": period, "eval_episodes": 0, "forecast_steps": 0}
    fractile.train(env, callback=lambda row, policy: look(row["step"], policy.act), progress=False, **settings)


def rate(train, library, env):
    times = {}
    train(library, env, 0, SETTLED + TIMED, SETTLED, lambda step, _: times.update({step: time.perf_counter()}), True)
    return {"steps_per_second": round(TIMED / (times[SETTLED + TIMED] - times[SETTLED]), 1)}


def race(train, library, env, seed):
    """The clock runs from before the imports, and stands still during evaluations."""
    goal, period, episodes, steps = RACES[env]
    result, excluded = {}, 0

    def look(step, act):
        nonlocal excluded
        now = time.perf_counter()
        result.update(step=step, seconds=round(now - BEGAN - excluded, 1), score=round(score(act, env, episodes), 1))
        excluded += time.perf_counter() - now
        if result["score"] >= goal:
            raise Finished

    with contextlib.suppress(Finished):
        train(library, env, int(seed), steps, period, look, False)
    return result | {"reached": bool(np.greater_equal(result["score"], goal))}


if __name__ == "__main__":
    library, task, *arguments = sys.argv[1:]
    train = {"fractile": train_ours, "rltools": train_rltools}.get(library, train_peer)
    print(json.dumps({"rate": rate, "race": race}[task](train, library, *arguments)))
