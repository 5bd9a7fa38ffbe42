"""`fractile collect`."""

import argparse
import contextlib
import statistics

from fractile.cli import stored

NAME = "collect"
HELP = "Play a stored policy, and write its steps as a Minari dataset."


def add_arguments(parser: argparse.ArgumentParser) -> None:
    stored.add_policy_arguments(parser)
    parser.add_argument("--steps", required=True, metavar="N", help="The dataset has exactly this many.")
    parser.add_argument("--dataset", required=True, metavar="ID", help="A new id, such as cartpole/expert-v0.")
    stored.add_environment_arguments(parser)
    stored.add_risk_argument(parser)
    parser.add_argument("--seed", default=0, metavar="N", help="The same seed gives the same dataset.")
    parser.add_argument("--epsilon", metavar="X", help="Chance of a random action. By default, the run's eval_epsilon.")
    parser.add_argument("--max-steps", metavar="N", help="Truncates episodes. By default, the run's eval_max_steps.")


def run(arguments: argparse.Namespace) -> None:
    from fractile.offline.collecting import collect
    from fractile.training.progress import ProgressBar

    policy, dataset_id = stored.stored_policy(arguments), arguments.dataset.strip()
    options = {name: getattr(arguments, name) for name in ("env", "seed", "risk", "epsilon", "max_steps")}
    choice = stored.env_choice(arguments)
    with contextlib.closing(ProgressBar()) as bar:
        options |= {"env_kwargs": choice.kwargs, "wrappers": choice.wrappers, "on_progress": bar.update}
        result = collect(policy, dataset_id, arguments.steps, **options)
    print(f"Wrote {result.steps:,} steps in {result.episodes:,} episodes to {result.path}")
    if result.returns:
        print(f"Mean return {statistics.fmean(result.returns):.6g} over {len(result.returns):,} whole episodes")
