"""`fractile train`."""

import argparse
import contextlib
import gc
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from fractile.cli.setting_flags import add_setting_flags, given_settings
from fractile.config.settings.flat import cleaned
from fractile.errors import quoted

NAME = "train"
HELP = "Train an agent. The same command resumes, and a larger --steps extends the run."


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.usage = "%(prog)s [ENV] [--dataset ID] [--agent NAME] [--steps N] [--out DIR] [--SETTING VALUE ...]"
    parser.epilog = (
        "A recipe for the environment gives every setting that you do not. Each setting from Network on has a twin for "
        "the passive learner, such as --passive-learning-rate."
    )
    parser.add_argument(
        "environment", nargs="?", metavar="ENV", help="CartPole-v1, MinAtar/Breakout-v0, ALE/Pong-v5 or module:Env-v0."
    )
    parser.add_argument("--out", metavar="DIR", help="The run folder. By default, one under runs/.")
    parser.add_argument("--config", metavar="FILE", help="A TOML file of settings. Flags override it.")
    parser.add_argument("--dry-run", action="store_true", help="Print the resolved settings and why, and do not train.")
    add_setting_flags(parser)


def run(arguments: argparse.Namespace) -> None:
    settings = cleaned(given_settings(arguments))

    with _lasting_objects():
        from dataclasses import replace

        from fractile.policies.policy import record_of
        from fractile.training.launch import dry_run
        from fractile.training.progress import ProgressBar
        from fractile.training.request import Request
        from fractile.training.train import calibration_lines, train_as_requested

    request = Request.of(arguments.environment, settings.pop("agent", None), settings, arguments.config)
    request = replace(request, out=arguments.out or _default_folder(request.given))
    if arguments.dry_run:
        print(dry_run(request), end="")
        return
    finished = train_as_requested(request, (), ProgressBar())
    print(f"Trained for {finished.steps:,} steps. The run is in {finished.folder}")
    if finished.settings["held_out"]:
        print(f"To see what its policy is worth: fractile estimate {quoted(str(finished.folder))}")
    if finished.settings["limits"]:
        print(record_of(finished.policy).check_text())
    row = finished.metrics[-1] if finished.metrics and not finished.settings["limits"] else {}
    for name, value in row.items():
        low, high = row.get(f"{name}_low"), row.get(f"{name}_high")
        interval = "" if low is None or high is None else f" (95% interval: {low:.6g} to {high:.6g})"
        if name.endswith("eval/reward_per_step"):
            print(f"{name}: {value:.6g}, in {finished.settings['eval_episodes']} episodes that were all cut short")
        if name.endswith("eval/return") and name.replace("return", "reward_per_step") not in row:
            print(f"{name}: {value:.6g}, the mean of {finished.settings['eval_episodes']} episodes{interval}")
        if name.endswith("eval/objective"):
            aim = finished.settings["passive_" * name.startswith("passive") + "episode_risk"]
            print(f"{name}: {value:.6g}, their {aim}{interval}")
    for line in calibration_lines(finished):
        print(line)


@contextlib.contextmanager
def _lasting_objects() -> Iterator[None]:
    """What imports make is never garbage. So the collector need not search it, now or later."""
    gc.disable()
    try:
        yield
    finally:
        gc.freeze()
        gc.enable()


def _default_folder(given: dict[str, Any]) -> Path:
    words = [given.get(name) for name in ("env", "agent", "dataset")] + [f"seed{given.get('seed', 0)}"]
    return Path("runs") / re.sub(r"[^\w.-]+", "-", "-".join(filter(None, words)))
