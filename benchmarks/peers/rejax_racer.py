"""rejax's time to a score. `jax_peers.py` runs this in rejax's own Python. It prints an object at each evaluation.

Usage: rejax_racer.py ALGORITHM TASK SEEDS. The task "rate" gives steps a second on the work that `jax_peers.py` names.
"""

import json
import math
import sys
import time

BEGAN = time.perf_counter()

import jax  # noqa: E402
import rejax  # noqa: E402
from rejax.evaluate import evaluate  # noqa: E402

_EXPLORING = {"eps_start": 1, "eps_end": 0.05, "exploration_fraction": 0.5}
# From rejax's configs/gymnax/cartpole.yaml.
CARTPOLE = {
    "dqn": _EXPLORING
    | {"agent": "DuelingQNetwork", "num_envs": 10, "buffer_size": 50_000, "fill_buffer": 5_000, "batch_size": 100}
    | {"max_grad_norm": 10, "learning_rate": 1e-3, "num_epochs": 5, "polyak": 0.98, "total_timesteps": 100_000},
    "iqn": _EXPLORING
    | {"eps_end": 0.01, "buffer_size": 100_000, "fill_buffer": 1_000, "batch_size": 1, "total_timesteps": 100_000},
    "pqn": _EXPLORING
    | {"num_envs": 16, "num_steps": 128, "num_minibatches": 16, "max_grad_norm": 10, "num_epochs": 5}
    | {"total_timesteps": 524_288},
}
# DQN's are from rejax's benchmark/breakout_1m.yaml, and PQN's from purejaxql's pqn_minatar.yaml. IQN has none.
MINATAR = {
    "dqn": _EXPLORING
    | {"buffer_size": 100_000, "fill_buffer": 20_000, "batch_size": 100, "max_grad_norm": 10, "learning_rate": 5e-4}
    | {"target_update_freq": 1_000, "polyak": 0.0, "ddqn": False, "total_timesteps": 1_000_000},
    "pqn": {"num_envs": 128, "num_steps": 32, "num_minibatches": 32, "num_epochs": 2, "learning_rate": 5e-4}
    | {"max_grad_norm": 10, "td_lambda": 0.65, "exploration_fraction": 0.1, "total_timesteps": 10_000_000},
}
SAME_WORK = {"env": "Breakout-MinAtar", "batch_size": 32, "num_envs": 4, "fill_buffer": 1_000, "buffer_size": 20_000}
SAME_WORK |= {"target_update_freq": 1_000, "polyak": 0.0, "total_timesteps": 10**9}
LEVELS = {"num_tau_samples": 8, "num_tau_prime_samples": 8}
EPISODES = 20


def chunks(algorithm, seeds, period):
    """The state after each `period` steps. rejax's own loop over them could not stop at a score."""
    turns = math.ceil(period / getattr(algorithm, "iteration_size", algorithm.num_envs))
    each = jax.vmap if seeds > 1 else lambda function: function
    keys = jax.random.split(jax.random.PRNGKey(0), seeds)
    state = jax.jit(each(algorithm.init_state))(keys if seeds > 1 else keys[0])
    state = jax.tree.map(lambda array: array.astype(array.dtype), state)  # Weak types would compile the loop twice.
    advance = each(lambda state: jax.lax.fori_loop(0, turns, lambda _, own: algorithm.train_iteration(own), state))
    advance = jax.jit(advance)
    while state.global_step.max() < algorithm.total_timesteps:
        yield (state := jax.block_until_ready(advance(state)))


def race(name, task, seeds):
    """The clock runs from before the imports, and stands still during evaluations."""
    env, recipes = ("CartPole-v1", CARTPOLE) if task == "CartPole" else (f"{task}-MinAtar", MINATAR)
    algorithm, excluded = rejax.get_algo(name).create(env=env, **recipes[name]), 0

    def score(state):
        return evaluate(algorithm.make_act(state), state.rng, algorithm.env, algorithm.env_params, EPISODES)[1].mean()

    scores = jax.jit(jax.vmap(score) if seeds > 1 else score)
    for state in chunks(algorithm, seeds, 2_000 if task == "CartPole" else 20_000):
        now = time.perf_counter()
        print(
            json.dumps({"seconds": round(now - BEGAN - excluded, 1), "scores": scores(state).ravel().tolist()}),
            flush=True,
        )
        excluded += time.perf_counter() - now


def rate(name):
    network = {"activation": "relu"} | ({"hidden_layer_sizes": (64,)} if name == "iqn" else {})
    algorithm = rejax.get_algo(name).create(agent_kwargs=network, **SAME_WORK, **(LEVELS if name == "iqn" else {}))
    times = []
    for _ in chunks(algorithm, 1, 2_000):
        times.append(time.perf_counter())
        if len(times) > 2 and times[-1] - times[1] > 3:
            return print(json.dumps({"steps_per_second": round(2_000 * (len(times) - 2) / (times[-1] - times[1]))}))


if __name__ == "__main__":
    rate(sys.argv[1]) if sys.argv[2] == "rate" else race(sys.argv[1], sys.argv[2], int(sys.argv[3]))
