"""The settings that follow from a dataset."""

from fractile.config.presets.layers import Layers, Values
from fractile.config.settings.flat import Settings
from fractile.config.settings.run import RunSettings
from fractile.errors import FractileError, warn
from fractile.offline.datasets.dataset import Dataset
from fractile.offline.datasets.held_out import can_hold_out


def demanded(given: Values, dataset: Dataset) -> Layers:
    if given.get("envs", 1) != 1:
        raise FractileError("Nothing acts in a run on a dataset, so envs must be 1.")
    found = Layers.of({"envs": 1, "warmup_steps": 0}, "nothing acts in a run on a dataset")
    if given.get("recipe", "default") != "default":
        return found
    steps = min(max(30_000, 2 * dataset.transitions), 1_000_000)
    return found | Layers.of({"steps": steps}, "twice the dataset's steps, from 30,000 to a million")


def capacity(run: RunSettings, given: Values, dataset: Dataset) -> Layers:
    slots = dataset.slots(run.frame_stack)
    if run.live:
        if given.get("logs_capacity", slots) < slots:
            raise FractileError(
                f"It takes a logs_capacity of {slots:,} to hold {dataset.name}. Leave that setting out."
            )
        return Layers.of({"logs_capacity": slots}, "the dataset's size")
    if min(given.get(name, slots) for name in ("replay_capacity", "passive_replay_capacity")) < slots:
        raise FractileError(f"It takes a replay_capacity of {slots:,} to hold {dataset.name}. Leave that setting out.")
    return Layers.of({"replay_capacity": slots}, "the replay holds the whole dataset")


def from_content(settings: Settings, given: Values, dataset: Dataset) -> Layers:
    """This reads the dataset, so check first that it fits in memory."""
    held_out = Layers.of(_held_out(settings.run, given, dataset), "the dataset has too few episodes")
    return held_out | Layers.of(_centring(settings, dataset), "a constant in the dataset's rewards is taken out")


def _held_out(run: RunSettings, given: Values, dataset: Dataset) -> Values:
    if not run.held_out or can_hold_out(dataset, run.held_out):
        return {}
    problem = f"{dataset.name.capitalize()} has {dataset.episodes:,} episodes, which is too few to hold some out"
    if "held_out" in given:
        raise FractileError(f"{problem}. Raise held_out, or set it to 0.")
    warn(f"{problem}. So nothing stops the run from learning them by heart.")
    return {"held_out": 0.0}


def _centring(settings: Settings, dataset: Dataset) -> Values:
    """Reward centring, where all episodes have one length. A constant in the rewards then changes no action's rank."""
    learners = settings.learners.values()
    if settings.run.recipe != "default" or any(own.clip_rewards or own.episode_risk != "none" for own in learners):
        return {}
    steps = dataset.outcomes.episode_steps()
    if steps is None or (steps == 0 and any(own.gamma == 1 for own in learners)):
        return {}
    return {"reward_offset": dataset.outcomes.central_reward(), "episode_steps": steps}
