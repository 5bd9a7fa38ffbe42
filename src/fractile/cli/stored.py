"""The arguments of every command that plays a stored run."""

import argparse
from typing import TYPE_CHECKING, Any

from fractile.cli.setting_flags import named_values
from fractile.errors import FractileError, users_path

if TYPE_CHECKING:
    from fractile.policies.policy import Policy
    from fractile.training.evaluation.evaluate import EnvChoice


def add_policy_arguments(parser: argparse.ArgumentParser, or_a_rule: bool = False) -> None:
    if or_a_rule:
        parser.add_argument("--rule", metavar="MODULE:NAME", help="A function of your own, in place of a run.")
        add_against_argument(parser)
    parser.add_argument("run", nargs="?" if or_a_rule else None, metavar="RUN", help="A run folder, or a saved policy.")
    parser.add_argument("--learner", default="active", metavar="NAME", help="active or, in a tandem run, passive.")
    add_best_arguments(parser)
    parser.add_argument(
        "--agent", metavar="MODULE:NAME", help="Your fractile.Agent, if it had its own torso, core, head or risk."
    )


def add_against_argument(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--against", metavar="MODULE:NAME", help="A rule, or a run, to take the gain over.")


def add_best_arguments(parser: argparse.ArgumentParser) -> None:
    group = parser.add_mutually_exclusive_group()
    group.add_argument("--best", action="store_const", const=True, help="The best evaluated policy, however close.")
    group.add_argument(
        "--latest",
        action="store_const",
        const=False,
        dest="best",
        help="The latest policy, even if the run kept another.",
    )


def add_environment_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--env", metavar="ENV", help="The environment, where it is not the run's own built-in id.")
    parser.add_argument(
        "--env-kwargs", nargs="+", action="extend", metavar="NAME=VALUE", help="Arguments of its constructor."
    )
    parser.add_argument(
        "--wrappers", nargs="*", action="extend", metavar="MODULE:NAME", help="The run's wrappers again, if it had any."
    )


def add_risk_argument(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--risk", metavar="SPEC", help="A risk measure, such as cvar:0.25, in place of the run's.")
    parser.add_argument("--episode-risk", metavar="SPEC", help="Another level or goal of the run's episode_risk.")


def stored_policy(arguments: argparse.Namespace) -> "Policy":
    from fractile.policies.policy import Policy, record_of
    from fractile.training.storage.load import load

    policy = load(arguments.run, learner=arguments.learner, best=arguments.best, agent=arguments.agent)
    return Policy(record_of(policy).aimed(arguments.episode_risk))


def policy_or_rule(arguments: argparse.Namespace) -> Any:
    from fractile.policies.rules import named_rule

    if (arguments.run is None) == (arguments.rule is None):
        raise FractileError("Give either RUN, a run folder, or a rule with --rule module:function.")
    return stored_policy(arguments) if arguments.rule is None else named_rule(arguments.rule)


def opponent(arguments: argparse.Namespace) -> Any:
    """What --against names, if anything."""
    from fractile.policies.rules import named_rule
    from fractile.training.storage.load import load

    if (name := arguments.against) is None:
        return None
    return load(name) if users_path(name, "--against").exists() else named_rule(name)


def env_choice(arguments: argparse.Namespace) -> "EnvChoice":
    from fractile.training.evaluation.evaluate import EnvChoice

    wrappers = arguments.wrappers and ",".join(arguments.wrappers)
    return EnvChoice(arguments.env, named_values(arguments.env_kwargs) if arguments.env_kwargs else {}, wrappers)
