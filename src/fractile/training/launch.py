"""From what a user asked for to a trainer that is ready to go."""

import contextlib
from importlib.util import find_spec
from typing import Any

from fractile.agents.agent import LOGS, AgentState, PureAgent
from fractile.config.building.own_parts import Parts
from fractile.config.settings.files import settings_lines
from fractile.config.settings.flat import Settings
from fractile.config.settings.run import most_steps
from fractile.envs.no_env import NoEnvironment
from fractile.envs.sources import JaxSource, open_source
from fractile.errors import FractileError, printable, warn
from fractile.offline.datasets.dataset import Dataset, Unreadable
from fractile.offline.datasets.fingerprints import Fingerprints
from fractile.policies.players import Exploring
from fractile.system import deadline, ram
from fractile.system.jax_process import check_32_bits, check_not_forked
from fractile.training import memory_budget
from fractile.training.compiler_options import compiler_options
from fractile.training.evaluation.evaluator import Evaluator
from fractile.training.length.pacing import Pacing
from fractile.training.limits.keys import check_gives_keys
from fractile.training.loops.compiled_functions import CompiledFunctions
from fractile.training.loops.compiled_loop import CompiledLoop
from fractile.training.loops.dataset_loop import DatasetLoop, filled
from fractile.training.loops.host_loop import HostLoop
from fractile.training.loops.loop import Loop
from fractile.training.plan import Plan, plan_run
from fractile.training.policies import RunPolicies
from fractile.training.progress import Progress
from fractile.training.request import Request
from fractile.training.stopping import check_can_stop
from fractile.training.storage.checkpoint import Checkpoint, remove_uncommitted
from fractile.training.storage.folder import RunFolder
from fractile.training.storage.logs import warn_of_lost_rows
from fractile.training.storage.state_files import restored_state
from fractile.training.storage.status import RunStatus
from fractile.training.trainer import Trainer, pretrain


def launch(request: Request, progress: Progress, stack: contextlib.ExitStack) -> Trainer:
    """Nothing is written until the whole request has been checked. What it opens is closed with `stack`."""
    launched = deadline.now()
    check_not_forked()
    check_32_bits()
    folder = None if request.out is None else RunFolder(request.out)
    is_new = folder is not None and not _locked_if_there(folder, request.lock_wait_seconds, stack)
    checkpoint = Checkpoint(folder) if folder and folder.has_checkpoint else None

    # Open the environment, resolve the settings, and build the agent.
    plan = plan_run(request, folder if checkpoint else None, stack)
    agent, run = plan.agent, plan.settings.run
    evaluator = stack.enter_context(contextlib.closing(_evaluator(plan, request.eval_env, stack)))
    params = agent.initial_params(run.seed)
    if plan.start.weights:
        params = plan.start.weights.over(params, plan.settings)
    fingerprints = _checked_fingerprints(plan, checkpoint) if checkpoint else _new_fingerprints(plan)

    # Open the folder.
    if folder and is_new:
        stack.enter_context(folder.locked())
        if folder.has_checkpoint:
            raise FractileError(f"Another process has just trained in {folder.path}. Run the command again.")
    _announce(plan, None if checkpoint else folder, progress)

    # Start the loop, afresh or where it was.
    pacing = Pacing(plan.settings, checkpoint.status if checkpoint else RunStatus(), launched)
    functions = _compiled_functions(plan, pacing.scheduled(), request.parts)
    state = agent.init(run.seed, params, functions.compiled(PureAgent.fresh))
    loop = _loop(plan, functions, restored_state(agent, state, checkpoint) if checkpoint else state)
    stack.callback(loop.close)
    if checkpoint:
        warn_of_lost_rows(checkpoint.folder, checkpoint)
        _resume(loop, checkpoint, pacing.length.end, progress, plan.source.is_restorable)
    else:
        if plan.dataset and run.live:
            loop.state = filled(functions, loop.state, plan.dataset.vector_steps(agent.task), LOGS)
            pretrain(loop, run, pacing, progress)
        loop.start()
    if folder:
        with folder.writing():
            if not checkpoint:
                folder.write_identity(agent.task, request.parts, plan.settings)
            folder.write_settings(plan.settings)
            remove_uncommitted(folder)
    playable = evaluator.source if isinstance(plan.source, NoEnvironment) else plan.source
    policies = RunPolicies(plan.settings, loop, request.parts, fingerprints)
    if checkpoint:
        policies.restore(checkpoint)
    return Trainer(plan.settings, loop, pacing, policies, evaluator, playable, folder)


def dry_run(request: Request) -> str:
    """The settings that the run would have, as TOML, with why each differs from the plain recipe. It writes nothing."""
    folder = None if request.out is None else RunFolder(request.out)
    with contextlib.ExitStack() as stack:
        plan = plan_run(request, folder if folder and folder.has_checkpoint else None, stack)
    values = plan.settings.flat()
    plain = {name: value for name, value in values.items() if not plan.reasons.get(name)}
    explained = [
        f"# {printable(reason, 200)}\n" + settings_lines({name: values[name] for name in names})
        for reason in dict.fromkeys(filter(None, plan.reasons.values()))
        if (names := [name for name in values if plan.reasons.get(name) == reason])
    ]
    text = "\n".join([*explained, "# the plain recipe\n" + settings_lines(plain)] if plain else explained)
    return f"# {plan.recipe_note}\n\n{text}" if plan.recipe_note else text


