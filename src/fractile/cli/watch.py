"""`fractile watch`."""

import argparse
import os

from fractile.cli import stored
from fractile.config.settings.fields import Rule, checked_number
from fractile.errors import warn

NAME = "watch"
HELP = "Write a GIF of one episode, beside each action's predicted return distribution."
_MAX_STEPS = 2_000  # The GIF's frames are all in memory while it is written.


def add_arguments(parser: argparse.ArgumentParser) -> None:
    stored.add_policy_arguments(parser)
    stored.add_environment_arguments(parser)
    stored.add_risk_argument(parser)
    parser.add_argument("--out", default="play.gif", metavar="FILE", help="By default play.gif.")
    parser.add_argument("--seed", default=0, metavar="N", help="The same seed gives the same episode.")
    parser.add_argument("--epsilon", metavar="X", help="Chance of a random action. By default, the run's eval_epsilon.")
    parser.add_argument(
        "--max-steps", default=500, metavar="N", help=f"Where to stop. By default 500, and at most {_MAX_STEPS:,}."
    )


def run(arguments: argparse.Namespace) -> None:
    max_steps = checked_number("max_steps", arguments.max_steps, int, Rule("", 1, _MAX_STEPS))
    render_without_a_screen()

    from fractile.policies.caveats import risk_caveats, source_caveats
    from fractile.policies.policy import record_of
    from fractile.reports.output import checked_output
    from fractile.reports.plots.video import record_video, write_gif
    from fractile.training.evaluation.evaluate import protocol_for

    path, policy = checked_output(arguments.out, (".gif",)), record_of(stored.stored_policy(arguments))
    protocol = protocol_for(policy, arguments.seed, arguments.risk, arguments.epsilon, max_steps)
    video = record_video(policy, protocol, stored.env_choice(arguments))
    write_gif(video, path)
    for sentence in (source_caveats(policy) | risk_caveats(policy, protocol.risk)).values():
        warn(sentence)
    if video.cut_short:
        warn(f"The episode was cut short at {max_steps:,} steps. --max-steps can be up to {_MAX_STEPS:,}.")
    print(f"Wrote {path}: {len(video.steps):,} steps, with a return of {video.score:.6g}")


def render_without_a_screen() -> None:
    """Gymnasium draws with pygame, which would otherwise greet the user and look for a display and a sound card."""
    for name, value in {
        "PYGAME_HIDE_SUPPORT_PROMPT": "1",
        "SDL_VIDEODRIVER": "dummy",
        "SDL_AUDIODRIVER": "dummy",
    }.items():
        os.environ.setdefault(name, value)
