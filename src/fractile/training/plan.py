"""Everything about a run that is settled, and checked, before any file is written or any long work starts."""

import contextlib
from dataclasses import dataclass, field, replace
from functools import partial

import jax
import jax.numpy as jnp

from fractile.agents.agent import PureAgent
from fractile.config.building.agents import build_agent
from fractile.config.building.risks import kappa_of, warn_if_spread_is_understated
from fractile.config.building.unread import built_with_warning
from fractile.config.presets.agents import FOR_FACTORED_ACTIONS, preset_settings
from fractile.config.presets.layers import Layers, Values
from fractile.config.presets.recipes import kind_of, recipe_note
from fractile.config.presets.resolve import fresh_settings, is_open_ended, resumed_settings
from fractile.config.presets.short_runs import SHORT_RUN_STEPS
from fractile.config.settings.flat import Settings
from fractile.config.settings.run import GameSettings, RunSettings
from fractile.envs.no_env import NOTHING_TO_PLAY, NoEnvironment
from fractile.envs.source import Source
from fractile.envs.sources import JaxSource, open_source, stored_env, stored_wrappers
from fractile.errors import FractileError, warn, without_warnings
from fractile.networks.encoder import Encoder
from fractile.offline.datasets.dataset import Dataset
from fractile.spaces.task import Task
from fractile.training import dataset_settings
from fractile.training.compiler_options import for_a_trial
from fractile.training.limits.keys import check_gives_keys
from fractile.training.memory_budget import check_replay_fits, replay_bytes, room_for_replay
from fractile.training.request import Request
from fractile.training.start import Start
from fractile.training.storage.checkpoint import Checkpoint
from fractile.training.storage.folder import RunFolder
from fractile.training.survey import Survey, surveyed

_FACTORED = "the actions are too many to list"
_LARGE_TABLE = 5_000  # Pairs of a category and an action. With so many, each is seldom tried.


@dataclass(frozen=True)
class Plan:
    settings: Settings
    agent: PureAgent
    source: Source
    dataset: Dataset | None = None  # To be read into the replay. A resumed run has it there already.
    recipe_note: str = ""  # A resumed run takes no recipe.
    reasons: dict[str, str] = field(default_factory=dict)  # Why settings differ from the plain recipe.
    start: Start = field(default_factory=Start)


def plan_run(request: Request, stored: RunFolder | None, stack: contextlib.ExitStack) -> Plan:
    """`stored` is the run to resume, if there is one."""
    plan = _fresh(request, stack) if stored is None else _resumed(request, stored, stack)
    _check_num_envs(plan)
    if plan.settings.run.eval_episodes and _has_logs_alone(plan.source, request):
        raise FractileError(f"{NOTHING_TO_PLAY} Set eval_episodes = 0.")
    if plan.settings.run.forecast_steps and _has_logs_alone(plan.source, request):
        raise FractileError(f"{NOTHING_TO_PLAY} Set forecast_steps = 0.")
    run, count = plan.settings.run, plan.agent.task.actions.count
    if run.action_names and plan.agent.task.is_factored:
        raise FractileError(
            "action_names are for a list of discrete actions, and these are too many to list. Drop them."
        )
    if len(run.action_names) not in (0, count):
        raise FractileError(f"action_names has {len(run.action_names):,} names, and there are {count:,} actions.")
    if run.info_keys and isinstance(plan.source, JaxSource):
        raise FractileError(
            "info_keys are logged for a Gymnasium environment, and not for a JAX environment. Drop them."
        )
    for note in plan.source.notes:
        warn(note)
    if request.parts:
        _try_parts(plan.agent)
    return plan


