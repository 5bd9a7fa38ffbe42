"""`fractile report`."""

import argparse

from fractile.cli import stored
from fractile.cli.watch import render_without_a_screen

NAME = "report"
HELP = "Write one HTML page with the learning curves of runs, and the distributions that they learned."


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("runs", nargs="+", metavar="RUN", help="Run folders, or folders of them, such as a sweep's.")
    parser.add_argument("--out", default="report.html", metavar="FILE", help="By default report.html.")
    parser.add_argument("--baseline", metavar="FILE", help="A CSV file of published scores, such as agent,env,mean.")
    parser.add_argument("--learner", choices=("active", "passive"), help="Whose predictions to show. By default, both.")
    stored.add_best_arguments(parser)
    parser.add_argument("--agent", metavar="MODULE:NAME", help="Your fractile.Agent, for runs with parts of your own.")
    parser.add_argument("--dataset", metavar="ID", help="Logs to estimate the policies from. By default, a run's own.")
    stored.add_against_argument(parser)
    stored.add_environment_arguments(parser)


def run(arguments: argparse.Namespace) -> None:
    render_without_a_screen()

    from fractile.config.agent_spec import named_agent
    from fractile.reports.output import checked_output
    from fractile.reports.page.details import Play
    from fractile.reports.page.report import write_report

    path = checked_output(arguments.out, (".html", ".htm"), read=arguments.baseline)
    agent, against = named_agent(arguments.agent), stored.opponent(arguments)
    play = Play(arguments.learner, arguments.best, agent, stored.env_choice(arguments), against)
    write_report(arguments.runs, path, arguments.baseline, play, (arguments.dataset or "").strip())
    print(f"Wrote {path}")
