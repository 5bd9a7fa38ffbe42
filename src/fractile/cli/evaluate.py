"""`fractile eval`."""

import argparse
import json
from collections.abc import Iterable
from typing import TYPE_CHECKING, Any

from fractile.cli import stored
from fractile.config.settings.flat import cleaned
from fractile.config.settings.limits import parse_limits
from fractile.config.settings.run import GameSettings
from fractile.errors import printable

if TYPE_CHECKING:
    from fractile.maths.risk import Risk
    from fractile.policies.record import PolicyRecord
    from fractile.timestep import Inputs

NAME = "eval"
HELP = "Play a stored policy, and print its score and the quantiles that it predicts."
_LEVELS = (0.1, 0.25, 0.5, 0.75, 0.9)
_CVAR_LEVELS = (0.05, 0.1, 0.25)
_MAX_PRINTED_ACTIONS = 20
_MOST_EPISODES = 2_000


def add_arguments(parser: argparse.ArgumentParser) -> None:
    stored.add_policy_arguments(parser)
    stored.add_environment_arguments(parser)
    stored.add_risk_argument(parser)
    parser.add_argument(
        "--episodes", metavar="N", help="By default 100, 10 of an Atari game, or with limits up to 2,000."
    )
    parser.add_argument("--seed", default=0, metavar="N", help="The same seed gives the same episodes.")
    parser.add_argument("--epsilon", metavar="X", help="Chance of a random action. By default, the run's eval_epsilon.")
    parser.add_argument("--max-steps", metavar="N", help="Cuts episodes short. By default, the run's eval_max_steps.")
    parser.add_argument(
        "--info-keys", nargs="+", metavar="KEY", help="Numbers in info to average. By default, the run's."
    )
    parser.add_argument(
        "--limits", nargs="+", metavar="LIMIT", help="Costs to measure, such as 'outage<=0.05'. By default, the run's."
    )
    parser.add_argument("--json", action="store_true", help="Print one object, with every return and the protocol.")


def run(arguments: argparse.Namespace) -> None:
    from fractile.policies.limit_check import cost_lines, standing
    from fractile.policies.policy import record_of
    from fractile.training.evaluation.evaluate import evaluate, protocol_for

    policy = record_of(loaded := stored.stored_policy(arguments))
    env = arguments.env or policy.run.env
    given = ",".join(arguments.limits) if arguments.limits else policy.run.limits
    limits = parse_limits(cleaned({"limits": given})["limits"])
    usual = 10 if env.startswith("ALE/") else 100
    episodes = arguments.episodes or max(usual, min(policy.check.episodes, _MOST_EPISODES) if policy.check else 0)
    options = {name: getattr(arguments, name) for name in ("seed", "risk", "epsilon", "max_steps")}
    protocol = protocol_for(policy, **options)
    choice, info_keys = stored.env_choice(arguments), arguments.info_keys and ",".join(arguments.info_keys)
    options |= {"env_kwargs": choice.kwargs, "wrappers": choice.wrappers, "info_keys": info_keys, "limits": given}
    result = evaluate(loaded, choice.env, episodes, **options)
    returns = result.returns
    if arguments.json:
        record = {"mean": result.mean, "std": float(returns.std()), "returns": returns.tolist()}
        record |= {"interval": result.interval if len(returns) > 1 else None, "infos": result.info_means()}
        record |= {
            "quantiles": dict(zip(_LEVELS, result.quantiles(_LEVELS).tolist())),
            "cvar": {level: result.cvar(level) for level in _CVAR_LEVELS},
        }
        record |= {"lengths": result.lengths.tolist(), "cut_short": result.cut_short, "env": env}
        record |= {"reward_per_step": result.reward_per_step}
        record |= {"learner": arguments.learner, "policy": "best" if arguments.best else "final", "steps": policy.step}
        if result.objective:
            value, *ends = result.objective
            record |= {"episode_risk": str(policy.episode_risk), "objective": value}
            record |= {"objective_interval": ends if len(returns) > 1 else None}
        if limits:
            record["limits"] = {
                limit.key: dict(zip(("mean", "low", "high"), cost))
                | {"limit": str(limit), "bound": limit.bound, "standing": standing(limit, cost)}
                for limit, cost in zip(limits, result.limits.values())
            }
        print(json.dumps(record | vars(protocol) | {"risk": str(protocol.risk)} | _game_protocol(policy, env)))
        return
    if policy.limits:
        print(policy.check_text())
        if policy.check and policy.check.failed:
            print(f"{policy.check.remedy()} What follows is a new evaluation, which leaves that check as it is.")
        print()
    extremes = f"from {returns.min():.6g} to {returns.max():.6g}"
    whose = f", by the {arguments.learner} learner" if len(policy.settings.learners) > 1 else ""
    print(f"Mean return {result.mean:.6g} over {len(returns)} episodes ({extremes}){whose}")
    if result.cut_short == len(returns):
        print(f"Reward per step: {result.reward_per_step:.6g}. No episode ended within {protocol.max_steps:,} steps.")
    if len(returns) > 1:
        print(
            "95% interval of the mean: {:.6g} to {:.6g}.".format(*result.interval),
            f"Standard deviation: {returns.std():.4g}",
        )
        print("Quantiles of these returns:", _by_level(_LEVELS, result.quantiles(_LEVELS)))
        print("CVaR, the mean of the worst:", _by_level(_CVAR_LEVELS, map(result.cvar, _CVAR_LEVELS)))
        if result.objective:
            value, low, high = result.objective
            print(f"Its objective, {policy.episode_risk}: {value:.6g}, with a 95% interval of {low:.6g} to {high:.6g}")
    for line in cost_lines(limits, result.limits):
        print(f"Mean {line}")
    for key, mean in result.info_means().items():
        print(f"Mean {printable(key)}: {mean:.6g}")
    _print_first_choice(policy, protocol.risk, result._first)


