"""d3rlpy's discrete CQL and fitted evaluation on one log. `tables.py` runs it, with a Python that has d3rlpy.

It gets one-hot categories, standardised observations, rewards of unit spread, and a discount of 1 for the estimate. Its
batch, rate, target period and number of updates are fractile's, since its own are for Atari, and its alpha is 0.1.
"""

import json
import sys
import time

import numpy as np
import pandas as pd

from benchmarks.tasks.logged_tasks import TASKS

task, rows, seed = TASKS[sys.argv[1]], *map(int, sys.argv[2:])
task.logs(rows, seed).to_csv("log.csv", index=False)
began = time.perf_counter()

import d3rlpy  # noqa: E402

d3rlpy.seed(seed)
log = pd.read_csv("log.csv")
seen = pd.get_dummies(log.drop(columns=["episode", "action", "reward"])).astype(float)
unit, ends = log["reward"].std(), (log["episode"].diff(-1) != 0).to_numpy()


def encoded(frame):
    return ((pd.get_dummies(frame).reindex(columns=seen.columns, fill_value=0) - seen.mean()) / seen.std()).to_numpy(
        np.float32
    )


obs, actions = encoded(seen), log["action"].map(task.actions.index).to_numpy()
data = d3rlpy.dataset.MDPDataset(obs, actions, (log["reward"] / unit).to_numpy(np.float32), ends.astype(np.float32))
settings = {"learning_rate": 1e-3, "batch_size": 128, "target_update_interval": 20}
fitting = {"n_steps": 3_750, "n_steps_per_epoch": 3_750, "show_progress": False}
fitting["logger_adapter"] = d3rlpy.logging.NoopAdapterFactory()
policy = d3rlpy.algos.DiscreteCQLConfig(alpha=0.1, **settings).create()
policy.fit(data, **fitting)
evaluation = d3rlpy.ope.DiscreteFQE(policy, d3rlpy.ope.FQEConfig(gamma=1.0, **settings))
evaluation.fit(data, **fitting)
first = obs[np.roll(ends, 1)]
mean = float(evaluation.predict_value(first, policy.predict(first)).mean() * unit)
seconds = time.perf_counter() - began
values, chances = task.returns_of(lambda frame: np.array(task.actions)[policy.predict(encoded(frame))])
print(json.dumps({"truth": values @ chances, "mean": mean, "seconds": seconds}))
