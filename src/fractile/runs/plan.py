"""Everything about a run that is settled, and checked, before any file is written or any long work starts."""

import contextlib
from dataclasses import dataclass
from typing import Any

from fractile import agent_spec
from fractile.agents.agent import Agent
from fractile.envs.datasets import Dataset
from fractile.envs.sources import JaxSource, Source, open_source, stored_env
from fractile.errors import FractileError, warn
from fractile.presets.agents import preset_settings
from fractile.presets.build import build_agent
from fractile.presets.recipes import kind_of, recipe_note
from fractile.presets.resolve import Values, fresh_settings, resumed_settings
from fractile.runs import memory
from fractile.settings.flat import Settings
from fractile.settings.risk import parse_risk, warn_if_spread_is_understated
from fractile.settings.run import GameSettings, RunSettings
from fractile.storage.folder import RunFolder


@dataclass(frozen=True)
class Plan:
    settings: Settings
    agent: Agent
    source: Source
    dataset: Dataset | None = None  # To be read into the replay. A resumed run has it there already.
    recipe_note: str = ""  # A resumed run takes no recipe.


def fresh_plan(env: Any, given: Values, parts: agent_spec.Agent | None, stack: contextlib.ExitStack) -> Plan:
    if env is None:
        raise FractileError("Name an environment, as in `fractile train CartPole-v1`, or put env in the config file.")
    for name in (given.get("agent"), given.get("passive_agent") or None):
        if name is not None:
            preset_settings(name)
    source = stack.enter_context(contextlib.closing(open_source(env, given.get("env_kwargs", {}))))
    kind = source.game or kind_of(source.task(RunSettings()), given.get("channels", "auto"))
    dataset = Dataset(given["dataset"]) if given.get("dataset") else None
    settings = fresh_settings(given, kind, {})
    fitting = _demanded(settings.run, given, source, dataset) | _inherited(settings.run)
    settings = fresh_settings(given, kind, fitting)
    _check_environment_settings(settings.run, source)
    task = source.task(settings.run)
    agent = build_agent(settings, task, parts)
    capacities = [name for name in ("replay_capacity", "passive_replay_capacity") if name in given]
    if dataset:
        dataset.check_fits(task)
        memory.check_replay_fits(agent, f"It must hold all of {dataset.name}. Use a smaller one, or more memory.")
    elif not capacities and (share := memory.room_for_replay(agent) / memory.replay_bytes(agent)) < 1:
        capacity = max(1, int(0.8 * share * settings.learners["active"].replay_capacity))
        warn(f"The recipe's replay does not fit in memory, so replay_capacity is {capacity:,}.")
        settings = fresh_settings(given, kind, fitting | {"replay_capacity": capacity})
        agent = build_agent(settings, task, parts)
    memory.check_replay_fits(agent, f"Lower {' or '.join(capacities) or 'replay_capacity'}.")
    for learner in settings.learners.values():
        warn_if_spread_is_understated(parse_risk(learner.risk), learner.head, learner.kappa)
    if settings.run.warmup_steps >= settings.run.steps:
        warn(f"This run ends before it learns anything, since warmup_steps is {settings.run.warmup_steps:,}.")
    if settings.run.fork_step >= settings.run.steps:
        warn(f"This run ends before its learners fork, since fork_step is {settings.run.fork_step:,}.")
    return _checked_lanes(Plan(settings, agent, source, dataset, recipe_note(kind, settings, given)))


def resumed_plan(
    env: Any, given: Values, parts: agent_spec.Agent | None, folder: RunFolder, stack: contextlib.ExitStack
) -> Plan:
    settings = resumed_settings(given, folder.settings(), str(folder.path))
    folder.check_parts(agent_spec.part_names(parts))
    env = stored_env(settings.run.env) if env is None else env
    kwargs = settings.run.env_kwargs if isinstance(env, str) or not settings.run.env else {}
    source, task = stack.enter_context(contextlib.closing(open_source(env, kwargs))), folder.task()
    task.check_fits(found := source.task(settings.run), f"the run in {folder.path}", "the environment")
    if found != task:
        raise FractileError(f"The environment's types or masks have changed since {folder.path} began. Undo that.")
    agent = build_agent(settings, task, parts)
    memory.check_replay_fits(agent, "The run's replay_capacity needs a machine with more memory.")
    return _checked_lanes(Plan(settings, agent, source))


def _demanded(run: RunSettings, given: Values, source: Source, dataset: Dataset | None) -> Values:
    if dataset is None:
        return {"envs": max(1, source.fixed_lanes // (2 if run.passive_own_share else 1))} if source.fixed_lanes else {}
    slots = dataset.slots(run.frame_stack)
    if given.get("envs", 1) != 1:
        raise FractileError("Nothing acts in a run on a dataset, so envs must be 1.")
    if min(given.get(name, slots) for name in ("replay_capacity", "passive_replay_capacity")) < slots:
        raise FractileError(f"It takes a replay_capacity of {slots:,} to hold {dataset.name}. Leave that setting out.")
    return {"envs": 1, "warmup_steps": 0, "replay_capacity": slots}


def _inherited(run: RunSettings) -> Values:
    """The network of the run to start from, which the recipe may no longer give."""
    return RunFolder.existing(run.init_from).settings().learners["active"].layout if run.init_from else {}


def _checked_lanes(plan: Plan) -> Plan:
    wanted, fixed = plan.agent.lanes, plan.source.fixed_lanes
    if fixed and fixed != wanted and not plan.settings.run.dataset:
        raise FractileError(
            f"envs = {plan.settings.run.envs} needs {wanted} environments here, and the object given has {fixed}. "
            "Give an id, or a function that makes an environment."
        )
    if isinstance(plan.source, JaxSource) and plan.settings.run.workers:
        raise FractileError("A JAX environment runs inside the compiled loop, so it has no use for workers. Drop them.")
    if fixed and plan.settings.run.workers:
        raise FractileError("workers make their own environments. Give an id, or a function that makes a single one.")
    return plan


def _check_environment_settings(run: RunSettings, source: Source) -> None:
    """A setting that the environment would ignore is a mistake, since the run would record a protocol it never had."""
    others = () if isinstance(source, JaxSource) else ("life_loss_terminal",)
    read = {"atari": vars(GameSettings()), "minatar": ("sticky_actions",)}.get(source.game, others)
    for name, default in vars(GameSettings()).items():
        if name not in read and getattr(run, name) != default:
            raise FractileError(f"{name} is a setting of Atari games, and this environment has none such. Drop it.")
