"""`fractile import`."""

import argparse

NAME = "import"
HELP = "Read a CSV, Parquet or Excel table with a row for each past decision, and write it as a Minari dataset."

_COLUMNS = {
    "episode": "Says which rows belong together. none: each row stands alone.",
    "action": "What was decided. Repeat it for several columns of numbers.",
    "reward": "What followed, of which more is better.",
    "cost": "In its place, a column of which less is better. The reward is its negative.",
    "terminated": "True where an episode ended. Without one, each ends at its last row.",
    "truncated": "True where an episode was cut short, as by a time limit.",
    "order": "Sorts an episode's rows, if they are not in order. none: they surely are.",
    "allowed": "Names the actions that each row allowed, with | between them. A policy keeps to those.",
    "propensity": "The chance that the logging rule gave the logged action. Estimates use it.",
    "cluster": "Says which episodes share a shock, such as a week or a shop.",
}
_LISTS = {
    "adjust": "Columns that an estimate must account for and a policy must not see, such as a date or a site.",
    "ignore": "Columns to leave out.",
    "numbers": "Columns to keep as numbers, whatever they look like.",
    "categories": "Columns to keep as categories, whatever they look like.",
}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.epilog = (
        "Columns called episode, action, reward, terminated and truncated need no flag. The policy sees all the others."
    )
    parser.add_argument("table", metavar="TABLE", help="A .csv, .tsv, .csv.gz, .xlsx or Parquet file.")
    parser.add_argument("--dataset", required=True, metavar="ID", help="A new id, such as plant/march-v0.")
    for name, text in _COLUMNS.items():
        parser.add_argument(f"--{name}", action="append" if name == "action" else "store", metavar="COL", help=text)
    for name, text in _LISTS.items():
        parser.add_argument(f"--{name}", nargs="+", action="extend", metavar="COL", help=text)
    parser.add_argument("--continuous", action="store_true", help="The action is an amount, and not one of a few.")
    parser.add_argument("--decimal", metavar="MARK", help=". or , where the table does not make it clear.")
    parser.add_argument(
        "--drop-incomplete", action="store_true", help="Cut an episode short at a missing action or reward."
    )
    parser.add_argument("--encoding", metavar="NAME", help="Of a text file that is not Unicode, such as cp1252.")


def run(arguments: argparse.Namespace) -> None:
    from fractile.offline.importing import import_table

    given = {
        name: getattr(arguments, name)
        for name in (*_COLUMNS, *_LISTS, "decimal", "drop_incomplete", "continuous", "encoding")
    }
    options = {name: value for name, value in given.items() if value is not None}
    print(import_table(arguments.table, arguments.dataset.strip(), **options))
