"""From what a user asked for to a trainer that is ready to go."""

import contextlib
from dataclasses import dataclass
from typing import Any

from fractile import agent_spec
from fractile.agents.agent import AgentState
from fractile.envs.sources import JaxSource, open_source
from fractile.errors import FractileError, Location, users_path, warn
from fractile.networks.network import Params
from fractile.presets.agents import check_file_suits
from fractile.runs import memory
from fractile.runs.compiled_loop import CompiledLoop
from fractile.runs.dataset_loop import DatasetLoop
from fractile.runs.evaluator import Evaluator
from fractile.runs.host_loop import HostLoop
from fractile.runs.loop import Loop
from fractile.runs.plan import Plan, fresh_plan, resumed_plan
from fractile.runs.progress import Progress
from fractile.runs.trainer import Trainer
from fractile.settings.files import read_settings
from fractile.settings.flat import cleaned
from fractile.storage.checkpoint import Checkpoint, first_difference, remove_uncommitted, stored_params
from fractile.storage.folder import RunFolder
from fractile.storage.state_files import restored_state


@dataclass(frozen=True)
class Request:
    """`given` holds the settings that the user gave, by any route."""

    env: Any
    given: dict[str, Any]
    parts: agent_spec.Agent | None = None
    out: Location | None = None
    eval_env: Any = None

    @classmethod
    def of(
        cls,
        env: Any,
        agent: agent_spec.Agent | str | None,
        settings: dict[str, Any],
        config: Location | None = None,
        out: Location | None = None,
        eval_env: Any = None,
    ) -> "Request":
        from_file = {} if config is None else read_settings(users_path(config, "config"))
        parts = agent_spec.named_agent(from_file.get("agent") if agent is None else agent)
        own = cleaned(parts.settings) if parts else {}
        keywords = cleaned({name: value for name, value in settings.items() if value is not None})
        if parts and agent is not None:
            check_file_suits(parts.preset, {name: value for name, value in from_file.items() if name not in keywords})
        given = own | from_file | keywords
        if "env_kwargs" in keywords:  # One argument on the command line leaves the file's others in place.
            given["env_kwargs"] = from_file.get("env_kwargs", {}) | keywords["env_kwargs"]
        if parts:
            given |= cleaned({"agent": parts.preset})
        env = given.pop("env", "") or None if env is None else env
        given.pop("env", None)
        if isinstance(env, str):
            given["env"] = env = env.strip().replace("ale_py:ALE/", "ALE/")
        return cls(env, given, parts, out, eval_env)


def launch(request: Request, progress: Progress, stack: contextlib.ExitStack) -> Trainer:
    """What it opens is closed with `stack`."""
    folder = None if request.out is None else RunFolder(request.out)
    if folder:
        folder.check_writable()
    # A folder that exists is locked before it is read. A new one is not made until the request has been checked.
    if locked := bool(folder and folder.path.exists()):
        stack.enter_context(folder.locked())  # type: ignore[union-attr]
    checkpoint = Checkpoint(folder) if folder and folder.has_checkpoint else None
    if folder and checkpoint:
        plan = resumed_plan(request.env, request.given, request.parts, folder, stack)
    else:
        plan = fresh_plan(request.env, request.given, request.parts, stack)
    evaluator = stack.enter_context(contextlib.closing(_evaluator(plan, request.eval_env, stack)))
    agent, run = plan.agent, plan.settings.run
    params = agent.initial_params(run.seed)
    if run.init_from and not checkpoint:
        params = _params_from(RunFolder.existing(run.init_from), plan, params)
    if folder and not locked:
        stack.enter_context(folder.locked())
        if folder.has_checkpoint:
            raise FractileError(f"Another process has just trained in {folder.path}. Run the command again.")

    progress.note(
        f"{run.agent} on {run.env or 'your environment'} for {run.steps:,} steps. "
        f"The replay takes {memory.size_text(memory.replay_bytes(agent))}."
    )
    if plan.recipe_note:
        progress.note(plan.recipe_note)
    if folder and not checkpoint and folder.has_begun:
        progress.note(f"The run in {folder.path} stopped before its first checkpoint, so it starts again.")
    state = agent.init(run.seed, params)
    loop = _loop(plan, restored_state(agent, state, checkpoint) if checkpoint else state)
    stack.callback(loop.close)
    if checkpoint:
        _resume(loop, checkpoint, run.steps, progress)
    else:
        loop.start()
    if folder:
        with folder.writing():
            if not checkpoint:
                folder.write_identity(agent.task, agent_spec.part_names(request.parts))
            folder.write_settings(plan.settings)
            remove_uncommitted(folder)
    return Trainer(plan.settings, loop, evaluator, folder, checkpoint)


def _loop(plan: Plan, state: AgentState) -> Loop:
    agent, run = plan.agent, plan.settings.run
    if run.dataset:
        return DatasetLoop(agent, state, plan.dataset)
    if isinstance(plan.source, JaxSource):
        return CompiledLoop(agent, state, plan.source.envs(run))
    return HostLoop(agent, state, plan.source.vector_env(agent.lanes, run))


def _resume(loop: Loop, checkpoint: Checkpoint, steps: int, progress: Progress) -> None:
    finished = loop.steps >= steps
    progress.note(
        "This run is finished. Raise steps to extend it." if finished else f"Resuming at step {loop.steps:,}."
    )
    if not loop.restore(checkpoint.read("episodes")):
        if not finished:
            warn(
                f"The environment cannot be restored to step {loop.steps:,}, so the episodes under way count as "
                "truncated there. The run goes on, but not exactly as if it had never stopped."
            )
        loop.start()


def _evaluator(plan: Plan, eval_env: Any, stack: contextlib.ExitStack) -> Evaluator:
    run = plan.settings.run
    source = plan.source
    if eval_env is not None:
        source = stack.enter_context(contextlib.closing(open_source(eval_env, {})))
        plan.agent.task.check_fits(source.task(run), "the environment in training", "eval_env")
    shared = source.lone is not None and source.lone is plan.source.lone and not run.dataset
    return Evaluator(source, run, periodic=not shared)


def _params_from(folder: RunFolder, plan: Plan, fresh: dict[str, Params]) -> dict[str, Params]:
    """The other run's weights and scales, for each learner that it has too."""
    plan.agent.task.check_fits(folder.task(), "this environment", f"init_from ({folder.path})")
    stored = folder.settings().learners
    params = {name: stored_params(folder, name)[0] for name in fresh if name in stored}
    for name, arrays in params.items():
        theirs, ours = stored[name].reading, plan.settings.learners[name].reading
        other_reading = [f"its {key} is {value}" for key, value in theirs.items() if ours.get(key) != value]
        if difference := first_difference(arrays, fresh[name]) or ", ".join(other_reading):
            raise FractileError(
                f"The network of init_from ({folder.path}) is not this run's: {difference}. "
                "Give the agent that its config.toml has, and no other network settings."
            )
    return fresh | params
