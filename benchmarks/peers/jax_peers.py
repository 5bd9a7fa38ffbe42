"""The time to a score beside rejax's DQN, IQN and PQN. It skips what it has results for.

python -m venv PEERS && PEERS/bin/pip install -r benchmarks/peers/jax_peers.txt
taskset -c 0 python -m benchmarks.peers.jax_peers PEERS/bin/python [TASK...]
"""

import itertools
import json
import os
import subprocess
import sys
import time
from pathlib import Path

BEGAN = time.perf_counter()

# The score, and fractile's environment and settings. gymnax's games have no sticky actions.
_GAME = {"sticky_actions": 0, "steps": 500_000, "log_period_steps": 20_000}
TASKS = {
    "CartPole": (475, "CartPole-v1", {"log_period_steps": 2_000}),
    "Breakout": (10, "MinAtar/Breakout-v1", _GAME),
    "Asterix": (10, "MinAtar/Asterix-v1", _GAME),
    "SpaceInvaders": (40, "MinAtar/SpaceInvaders-v1", _GAME),
}
_QUICK = {"config": Path(__file__).resolve().parents[2] / "examples" / "quick-minatar.toml"}
OURS = {"fractile": {}, "quick": _QUICK}
COLUMNS = {"dqn": "DQN", "iqn": "IQN", "pqn": "PQN", "fractile": "fractile", "quick": "With `quick-minatar.toml`"}
SAME_WORK = {"torso": "mlp", "hidden": (64, 64), "double": True, "shared_levels": False, "acting_quantiles": 32}
PATIENCE = 3  # A peer is stopped at so many times fractile's time.
COLD = os.environ | {"JAX_ENABLE_COMPILATION_CACHE": "false"}


def entrants(task, seeds):
    """fractile comes first, since its time limits the peers'. Space Invaders had no part in any tuning."""
    if task == "CartPole":
        return "fractile", "dqn", "iqn", "pqn"
    return ("fractile", "quick", "dqn", "pqn") if seeds == 1 or task == "Breakout" else ()


def train_ours(name, task, seeds):
    """One seed after another, each until it has the score. The clock stands still during evaluations."""
    import fractile

    (goal, env, settings), excluded, reached = TASKS[task], 0, 0
    settings = settings | OURS[name]

    def has_score(_, policy):
        nonlocal excluded
        now = time.perf_counter()
        score = fractile.evaluate(policy, episodes=20, max_steps=1_000).mean
        excluded += time.perf_counter() - now
        return score >= goal

    for seed in range(seeds):
        run = fractile.train(
            env, seed=seed, eval_episodes=0, forecast_steps=0, callback=has_score, progress=False, **settings
        )
        reached += bool(run.stopped) or has_score(None, run.policy)
    print(json.dumps({"seconds": round(time.perf_counter() - BEGAN - excluded, 1), "reached": reached}))


def race_peer(python, name, task, seeds, limit):
    """Its seeds are vectorised. Each counts from its first evaluation that has the score."""
    command, reached = [python, Path(__file__).with_name("rejax_racer.py"), name, task, str(seeds)], set()
    with subprocess.Popen(command, stdout=subprocess.PIPE, env=COLD) as peer:
        for row in map(json.loads, peer.stdout):
            if row["seconds"] > limit:
                break
            reached |= {seed for seed, score in enumerate(row["scores"]) if score >= TASKS[task][0]}
            if len(reached) == seeds:
                break
        peer.kill()
    return {"seconds": min(row["seconds"], round(limit, 1)), "reached": len(reached)}


def main(python, *tasks):
    from benchmarks.pages import measure_missing, read_results, write_table
    from fractile.bench.measure import measured_in_new_process
    from fractile.bench.workloads import workload_settings

    def rates(name):
        peer = json.loads(subprocess.check_output([python, Path(__file__).with_name("rejax_racer.py"), name, "rate"]))
        ours = measured_in_new_process(workload_settings("minatar-iqn") | SAME_WORK | {"agent": name}, 3)
        return {"rejax": peer["steps_per_second"], "fractile": round(ours["steps_per_second"])}

    def result(*cell):
        return next((row for row in read_results("jax-peers") if tuple(row.values())[:3] == cell), None)

    def measured(task, seeds, name):
        if name in OURS:
            command = [sys.executable, "-m", __spec__.name, "ours", name, task, str(seeds)]
            return json.loads(subprocess.check_output(command, env=COLD))
        return race_peer(python, name, task, seeds, PATIENCE * result(task, seeds, "fractile")["seconds"])

    def text(row):
        if row is None or row["reached"] == row["seeds"]:
            return f"{row['seconds']:.0f}" if row else ""
        return f"over {row['seconds']:.0f}" + f" ({row['reached']} done)" * (row["seeds"] > 1)

    measure_missing("jax-rates", ("name",), [("dqn",), ("iqn",)], rates)
    rows = [
        (row["name"].upper(), f"{row['rejax']:,}", f"{row['fractile']:,}", f"**{row['fractile'] / row['rejax']:.1f}**")
        for row in read_results("jax-rates")
    ]
    write_table("speed.md", "jax-rates", ("Agent", "rejax", "fractile", "Ratio"), rows)
    races = list(itertools.product(tasks or TASKS, (1, 16)))
    cells = [(*race, name) for race in races for name in entrants(*race)]
    measure_missing("jax-peers", ("task", "seeds", "name"), cells, measured)
    rows = [
        (f"{task} to {TASKS[task][0]}", seeds, *(text(result(task, seeds, name)) for name in COLUMNS))
        for seeds, task in itertools.product((1, 16), TASKS)
        if result(task, seeds, "fractile")
    ]
    write_table("speed.md", "jax-peers", ("Task", "Seeds", *COLUMNS.values()), rows)


if __name__ == "__main__":
    train_ours(*sys.argv[2:4], int(sys.argv[4])) if sys.argv[1] == "ours" else main(*sys.argv[1:])
