"""Which of XLA's options suit a run. They depend only on the active learner, so a passive one changes no result."""

import math

from fractile.agents.agent import PureAgent
from fractile.config.presets.layers import Layers, Values
from fractile.config.settings.flat import Settings
from fractile.kernels import xla_options
from fractile.kernels.xla_options import Options
from fractile.training.memory_budget import rows_per_transition

_WORK_OF_A_TRIAL = 2_500_000_000  # Unoptimised code loses about 2 seconds on so much, and saves more in compiling.


def compiler_options(agent: PureAgent, settings: Settings) -> tuple[Options, Options]:
    """For the training loop, and for code that seldom runs."""
    if settings.run.quick_compile:
        return (xla_options.quick_options(),) * 2
    active, (rows, weights) = settings.learners["active"], _size_of_update(agent, settings)
    work = math.inf if _convolves(agent) else rows * weights
    training = xla_options.training_options(active.precision, rows > active.batch_size, work)
    return training, xla_options.seldom_options(rows * weights)


def for_a_trial(agent: PureAgent, settings: Settings, given: Values) -> Layers:
    """Only a run whose warm-up was cut is one. Any other may be extended, and must then equal a longer run."""
    run, (rows, weights) = settings.run, _size_of_update(agent, settings)
    is_cut = run.recipe == "default" and "warmup_steps" not in given and run.warmup_steps == run.steps // 2
    updates = (run.steps - run.warmup_steps) / run.steps_per_update + run.pretraining_updates
    is_trial = is_cut and not _convolves(agent) and updates * rows * weights <= _WORK_OF_A_TRIAL
    return Layers.of({"quick_compile": is_trial}, "the run is so short that optimising would take longer")


def _size_of_update(agent: PureAgent, settings: Settings) -> tuple[int, int]:
    active, architecture = settings.learners["active"], agent.learners["active"].architecture
    rows = active.batch_size * rows_per_transition(architecture.skeleton.head, active)
    return rows, sum(array.size for array in architecture.shapes.values())


def _convolves(agent: PureAgent) -> bool:
    """A convolution uses each weight many times."""
    return bool(getattr(agent.learners["active"].architecture.skeleton.torso, "images", None))
