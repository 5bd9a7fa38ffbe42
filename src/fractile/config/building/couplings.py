"""From a tandem's settings to what binds its two learners."""

from fractile.agents.couplings import Coupling, Fork, Freeze, Tie
from fractile.agents.learner import Learner
from fractile.config.settings.flat import Settings
from fractile.errors import FractileError
from fractile.maths.schedules import UpdateSchedule
from fractile.networks.architecture import Architecture, Role
from fractile.networks.network import Network


def build_couplings(settings: Settings, learners: dict[str, Learner], schedule: UpdateSchedule) -> tuple[Coupling, ...]:
    run, architectures = settings.run, [learner.architecture for learner in learners.values()]
    couplings: list[Coupling] = []
    if run.fork_step:
        active, passive = ((learners[name].architecture.shapes, own.reading) for name, own in settings.learners.items())
        if active != passive:
            raise FractileError(
                "fork_step copies the active network into the passive one, and they differ. Give both the same head, "
                "layers and normalisation."
            )
        if run.after_fork == "freeze_data" and run.fork_step < run.envs:
            raise FractileError(f"freeze_data would leave the replay empty. Raise fork_step to at least {run.envs}.")
        couplings.append(Fork("active", "passive", schedule.updates_due(run.fork_step)))
    if run.after_fork != "continue":
        couplings.append(Freeze("active", schedule.updates_due(run.fork_step)))
    if run.tied_layers:
        couplings.append(Tie("active", "passive", _tied_names(run.tied_layers, *architectures)))
    return tuple(couplings)


def _tied_names(layers: int, ours: Architecture[Network], theirs: Architecture[Network]) -> tuple[str, ...]:
    alike = {name for name, shape in ours.shapes.items() if theirs.shapes.get(name) == shape}
    first: list[list[str]] = []
    for names, other_names in zip(_hidden_layers(ours), _hidden_layers(theirs)):
        if names != other_names or not alike.issuperset(names):
            break
        first.append(names)
    if layers > len(first):
        raise FractileError(
            f"tied_layers is {layers}, and the two learners have only {len(first)} first layers alike. "
            "The output layer is never tied. Lower tied_layers, or give both the same network."
        )
    tied = {name for names in first[:layers] for name in names}
    tied |= {name.replace(".advantage.", ".value.") for name in tied}  # Dueling's two streams lie side by side.
    return tuple(sorted(name for name in alike if name in tied or name.startswith("scales.obs.")))


def _hidden_layers(architecture: Architecture[Network]) -> list[list[str]]:
    """The names of each layer's arrays, from the input on, without the outputs."""
    layers: dict[str, list[str]] = {}
    for name in architecture.shapes:
        if ".output." not in name:
            layers.setdefault(name.rpartition(".")[0], []).append(name)
    return [names for names in layers.values() if any(architecture.roles[name] is Role.VALUES for name in names)]