def _fresh(request: Request, stack: contextlib.ExitStack) -> Plan:
    given = request.given
    if request.env is None and not given.get("dataset"):
        raise FractileError(
            "Name an environment, as in `fractile train CartPole-v1`, or put env in the config file. Or give a dataset."
        )
    for name in (given.get("agent"), given.get("passive_agent") or None):
        if name is not None:
            preset_settings(name)

    dataset = Dataset(given["dataset"]) if given.get("dataset") else None
    if given.get("live") and dataset and request.env is None:
        raise FractileError("live goes on from the dataset to an environment. Give one, or drop live.")
    is_offline = dataset is not None and not given.get("live")
    if dataset and request.env is None:
        opened: Source = NoEnvironment(lambda run: dataset.task(run.ignore_obs))
    else:
        kwargs, wrappers = given.get("env_kwargs", {}), given.get("wrappers", ())
        opened = open_source(request.env, kwargs, wrappers, _needs_copies(given, request))
    source = stack.enter_context(contextlib.closing(opened))
    task = source.task(RunSettings(ignore_obs=given.get("ignore_obs", ())))
    start = Start.of(request.start, task)
    if start.rule and dataset:
        raise FractileError("init_from is a rule, and a run starts from a rule or from a dataset. Drop one of them.")
    kind, is_factored = kind_of(task, given.get("channels", "auto")), task.is_factored
    given = {"agent": FOR_FACTORED_ACTIONS} | given if is_factored else given
    facts: Values = {"risk": "own"} if "risk" in request.parts else {}
    facts |= {"memory": "gru"} if "core" in request.parts else {}
    facts |= {"factored": is_factored} | ({"critics": 1} if "critic" in request.parts else {})
    facts |= {"categorical_actions": bool(is_factored and task.actions.mask_size)}
    is_table = Encoder(task.observations).is_one_hot and not is_factored
    facts |= {"large_table": is_table and task.actions.count * task.observations.leaves[0].inputs >= _LARGE_TABLE}
    facts |= {"logs_alone": _has_logs_alone(source, request)}
    facts |= {"game": source.game, "compiled": isinstance(source, JaxSource)}
    facts |= {"start": "none" if is_offline else start.kind}
    demanded = _demanded(given, source, dataset if is_offline else None, start)
    resolved, survey = fresh_settings(given, kind, demanded, facts), Survey()
    _check_environment_settings(run := resolved.settings.run, source)
    if run.warmup_policy == "rule" and not start.rule:
        raise FractileError("warmup_policy = rule needs a rule. Give one as init_from.")
    if run.limits:
        check_gives_keys(source, run, "the environment", start.guide(source, run))
    capacities = [name for name in ("replay_capacity", "passive_replay_capacity") if name in given]
    remedy = f"Lower {' or '.join(capacities) or 'replay_capacity'}."
    if run.recipe == "default" and not is_offline and run.steps >= SHORT_RUN_STEPS:
        if capacities:  # Refused now, since a survey of images takes seconds.
            with without_warnings():
                agent = build_agent(resolved.settings, source.task(run), request.parts)
            check_replay_fits(agent, resolved.settings, remedy)
        survey = surveyed(source, run, is_open_ended(given) or run.minutes > 0, start.guide(source, run))
        resolved = fresh_settings(given, kind, demanded, facts := facts | survey.facts())
    if dataset:
        resolved = resolved.amended(dataset_settings.capacity(resolved.settings.run, given, dataset), given)
    settings = resolved.settings

    build = partial(build_agent, task=source.task(settings.run), parts=request.parts)
    agent = built_with_warning(build, settings, request.chosen)
    if dataset:
        dataset.check_fits(agent.task)
        check_replay_fits(agent, settings, f"It must hold all of {dataset.name}. Use a smaller one, or more memory.")
    if dataset and not is_offline and dataset.has_masks != agent.task.masked:
        raise FractileError(f"With live, {dataset.name} and the environment must both have action masks, or neither.")
    if dataset and is_offline:
        if dataset.has_masks and not agent.task.masked and settings.run.eval_episodes:
            warn(f"The masks of {dataset.name} limit the targets. Evaluation has none, like the environment.")
        resolved = resolved.amended(dataset_settings.from_content(settings, given, dataset), given)
        agent = build(
            settings := resolved.settings, task=replace(agent.task, masked=agent.task.masked or dataset.has_masks)
        )
    elif not capacities and (share := room_for_replay(agent, settings) / replay_bytes(agent)) < 1:
        capacity = max(1, int(0.8 * share * settings.learners["active"].replay_capacity))
        warn(f"The recipe's replay does not fit in memory, so replay_capacity is {capacity:,}.")
        resolved = resolved.amended(Layers.of({"replay_capacity": capacity}, "no more fits in memory"), given)
        agent = build(settings := resolved.settings)
    settings = (resolved := resolved.amended(for_a_trial(agent, settings, given), given)).settings
    check_replay_fits(agent, settings, remedy)
    _warn_of_waste(agent, settings.run)
    reasons = resolved.reasons | ({"agent": _FACTORED} if is_factored and "agent" not in request.given else {})
    note = f"{recipe_note(kind, settings, given, facts)} {survey}".strip()
    return Plan(settings, agent, source, dataset, note, reasons, start)