def _locked_if_there(folder: RunFolder, wait_seconds: float, stack: contextlib.ExitStack) -> bool:
    folder.check_writable()
    if exists := folder.path.exists():
        stack.enter_context(folder.locked(wait_seconds))
    return exists


def _new_fingerprints(plan: Plan) -> Fingerprints | None:
    run, earlier = plan.settings.run, plan.start.fingerprints
    return Fingerprints.of(plan.dataset, plan.agent.task, run.held_out).after(earlier) if plan.dataset else earlier


def _checked_fingerprints(plan: Plan, checkpoint: Checkpoint) -> Fingerprints | None:
    """Refuses to resume on a dataset that has changed, since the stored replay would ignore it. It may be deleted."""
    stored, name = checkpoint.fingerprints(), plan.settings.run.dataset
    try:
        is_replaced = stored and name and find_spec("minari") and not stored.are_of(Dataset(name), plan.agent.task)
    except FractileError as error:  # Such as a category that the run never saw.
        is_replaced = not isinstance(error, Unreadable)
    if is_replaced:
        raise FractileError(
            f"The dataset {name} is no longer the one that the run in {checkpoint.folder.path} began on. To learn from "
            "it, choose another out folder. To go on with the old rows, remove the new dataset or give it another id."
        )
    return stored


def _announce(plan: Plan, unsaved: RunFolder | None, progress: Progress) -> None:
    run = plan.settings.run
    length = f"for {run.steps:,} steps"
    if run.plateau_steps:
        length = f"until it stops improving, and for at most {run.steps:,} steps"
    if run.minutes:
        has_ceiling = run.steps < most_steps(run.steps_per_update, run.passive_updates)
        length = f"for {run.minutes:g} minute{'s' * (run.minutes != 1)}" + f", or {length}" * has_ceiling
    progress.note(
        f"{run.agent} on {run.env or run.dataset or 'your environment'} {length}. "
        f"The replay takes {ram.size_text(memory_budget.replay_bytes(plan.agent))}."
    )
    if plan.recipe_note:
        progress.note(plan.recipe_note)
    if unsaved and unsaved.has_begun:
        progress.note(f"The run in {unsaved.path} stopped before its first checkpoint, so it starts again.")


def _compiled_functions(plan: Plan, scheduled: Settings, parts: Parts) -> CompiledFunctions:
    functions = CompiledFunctions(plan.agent, *compiler_options(plan.agent, plan.settings))
    has_own_env = isinstance(plan.source, JaxSource) and not plan.source.game
    return functions.of_run(scheduled, parts, shared=not (parts or has_own_env))


def _loop(plan: Plan, functions: CompiledFunctions, state: AgentState) -> Loop:
    run = plan.settings.run
    if run.is_offline:
        return DatasetLoop(functions, state, plan.dataset, run.held_out)
    guide = None
    if run.warmup_policy == "rule" and (rule := plan.start.guide(plan.source, run)) is not None:
        guide = Exploring(rule.player(plan.agent.num_envs), plan.agent.task, run.rule_epsilon, run.seed)
    if isinstance(plan.source, JaxSource):
        return CompiledLoop(functions, state, plan.source.envs(run), guide)
    envs = plan.source.vector_env(plan.agent.num_envs, run)
    return HostLoop(functions, state, envs, run.info_keys, run.overlap, guide)


def _resume(loop: Loop, checkpoint: Checkpoint, steps: int, progress: Progress, is_restorable: bool) -> None:
    finished = loop.steps >= steps
    progress.note(
        "This run's training is finished. Raise steps or minutes to extend it."
        if finished
        else f"Resuming at step {loop.steps:,}."
    )
    if statistics := checkpoint.optional("wrappers"):
        loop.adopt(statistics)
    if not loop.restore(checkpoint.read("episodes")):
        if is_restorable and not finished:
            warn(
                f"The environment cannot be restored to step {loop.steps:,}, so the episodes under way count as "
                "truncated there. The run goes on, but not exactly as if it had never stopped."
            )
        loop.start()


def _evaluator(plan: Plan, eval_env: Any, stack: contextlib.ExitStack) -> Evaluator:
    run = plan.settings.run
    source = plan.source
    if eval_env is not None:
        wrappers = run.wrappers if isinstance(eval_env, str) else ()
        source = stack.enter_context(contextlib.closing(open_source(eval_env, {}, wrappers, not run.workers)))
        plan.agent.task.check_fits(source.task(run), "the environment in training", "eval_env")
        if run.limits:
            check_gives_keys(source, run, "eval_env")
    shared = source.lone is not None and source.lone is plan.source.lone and not run.is_offline
    check_can_stop(run, periodic=not shared)
    return Evaluator(source, run, periodic=not shared)
