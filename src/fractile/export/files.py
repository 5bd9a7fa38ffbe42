"""Writes a policy's ONNX file, once it has been checked."""

import json
import os
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from fractile.config.settings.fields import Rule, checked_number
from fractile.errors import FractileError, Location, import_extra, users_path, warn
from fractile.policies.caveats import NOVEL, limit_caveats, quantiles_with_caveats, risk_caveats, source_caveats
from fractile.policies.policy import GivenRisk, Policy, record_of
from fractile.system.outputs import replacing

if TYPE_CHECKING:
    from fractile.export.model import Port

LEVELS = tuple(step / 20 for step in range(1, 20))
MAX_LEVELS = 1_024


def export(
    trained: Policy, out: Location, risk: GivenRisk = None, levels: Sequence[Any] = LEVELS, names: bool = True
) -> tuple[list["Port"], list["Port"]]:
    """Gives the file's inputs and outputs. An earlier file stays until the new one is whole."""
    for module in ("onnx", "onnxruntime"):
        import_extra(module, "onnx", "Exporting a policy")
    from fractile.export.checking import check_agrees, random_inputs
    from fractile.export.model import input_ports, output_ports, policy_model, state_ports

    policy = record_of(trained)
    path, measure = users_path(out, "--out"), policy.risk(risk)
    if os.path.isdir(path) or (os.path.exists(path) and path.suffix.lower() != ".onnx"):  # noqa: PTH110, PTH112
        raise FractileError(f"{path} exists and is not an ONNX file. Give a name such as policy.onnx.")
    if not 0 < len(levels) <= MAX_LEVELS:
        raise FractileError(f"Give from 1 to {MAX_LEVELS:,} levels, not {len(levels):,}.")
    levels = [checked_number("Each level", level, float, Rule("", 0, 1)) for level in levels]
    found = quantiles_with_caveats(policy, policy.at_start(random_inputs(policy)[0]), levels)[1]
    found.pop(NOVEL, None)  # That is about the random observations.
    caveats = list(
        (limit_caveats(policy, measure) | source_caveats(policy) | risk_caveats(policy, measure) | found).values()
    )
    if "obs_rms.mean" in policy.statistics:
        caveats.append("The inputs are observations as NormalizeObservation gives them. The file does not normalise.")
    model = policy_model(policy, measure, levels, caveats, names)
    content, metadata = model.SerializeToString(), {own.key: json.loads(own.value) for own in model.metadata_props}
    check_agrees(content, policy, measure, levels)
    with replacing(path) as file, replacing(path.with_name(f"{path.name}.json")) as beside:
        file.write(content)
        beside.write(json.dumps(metadata, indent=1).encode())  # Some runtimes cannot read a model's own.
    for sentence in caveats:
        warn(sentence)
    return input_ports(policy) + state_ports(policy), output_ports(policy, measure, levels, names)
