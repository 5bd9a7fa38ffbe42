"""The settings of a whole run."""

import math
from dataclasses import dataclass
from typing import Any

from fractile.config.settings.fields import MAX_STEPS, setting
from fractile.config.settings.limits import Limit, parse_limits

MAX_SEED = 2**32 - 1
MIN_FORECAST_STEPS, MOST_FORECAST_STEPS = 100, 200_000
FORECAST_SHARE = 0.2
PERIODS = ("log", "eval", "checkpoint")
CHANNELS_FIRST = {"auto": None, "first": True, "last": False}


@dataclass(frozen=True)
class TrainingSettings:
    """Training"""

    agent: str = setting("qrdqn", "The preset to start from. `fractile agents` lists them.")
    recipe: str = setting("default", "Where the settings not given come from.", choices=("default", "published"))
    steps: int = setting(100_000, "Environment steps, summed over all envs and rounded up to fit them.", 1, MAX_STEPS)
    minutes: float = setting(
        0.0, "A budget of wall time for the whole run, forecasts included. 0: none.", 0, 1e6, affects_learning=False
    )
    plateau_steps: int = setting(
        0,
        "Settle and end once the score has not risen for so many steps, and for a quarter of the run. steps is then a "
        "ceiling. 0: never.",
        0,
        MAX_STEPS,
        affects_learning=False,
    )
    seed: int = setting(0, "Seed of every random choice.", 0, MAX_SEED)
    steps_per_update: float = setting(4.0, "Environment steps for each update. It may be below 1.", 1 / 256, 10_000)
    warmup_steps: int = setting(1_000, "Steps of play before the first update.", 0, MAX_STEPS)
    quick_compile: bool = setting(
        False, "Skip XLA's optimisations: a quicker start, and updates several times slower.", affects_learning=False
    )
    limits: tuple[str, ...] = setting(
        (), "Bounds on the mean of an episode's sum of a number in info, such as 'outage<=0.05'.", texts=True
    )


@dataclass(frozen=True)
class StartSettings:
    """Starting from a policy, a rule or logs"""

    init_from: str = setting("", "A run or a saved policy whose weights to start from, or a rule as module:name.")
    warmup_policy: str = setting(
        "random", "Warm-up's policy: random, the agent's own, or init_from's rule.", choices=("random", "own", "rule")
    )
    rule_epsilon: float = setting(0.1, "Share of the rule's actions that are changed at random, to learn from.", 0, 1)
    pretraining_updates: int = setting(
        0, "Updates on the warm-up's play, or with live on the dataset, before the agent acts by them.", 0, 10_000_000
    )
    dataset: str = setting("", "A local Minari dataset to learn from, in place of acting.")
    held_out: float = setting(0.0, "Share of the dataset's episodes that only judge the learning.", 0, 0.9)
    live: bool = setting(False, "Go on from the dataset to play in the environment. Its logs stay in every batch.")
    logs_share: float = setting(0.25, "With live, the share of each batch that is from the dataset.", 0.01, 0.9)
    logs_capacity: int = setting(0, "With live, the slots that hold the dataset. The run sets it.", 0, MAX_STEPS)


@dataclass(frozen=True)
class EnvironmentSettings:
    """Environment"""

    env: str = setting("", "The environment's id.")
    env_kwargs: dict[str, Any] = setting({}, "Arguments of the environment's constructor, as NAME=VALUE.")  # noqa: RUF009
    wrappers: tuple[str, ...] = setting(
        (), "Wrappers to put round an environment that is given by id, as module:name, innermost first.", texts=True
    )
    ignore_obs: tuple[str, ...] = setting(
        (), "Keys of a Dict observation to leave out. Join nested ones by dots.", texts=True
    )
    envs: int = setting(1, "Environments that step side by side.", 1, 16_384)
    workers: int = setting(0, "Processes that step them, for slow environments.", 0, 256, affects_learning=False)
    overlap: bool = setting(
        False, "Play on during an update, with the weights from before it. A JAX environment never does."
    )
    frame_stack: int = setting(1, "Observations that the agent sees at once.", 1, 64)
    frame_padding: str = setting("repeat", "What fills a stack at an episode's start.", choices=("repeat", "zeros"))
    channels: str = setting("auto", "Where images have their channel axis.", choices=tuple(CHANNELS_FIRST))


@dataclass(frozen=True)
class GameSettings:
    """Atari and MinAtar"""

    sticky_actions: float = setting(0.0, "Chance that the game repeats the previous action.", 0, 1)
    full_action_space: bool = setting(False, "All 18 Atari actions, in place of the game's own set.")
    life_loss_terminal: bool = setting(False, "Learning treats a lost Atari life as an end. The game goes on.")
    max_episode_frames: int = setting(108_000, "Atari frames after which an episode is truncated.", 4, MAX_STEPS)
    noop_max: int = setting(30, "An Atari episode starts with fewer idle frames than this.", 0, 1_000)
    fire_reset: bool = setting(False, "Press FIRE when an Atari game starts.")
    frame_size: int = setting(84, "Side of an Atari frame, in pixels.", 10, 210)