def _resumed(request: Request, folder: RunFolder, stack: contextlib.ExitStack) -> Plan:
    step = Checkpoint(folder).status.step
    settings = resumed_settings(request.given, folder.settings(), str(folder.path), step)
    folder.check_parts(request.parts)
    task = folder.task()
    source = stack.enter_context(contextlib.closing(_reopened(request, settings, task)))
    task.check_fits(found := source.task(settings.run), f"the run in {folder.path}", "the environment")
    if found.masked and not task.masked:
        warn(
            f"The run in {folder.path} began without masks. It obeys the environment's from here on, but its targets "
            "still count illegal actions. A new run would leave them out."
        )
    elif task.masked and not found.masked and not settings.run.is_offline:
        raise FractileError(f"The run in {folder.path} has action masks, and the environment gives none. Undo that.")
    if replace(found, masked=task.masked) != task:
        raise FractileError(f"The environment's types have changed since {folder.path} began. Undo that.")
    agent = build_agent(settings, task, request.parts)
    check_replay_fits(agent, settings, "The run's replay_capacity needs a machine with more memory.")
    stored = {name: "given" if name in request.given else f"stored in {folder.path}" for name in settings.flat()}
    needs_rule = settings.run.warmup_policy == "rule" and step <= settings.run.warmup_steps
    start = Start.of(request.start, task) if needs_rule else Start()
    if needs_rule and not start.rule:
        raise FractileError(f"The run in {folder.path} still plays by its rule. Give that again, as init_from.")
    return Plan(settings, agent, source, reasons=stored, start=start)


def _reopened(request: Request, settings: Settings, task: Task) -> Source:
    run = settings.run
    if request.env is None and run.is_offline and not run.env:
        return NoEnvironment(lambda _: task)
    env = stored_env(run.env) if request.env is None else request.env
    kwargs = run.env_kwargs if isinstance(env, str) or not run.env else {}
    wrappers = run.wrappers if isinstance(env, str) else ()
    wrappers = wrappers if "wrappers" in request.given else stored_wrappers(wrappers)
    return open_source(env, kwargs, wrappers, _needs_copies(settings.flat(), request))


def _has_logs_alone(source: Source, request: Request) -> bool:
    return isinstance(source, NoEnvironment) and request.eval_env is None


def _needs_copies(settings: Values, request: Request) -> bool:
    evaluates = settings.get("eval_episodes") != 0 and request.eval_env is None
    return not settings.get("workers") and bool(
        evaluates or settings.get("envs") != 1 or settings.get("passive_own_share")
    )


def _try_parts(agent: PureAgent) -> None:
    """Traces an update, so that a mistake in a part shows now, and not after warm-up."""
    params = {name: learner.architecture.shapes for name, learner in agent.learners.items()}
    jax.eval_shape(agent.update, jax.eval_shape(partial(agent.init, 0), params))


def _warn_of_waste(agent: PureAgent, run: RunSettings) -> None:
    for learner in agent.learners.values():
        warn_if_spread_is_understated(learner.risk, kappa_of(learner.architecture.skeleton.head))
        if narrow := [name for name, array in learner.architecture.shapes.items() if array.dtype == jnp.bfloat16]:
            warn(f"{narrow[0]} is bfloat16, so it is not trained. Keep weights in float32, and cast them in use.")
    if run.warmup_steps >= run.steps:
        warn(f"This run ends before it learns anything, since warmup_steps is {run.warmup_steps:,}.")
    if run.fork_step >= run.steps:
        warn(f"This run ends before its learners fork, since fork_step is {run.fork_step:,}.")


def _demanded(given: Values, source: Source, dataset: Dataset | None, start: Start) -> Layers:
    """Settings that the environment or the dataset fixes, whatever the recipe says."""
    found = Layers() if dataset is None else dataset_settings.demanded(given, dataset)
    if dataset is None and source.fixed_num_envs:
        envs = max(1, source.fixed_num_envs // (2 if given.get("passive_own_share") else 1))
        found |= Layers.of({"envs": envs}, "the environment has so many copies")
    return found | start.weights.layout() if start.weights else found


def _check_num_envs(plan: Plan) -> None:
    wanted, fixed = plan.agent.num_envs, plan.source.fixed_num_envs
    if fixed and fixed != wanted and not plan.settings.run.is_offline:
        raise FractileError(
            f"envs = {plan.settings.run.envs} needs {wanted} environments here, and "
            + (
                f"{plan.source.shortage} Set envs = 1, or give each copy a process with workers."
                if plan.source.shortage
                else f"the object given has {fixed}. Give an id, or a function that makes an environment."
            )
        )
    if isinstance(plan.source, JaxSource) and plan.settings.run.workers:
        raise FractileError("A JAX environment runs inside the compiled loop, so it has no use for workers. Drop them.")
    if fixed and plan.settings.run.workers:
        raise FractileError("workers make their own environments. Give an id, or a function that makes a single one.")


def _check_environment_settings(run: RunSettings, source: Source) -> None:
    """A setting that the environment would ignore is a mistake, since the run would record a protocol it never had."""
    others = () if isinstance(source, JaxSource) else ("life_loss_terminal",)
    read = {"atari": vars(GameSettings()), "minatar": ("sticky_actions",)}.get(source.game, others)
    for name, default in vars(GameSettings()).items():
        if name not in read and getattr(run, name) != default:
            raise FractileError(f"{name} is a setting of Atari games, and this environment has none such. Drop it.")
