"""`fractile export`."""

import argparse

from fractile.cli import stored

NAME = "export"
HELP = "Write a stored policy as an ONNX file, which runs without JAX or fractile."


def add_arguments(parser: argparse.ArgumentParser) -> None:
    stored.add_policy_arguments(parser)
    parser.add_argument("--out", default="policy.onnx", metavar="FILE", help="By default, policy.onnx.")
    stored.add_risk_argument(parser)
    parser.add_argument(
        "--levels", nargs="+", metavar="X", help="Levels of the quantiles. By default 0.05, 0.1 and so on to 0.95."
    )
    parser.add_argument(
        "--no-action-names",
        action="store_true",
        help="Leave out the output action_name, for a runtime with no strings.",
    )


def run(arguments: argparse.Namespace) -> None:
    from fractile.export.files import LEVELS, export

    levels = " ".join(arguments.levels).strip("[]").replace(",", " ").split() if arguments.levels else LEVELS
    inputs, outputs = export(
        stored.stored_policy(arguments), arguments.out, arguments.risk, levels, not arguments.no_action_names
    )
    print(
        f"Wrote {arguments.out}, and its metadata as {arguments.out}.json. Under onnxruntime it agrees with the policy."
    )
    for heading, ports in (("Inputs", inputs), ("Outputs", outputs)):
        print(f"{heading}:", *ports, sep="\n  ")
