"""`fractile estimate`."""

import argparse
import json
import math
from typing import TYPE_CHECKING, Any

from fractile.cli import stored
from fractile.errors import FractileError

if TYPE_CHECKING:
    from fractile.config.settings.risk import EpisodeRisk
    from fractile.offline.estimation.result import Estimate

NAME = "estimate"
HELP = "Estimate the return of a stored policy, or of a rule, from logs alone."
_LEVELS, _CVAR_LEVELS = (0.05, 0.25, 0.5, 0.75, 0.95), (0.05, 0.1, 0.25)
_NOT_FIELDS = "name", "against", "returns", "logged_returns", "_replicates"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    stored.add_policy_arguments(parser, or_a_rule=True)
    parser.add_argument("--dataset", metavar="ID", help="The logs. By default, those that the run learned from.")
    parser.add_argument("--gamma", metavar="X", help="By default 1 where episodes terminate, and else the run's.")
    stored.add_risk_argument(parser)
    parser.add_argument("--json", action="store_true", help="Print one object.")


def run(arguments: argparse.Namespace) -> None:
    from fractile.offline.estimating import study_of
    from fractile.offline.estimation.result import coverage, verdict
    from fractile.policies.policy import record_of

    given = stored.policy_or_rule(arguments)
    policy = None if arguments.run is None else record_of(given)
    if not (dataset := (arguments.dataset or (policy.run.dataset if policy else "")).strip()):
        cause = f"{arguments.run} did not learn from a dataset. " if policy else ""
        raise FractileError(f"{cause}Name the logs with --dataset.")
    against, aim = stored.opponent(arguments), policy.episode_risk if policy else None
    study, subject, other = study_of(given, dataset, against, arguments.gamma, arguments.risk, arguments.episode_risk)
    result = study.estimate(subject, other)
    sides = [_figures(own, aim) for own in (result, result.against) if own]
    logged = _of_returns(result.logged_returns, aim)
    if arguments.json:
        record = sides[0] | {f"logged_{name}": own for name, own in logged.items()}
        record |= {"against": sides[1] if sides[1:] else None, "dataset": dataset, "verdict": verdict(result)}
        print(json.dumps(_without_infinities(record)))
        return
    print(verdict(result), end="\n\n")
    names = [f"{own.name.removeprefix('the ')}, estimated" for own in (result, result.against) if own]
    title = "return" if result.gamma == 1 else f"return at gamma {result.gamma:g}"
    columns = [*sides, logged | {"mean": result.logged_mean, "interval": result.logged_interval}]
    for name, cells in [(title, [*names, "logged"]), *_rows(columns, aim)]:
        print(f"{name:>22}" + "".join(f"{cell:>26}" for cell in cells))
    print(f"\n{coverage(result)}")
    held_out = " that no policy learned from" * bool(result.learned_from and not result.problems)
    print(f"The intervals rest on {result.episodes:,} episodes{held_out}.")
    if study.logs.propensity is None:
        print("All of it holds only if the logs show all that guided their decisions.")


def _figures(result: "Estimate", aim: "EpisodeRisk | None") -> dict[str, Any]:
    fields = {name: value for name, value in vars(result).items() if name not in _NOT_FIELDS}
    intervals = {level: result.cvar_interval(level) for level in _CVAR_LEVELS}
    return fields | _of_returns(result.returns, aim) | {"cvar_intervals": intervals}


def _of_returns(returns: Any, aim: "EpisodeRisk | None") -> dict[str, Any]:
    from fractile.offline.estimation.result import quantiles_of
    from fractile.training.evaluation.objective import checked_cvar, objective_of

    found: dict[str, Any] = {"quantiles": dict(zip(_LEVELS, quantiles_of(returns, _LEVELS).tolist()))}
    found["cvar"] = {level: checked_cvar(returns, level) for level in _CVAR_LEVELS}
    return found | ({"objective": objective_of(returns, aim).value} if aim else {})


def _rows(columns: list[dict[str, Any]], aim: "EpisodeRisk | None") -> list[tuple[str, list[str]]]:
    rows = [("mean", [own["mean"] for own in columns]), ("95% interval", [own["interval"] for own in columns])]
    rows += [(f"at {level:.0%}", [own["quantiles"][level] for own in columns]) for level in _LEVELS]
    for level in _CVAR_LEVELS:
        rows.append((f"mean of worst {level:.0%}", [own["cvar"][level] for own in columns]))
        rows.append(("95% interval", [own["cvar_intervals"][level] for own in columns[:-1]]))
    rows += [(str(aim), [own["objective"] for own in columns])] if aim else []
    return [
        (name, ["{:.5g} to {:.5g}".format(*own) if isinstance(own, tuple) else f"{own:.5g}" for own in cells])
        for name, cells in rows
    ]


def _without_infinities(value: Any) -> Any:
    """JSON has none, so an interval with no ends is null."""
    if isinstance(value, dict):
        return {key: _without_infinities(own) for key, own in value.items()}
    return None if isinstance(value, tuple) and -math.inf in value else value
