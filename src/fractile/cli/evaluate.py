"""`fractile eval`."""

import argparse
import json
from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, Any

from fractile.cli import stored
from fractile.config.settings.flat import cleaned
from fractile.config.settings.limits import Limit, parse_limits
from fractile.config.settings.run import GameSettings, RunSettings
from fractile.errors import printable

if TYPE_CHECKING:
    from fractile.maths.risk import Risk
    from fractile.policies.record import PolicyRecord
    from fractile.timestep import Inputs
    from fractile.training.evaluation.result import Evaluation

NAME = "eval"
HELP = "Play a stored policy or a rule, and print its score and the quantiles that it predicts."
_LEVELS = (0.1, 0.25, 0.5, 0.75, 0.9)
_CVAR_LEVELS = (0.05, 0.1, 0.25)
_MAX_PRINTED_ACTIONS = 20
_MOST_EPISODES = 2_000


def add_arguments(parser: argparse.ArgumentParser) -> None:
    stored.add_policy_arguments(parser, or_a_rule=True)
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
    from fractile.policies.record import PolicyRecord
    from fractile.training.evaluation.evaluate import evaluate, protocol_for, subject_of
    from fractile.training.evaluation.result import gain_text

    loaded = stored.policy_or_rule(arguments)
    subject = subject_of(loaded, arguments.episode_risk)
    policy = subject if isinstance(subject, PolicyRecord) else None
    settings, check = (policy.run, policy.check) if policy else (RunSettings(), None)
    env = arguments.env or settings.env
    given = ",".join(arguments.limits) if arguments.limits else settings.limits
    limits = parse_limits(cleaned({"limits": given})["limits"])
    usual = 10 if env.startswith("ALE/") else 100
    episodes = arguments.episodes or max(usual, min(check.episodes, _MOST_EPISODES) if check else 0)
    options = {name: getattr(arguments, name) for name in ("seed", "risk", "epsilon", "max_steps")}
    protocol = protocol_for(subject, **options)
    choice, info_keys = stored.env_choice(arguments), arguments.info_keys and ",".join(arguments.info_keys)
    options |= {"env_kwargs": choice.kwargs, "wrappers": choice.wrappers, "info_keys": info_keys, "limits": given}
    result = evaluate(loaded, choice.env, episodes, against=stored.opponent(arguments), **options)
    if arguments.json:
        record = _figures(result, limits) | {"env": env} | vars(protocol) | {"risk": str(protocol.risk)}
        print(json.dumps(record | (_facts(policy, arguments, env) if policy else {"rule": arguments.rule})))
        return
    if policy and policy.limits:
        print(policy.check_text())
        if check and check.failed:
            print(f"{check.remedy()} What follows is a new evaluation, which leaves that check as it is.")
        print()
    whose = f", by the {arguments.learner} learner" if policy and len(policy.settings.learners) > 1 else ""
    _print_scores(result, policy, limits, protocol.max_steps, whose)
    if result.against:
        print(f"\n{printable(arguments.against)}, on the same seeds:")
        _print_scores(result.against, policy, limits, protocol.max_steps)
        print(f"\n{gain_text(result, printable(arguments.against))}")
    if policy:
        _print_first_choice(policy, protocol.risk, result._first)


def _figures(result: "Evaluation", limits: Sequence[Limit]) -> dict[str, Any]:
    from fractile.policies.limit_check import standing

    returns, is_bounded = result.returns, len(result.returns) > 1
    record = {"mean": result.mean, "std": float(returns.std()), "returns": returns.tolist()}
    record |= {"interval": result.interval if is_bounded else None, "infos": result.info_means()}
    record |= {
        "quantiles": dict(zip(_LEVELS, result.quantiles(_LEVELS).tolist())),
        "cvar": {level: result.cvar(level) for level in _CVAR_LEVELS},
    }
    record |= {"lengths": result.lengths.tolist(), "cut_short": result.cut_short}
    record |= {"reward_per_step": result.reward_per_step}
    if result.objective:
        value, *ends = result.objective
        record |= {"objective": value, "objective_interval": ends if is_bounded else None}
    if limits:
        record["limits"] = {
            limit.key: dict(zip(("mean", "low", "high"), cost))
            | {"limit": str(limit), "bound": limit.bound, "standing": standing(limit, cost)}
            for limit, cost in zip(limits, result.limits.values())
        }
    if result.against:
        record |= {"against": _figures(result.against, limits), "gain": result.gain}
        record |= {"gain_interval": result.gain_interval if is_bounded else None}
    return record


def _facts(policy: "PolicyRecord", arguments: argparse.Namespace, env: str) -> dict[str, Any]:
    facts = {"learner": arguments.learner, "policy": "best" if arguments.best else "final", "steps": policy.step}
    facts |= {"episode_risk": str(policy.episode_risk)} if policy.episode_risk else {}
    return facts | _game_protocol(policy, env)


def _print_scores(
    result: "Evaluation", policy: "PolicyRecord | None", limits: Sequence[Limit], max_steps: int, whose: str = ""
) -> None:
    from fractile.policies.limit_check import cost_lines

    returns = result.returns
    extremes = f"from {returns.min():.6g} to {returns.max():.6g}"
    print(f"Mean return {result.mean:.6g} over {len(returns)} episodes ({extremes}){whose}")
    if result.cut_short == len(returns):
        print(f"Reward per step: {result.reward_per_step:.6g}. No episode ended within {max_steps:,} steps.")
    if len(returns) > 1:
        print(
            "95% interval of the mean: {:.6g} to {:.6g}.".format(*result.interval),
            f"Standard deviation: {returns.std():.4g}",
        )
        print("Quantiles of these returns:", _by_level(_LEVELS, result.quantiles(_LEVELS)))
        print("CVaR, the mean of the worst:", _by_level(_CVAR_LEVELS, map(result.cvar, _CVAR_LEVELS)))
        if policy and result.objective:
            value, low, high = result.objective
            print(f"Its objective, {policy.episode_risk}: {value:.6g}, with a 95% interval of {low:.6g} to {high:.6g}")
    for line in cost_lines(limits, result.limits):
        print(f"Mean {line}")
    for key, mean in result.info_means().items():
        print(f"Mean {printable(key)}: {mean:.6g}")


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
