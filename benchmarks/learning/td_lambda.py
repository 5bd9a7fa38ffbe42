"""Whether mixing n-step targets helps the default recipes, for docs/parts/targets.md. It needs popgym.

python -m benchmarks.learning.td_lambda
"""

import itertools

import fractile
from benchmarks.pages import measure_missing, read_results, write_table
from benchmarks.tasks.memory_tasks import TASKS

WITHOUT_MEMORY = {"plain": {"n_step": 3, "td_lambda": 1}, "mixed": {"n_step": 8, "td_lambda": 0.7}}
WITH_MEMORY = {
    "plain": {"memory": "gru", "n_step": 3, "td_lambda": 1},
    "mixed": {"memory": "gru", "n_step": 5, "td_lambda": 0.8},
}
# An environment, the steps, and the two forms. Their windows are about as long on average.
ROWS = {
    "Acrobot-v1": ("Acrobot-v1", 60_000, WITHOUT_MEMORY),
    "MinAtar/Breakout-v0": ("MinAtar/Breakout-v0", 400_000, WITHOUT_MEMORY),
    **{name: (TASKS[name][0], 128_000, WITH_MEMORY) for name in ("CartPole, no velocities", "RepeatPreviousEasy")},
}


def measured(task, form, seed):
    env, steps, forms = ROWS[task]
    policy = fractile.train(env, steps=steps, seed=seed, eval_episodes=0, progress=False, **forms[form]).policy
    return {"score": round(fractile.evaluate(policy, env, 50).mean, 2)}


def scores(task, form):
    return ", ".join(
        f"{row['score']:g}" for row in read_results("td-lambda") if (row["task"], row["form"]) == (task, form)
    )


if __name__ == "__main__":
    measure_missing("td-lambda", ("task", "form", "seed"), itertools.product(ROWS, WITH_MEMORY, range(3)), measured)
    rows = [(task, f"{ROWS[task][1]:,}", scores(task, "plain"), scores(task, "mixed")) for task in ROWS]
    write_table("parts/targets.md", "lambda", ("Task", "Steps", "3-step", "Mixed"), rows)
