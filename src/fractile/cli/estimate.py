"""`fractile estimate`."""

import argparse
import json
import math

from fractile.cli import stored
from fractile.errors import FractileError

NAME = "estimate"
HELP = "Estimate a stored policy's return from logs alone, beside what the logs returned."
_LEVELS, _CVAR_LEVELS = (0.05, 0.25, 0.5, 0.75, 0.95), (0.05, 0.1, 0.25)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    stored.add_policy_arguments(parser)
    parser.add_argument("--dataset", metavar="ID", help="The logs. By default, those that the run learned from.")
    parser.add_argument("--gamma", metavar="X", help="By default 1 where episodes terminate, and else the run's.")
    stored.add_risk_argument(parser)
    parser.add_argument("--json", action="store_true", help="Print one object.")


def run(arguments: argparse.Namespace) -> None:
    import numpy as np

    from fractile.estimating import estimated
    from fractile.estimation.result import coverage, verdict
    from fractile.policies.policy import record_of
    from fractile.runs.objective import checked_cvar, mean_of, objective_of

    policy = record_of(stored.stored_policy(arguments))
    if not (dataset := (arguments.dataset or policy.run.dataset).strip()):
        raise FractileError(f"{arguments.run} did not learn from a dataset. Name the logs with --dataset.")
    result, *_ = estimated(policy, policy.risk(arguments.risk), dataset, arguments.gamma)
    sides = {"": result.returns, "logged_": result.logged_returns}
    quantiles = {side: dict(zip(_LEVELS, np.quantile(own, _LEVELS).tolist())) for side, own in sides.items()}
    cvar = {side: {level: checked_cvar(own, level) for level in _CVAR_LEVELS} for side, own in sides.items()}
    aim = policy.episode_risk
    objective = {side: objective_of(own, aim).value for side, own in sides.items()} if aim else {}
    if arguments.json:
        record = {name: value for name, value in vars(result).items() if not name.endswith("returns")}
        record |= {} if math.isfinite(result.interval[0]) else {"interval": None, "gain_interval": None}
        for side in sides:
            record |= {f"{side}quantiles": quantiles[side], f"{side}cvar": cvar[side]}
            record |= {f"{side}objective": objective[side]} if aim else {}
        print(json.dumps(record | {"dataset": dataset, "verdict": verdict(result)}))
        return
    rows = {"mean": [f"{own:.5g}" for own in (result.mean, result.logged_mean)]}
    rows["95% interval"] = [
        "{:.5g} to {:.5g}".format(*own) for own in (result.interval, mean_of(result.logged_returns)[1:])
    ]
    rows |= {f"at {level:.0%}": [f"{own[level]:.5g}" for own in quantiles.values()] for level in _LEVELS}
    rows |= {f"mean of worst {level:.0%}": [f"{own[level]:.5g}" for own in cvar.values()] for level in _CVAR_LEVELS}
    rows |= {str(aim): [f"{own:.5g}" for own in objective.values()]} if aim else {}
    print(verdict(result), end="\n\n")
    title = "return" if result.gamma == 1 else f"return at gamma {result.gamma:g}"
    for name, cells in ({title: ["policy, estimated", "logged"]} | rows).items():
        print(f"{name:>22}" + "".join(f"{cell:>24}" for cell in cells))
    print(f"\n{coverage(result)}")
    held_out = " that the policy did not learn from" * bool(result.learned_from and not result.problems)
    print(f"The interval rests on {result.episodes:,} episodes{held_out}. The other rows are as unsure, or more.")
    print("All of it holds only if the logs show all that guided their decisions.")
