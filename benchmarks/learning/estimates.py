"""How often `estimate` is right, on logs whose truth is known.

python -m benchmarks.learning.estimates coverage       # 40 logs of each kind, in half an hour. It needs icu-sepsis.
python -m benchmarks.learning.estimates peer PYTHON    # Beside EconML, which PYTHON has.
python -m benchmarks.learning.estimates scaling        # Keep the machine quiet.

It skips the logs that it has results for.
"""

import contextlib
import json
import os
import subprocess
import sys
import tempfile
import time
import warnings
from functools import cache
from pathlib import Path

import numpy as np
import pandas as pd

import fractile
from benchmarks.pages import ROOT, measure_missing, read_results, write_table
from benchmarks.tasks.log_kinds import KINDS, TRAINING_SEED
from benchmarks.tasks.logged_tasks import TASKS

SEEDS, PEER_SEEDS = range(200, 240), range(200, 220)
PEER_KINDS = ("Forty columns", "Ramp", "Store numbers", "Rare losses")


@contextlib.contextmanager
def imported(frame, **roles):
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
        os.environ["MINARI_DATASETS_PATH"] = folder
        fractile.import_table(frame, "log-v0", **roles)
        yield "log-v0"


@cache
def subject_of(name):
    """The rule or the trained policy, its true mean, and the logs'."""
    if (subject := (kind := KINDS[name]).rule) is None:
        with imported(kind.log(TRAINING_SEED), **kind.roles) as dataset:
            subject = fractile.train(dataset=dataset, progress=False).policy
    return subject, *map(float, kind.truth(subject))


def estimated(name, seed):
    subject, truth, logged = subject_of(name)
    with imported(KINDS[name].log(seed), **KINDS[name].roles) as dataset, warnings.catch_warnings(action="ignore"):
        found = fractile.estimate(subject, dataset)
    figures = {"truth": truth, "logged": logged, "mean": found.mean, "interval": found.interval}
    figures |= {"gain": found.gain_interval, "cvar": found.cvar_interval(0.1)}
    figures = {name: np.round(own, 4).tolist() for name, own in figures.items()}
    return figures | {"withheld": bool(found.problems), "corrected": bool(found.corrections)}


def held(rows, interval, truth):
    low, high = np.array(rows[interval].tolist()).T
    return (low <= truth) & (truth <= high)


def width(rows, interval):
    return np.median(np.ptp(rows[interval].tolist(), axis=1))


def short(value, digits=3):
    return f"{float(f'{value:.{digits}g}'):,g}"


def coverage():
    measure_missing("estimates", ("kind", "seed"), [(name, seed) for name in KINDS for seed in SEEDS], estimated)
    results, table = pd.DataFrame(read_results("estimates")), []
    for name in KINDS:
        rows = results[results["kind"] == name]
        truth, gain, withheld = rows["truth"], rows["truth"] - rows["logged"], rows["withheld"]
        counts = [(held(rows, *own) | withheld).sum() for own in (("interval", truth), ("gain", gain))]
        claims = (rows["gain"].str[0] > 0) & ~withheld
        cells = [name, short(truth.mean(), 4), short(gain.mean()), "{}, {}".format(*counts), claims.sum()]
        widths = ", ".join(short(width(rows, own)) for own in ("interval", "gain"))
        table.append([*cells, withheld.sum(), rows["corrected"].sum(), widths, tail_held(name, rows)])
    header = (
        "Log",
        "Truth",
        "True gain",
        "Held: mean, gain",
        "Called better",
        "Withheld",
        "Corrected",
        "Widths",
        "CVaR held",
    )
    write_table("logs.md", "coverage", header, table)


def tail_held(name, rows):
    if name not in TASKS:
        return ""
    values, chances = TASKS[name].returns_of(subject_of(name)[0].act)
    worst = np.diff(np.minimum(np.cumsum(chances), 0.1), prepend=0)
    return held(rows, "cvar", 10 * values @ worst).sum()


def peer(python):
    def theirs(name, seed):
        frame = KINDS[name].log(seed)
        frame["chosen"] = list(map(KINDS[name].rule, frame.to_dict("records")))
        command = [Path(python).absolute(), ROOT / "benchmarks/peers/estimates_econml.py"]
        return json.loads(subprocess.check_output(command, input=frame.to_csv(index=False), text=True))

    cells = [(name, seed) for name in PEER_KINDS for seed in PEER_SEEDS]
    measure_missing("estimates-econml", ("kind", "seed"), cells, theirs)
    ours, table = pd.DataFrame(read_results("estimates")), []
    for name in PEER_KINDS:
        own = ours[(ours["kind"] == name) & ours["seed"].isin(PEER_SEEDS)]
        other = pd.DataFrame(read_results("estimates-econml")).query("kind == @name")
        truth, logged = own["truth"].iloc[0], own["logged"].iloc[0]
        for library, rows in (("fractile", own), ("EconML", other)):
            error = np.sqrt(np.mean((rows["mean"] - truth) ** 2))
            table.append(
                [name, library, f"{error:.3f}", held(rows, "gain", truth - logged).sum(), f"{width(rows, 'gain'):.3f}"]
            )
    write_table("logs.md", "peer", ("Log", "Library", "Error", "Gain held", "Its width"), table)


def shop_rule(row):
    return f"order_{max(3 - row['stock'], 0)}"


def scaling():
    """The whole job on 15,000 rows, and then the estimate of a rule on more."""

    def run(words):
        began = time.perf_counter()
        process = subprocess.Popen([sys.executable, "-m", "fractile", *words.split()], stdout=subprocess.DEVNULL)
        _, status, usage = os.wait4(process.pid, 0)
        assert not status
        return time.perf_counter() - began, usage.ru_maxrss / 1e6

    os.environ.update(PYTHONPATH=str(ROOT), JAX_ENABLE_COMPILATION_CACHE="false")
    table = []
    for name, task in TASKS.items():
        with imported(frame := task.logs(15_000, 0)):
            frame.to_csv("log.csv", index=False)
            job = "import log.csv --dataset job-v0", "train --dataset job-v0 --out run", "estimate run"
            seconds, memory = zip(*map(run, job))
        table.append([f"{name}: import, train and estimate", "15,000", f"{sum(seconds):.0f}", f"{max(memory):.2f}"])
    for rows in (30_000, 120_000, 480_000):
        with imported(TASKS["Shop"].logs(rows, 0)):
            seconds, memory = run("estimate --rule benchmarks.learning.estimates:shop_rule --dataset log-v0")
        table.append(["Shop: estimate a rule", f"{rows:,}", f"{seconds:.0f}", f"{memory:.2f}"])
    write_table("logs.md", "scaling", ("Job", "Rows", "Seconds", "GB"), table)


if __name__ == "__main__":
    {"coverage": coverage, "peer": peer, "scaling": scaling}[sys.argv[1]](*sys.argv[2:])