@dataclass(frozen=True)
class TandemSettings:
    """Tandem"""

    passive_agent: str = setting("", "Adds a learner, by preset name, that learns from the same batches.")
    passive_updates: int = setting(1, "Passive updates for each active one.", 1, 256)
    passive_own_share: float = setting(0.0, "Share of the passive learner's batch that it played itself.", 0, 1)
    tied_layers: int = setting(0, "First layers that the passive learner copies after every update.", 0, 128)
    fork_step: int = setting(
        0, "Step at which the passive learner becomes a copy of the active. 0: never.", 0, MAX_STEPS
    )
    after_fork: str = setting(
        "continue",
        "freeze_policy stops the active learner's updates; freeze_data also stops adding to the replay.",
        choices=("continue", "freeze_policy", "freeze_data"),
    )


def _period(help: str) -> Any:
    return setting(0, f"Steps between {help}. 0: only at the end.", 0, MAX_STEPS, affects_learning=False)


@dataclass(frozen=True)
class RecordSettings:
    """Logs, evaluation, forecasts and checkpoints (these never affect learning)"""

    log_period_steps: int = _period("rows of the log")
    eval_period_steps: int = _period("evaluations")
    checkpoint_period_steps: int = _period("checkpoints")
    growing_periods: tuple[str, ...] = setting(
        (),
        "Which of those periods double as the run's length does: log, eval, checkpoint.",
        texts=True,
        affects_learning=False,
    )
    eval_episodes: int = setting(10, "Episodes per evaluation. 0: none at all.", 0, 1_000_000, affects_learning=False)
    eval_epsilon: float = setting(0.0, "Chance of a random action in evaluation.", 0, 1, affects_learning=False)
    eval_max_steps: int = setting(
        10_000, "Steps after which an evaluation episode is cut short.", 1, MAX_STEPS, affects_learning=False
    )
    eval_share: float = setting(
        0.0,
        "Where no episode ends, the share of a run's steps that evaluation takes. 0: eval_max_steps alone decides.",
        0,
        100,
        affects_learning=False,
    )
    keep_best: bool = setting(
        False, "The run's policy is its best evaluated one, if that clearly beats the latest.", affects_learning=False
    )
    check_episodes: int = setting(
        0,
        "Fresh episodes on which the policy must meet its limits. 0: as many as suit the run's length.",
        0,
        100_000_000,
        affects_learning=False,
    )
    forecast_steps: int = setting(
        0,
        "Steps played after training, with the policy frozen, to fit and check its forecasts. 0: none.",
        0,
        2_000_000,
        affects_learning=False,
    )
    forecast_share: float = setting(
        0.0, "They are at most this share of the steps in training. 0: no such limit.", 0, 100, affects_learning=False
    )
    stop_at_return: float = setting(
        math.inf, "Stop once an evaluation's mean return reaches this. inf: never.", -math.inf, affects_learning=False
    )
    stop_patience: int = setting(
        0,
        "Stop after this many evaluations in a row that set no record. 0: never.",
        0,
        MAX_STEPS,
        affects_learning=False,
    )
    stop_overfit: float = setting(
        0.1,
        "Stop once held_out/ratio has risen by this share above its lowest. 0: never.",
        0,
        1e6,
        affects_learning=False,
    )
    info_keys: tuple[str, ...] = setting(
        (),
        "Numbers in info to log at each episode's end. is_success is logged unasked.",
        texts=True,
        affects_learning=False,
    )
    action_names: tuple[str, ...] = setting(
        (), "A name for each action, for tables and pictures.", texts=True, affects_learning=False
    )


RUN_GROUPS = (TrainingSettings, StartSettings, EnvironmentSettings, GameSettings, TandemSettings, RecordSettings)


@dataclass(frozen=True)
class RunSettings(RecordSettings, TandemSettings, GameSettings, EnvironmentSettings, StartSettings, TrainingSettings):
    @property
    def is_offline(self) -> bool:
        return bool(self.dataset) and not self.live

    @property
    def sizes_itself(self) -> bool:
        """Whether the clock or the scores may end it before `steps`."""
        return bool(self.minutes or self.plateau_steps)

    @property
    def parsed_limits(self) -> tuple[Limit, ...]:
        return parse_limits(self.limits)

    @property
    def cost_keys(self) -> tuple[str, ...]:
        return tuple(limit.key for limit in self.parsed_limits)


def most_steps(steps_per_update: float, passive_updates: int = 1) -> int:
    """Updates are counted in 32 bits too."""
    return min(MAX_STEPS, int(2e9 * steps_per_update / passive_updates))


def usual_forecast_steps(steps: int) -> int:
    """A fifth of a run's steps keeps a slow environment's added time to a fifth too."""
    share = min(int(FORECAST_SHARE * steps), MOST_FORECAST_STEPS)
    return share if share >= MIN_FORECAST_STEPS else 0