def _by_level(levels: Iterable[float], values: Iterable[float]) -> str:
    return ", ".join(f"{value:.6g} at {level:.0%}" for level, value in zip(levels, values))


def _game_protocol(policy: "PolicyRecord", env: str) -> dict[str, Any]:
    settings = policy.run
    if env.startswith("ALE/"):
        from fractile.envs.atari import FRAMES_PER_STEP

        return {name: getattr(settings, name) for name in vars(GameSettings())} | {
            "frames": FRAMES_PER_STEP * policy.step
        }
    if env.startswith("MinAtar/"):
        return {
            "sticky_actions": settings.sticky_actions,
            "full_action_space": env.endswith("v0"),
            "frames": policy.step,
        }
    return {"life_loss_terminal": settings.life_loss_terminal}


def _print_first_choice(policy: "PolicyRecord", risk: "Risk", inputs: "Inputs") -> None:
    from fractile.policies.calibration import calibration_of
    from fractile.policies.caveats import quantiles_with_caveats, risk_caveats, source_caveats
    from fractile.spaces.factored_actions import FactoredActions

    (quantiles,), caveats = quantiles_with_caveats(policy, inputs, _LEVELS)
    if isinstance(actions := policy.task.actions, FactoredActions):
        print(f"\nAt the first observation it plays {actions.label(policy.scores(inputs, risk)[2])}.")
        print("Predicted quantiles of the discounted return:", _by_level(_LEVELS, quantiles[0]))
    else:
        _print_each_action(policy, risk, inputs, quantiles)
    for sentence in (source_caveats(policy) | risk_caveats(policy, risk) | caveats).values():
        print(sentence)
    if calibration := calibration_of(policy.forecaster):
        print(calibration)


def _print_each_action(policy: "PolicyRecord", risk: "Risk", inputs: "Inputs", quantiles: Any) -> None:
    from fractile.envs.action_names import action_names

    (scores, candidates, chosen), mask = policy.scores(inputs, risk), inputs.mask
    shown = sorted(sorted(range(len(scores)), key=lambda action: action != chosen)[:_MAX_PRINTED_ACTIONS])
    names = action_names(policy.run, policy.task.actions)
    width = max(10, *(len(printable(names[action], 40)) for action in shown))
    print("\nPredicted quantiles of the discounted return at the first observation:")
    print(f"{'action':>{width}}" + "".join(f"{level:>10.0%}" for level in _LEVELS) + f"{'score':>12}")
    for action in shown:
        numbers = "".join(f"{value:>10.4g}" for value in quantiles[action]) + f"{scores[action]:>12.5g}"
        note = (
            "  chosen" * bool(action == chosen) if candidates is None or candidates[0, action] else "  not in the logs"
        )
        row = numbers + note if mask is None or mask[0, action] else f"{'illegal':>10}"
        print(f"{printable(names[action], 40):>{width}}{row}")
    print(f"The policy takes the best score, which is {policy.score_meaning(risk)}, by the agent's own head.")
