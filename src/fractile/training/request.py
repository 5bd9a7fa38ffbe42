"""What a user asked for, by any route: keywords, flags, a file and a `fractile.Agent`."""

import os
from dataclasses import dataclass
from typing import Any

from fractile.config.agent_spec import Agent, named_agent, own_parts
from fractile.config.presets.agents import check_file_suits
from fractile.config.settings.files import read_settings
from fractile.config.settings.flat import LEARNER_FIELDS, cleaned
from fractile.errors import Location, users_path
from fractile.training.start import start_text


@dataclass(frozen=True)
class Request:
    env: Any
    given: dict[str, Any]  # The settings that the user gave.
    chosen: dict[str, Any]  # Those not from a full listing, such as a run's config.toml.
    parts: dict[str, Any]  # The user's own objects, by their roles.
    out: Location | None = None
    eval_env: Any = None
    lock_wait_seconds: float = 0
    own_start: Any = None  # A policy or a rule that was given as init_from.

    @property
    def start(self) -> Any:
        return self.given.get("init_from") if self.own_start is None else self.own_start

    @classmethod
    def of(
        cls,
        env: Any,
        agent: Agent | str | None,
        settings: dict[str, Any],
        config: Location | None = None,
        out: Location | None = None,
        eval_env: Any = None,
    ) -> "Request":
        from_file = {} if config is None else read_settings(users_path(config, "config"))
        spec = named_agent(from_file.get("agent") if agent is None else agent)
        own = cleaned(spec.settings) if spec else {}
        start = settings.get("init_from")
        if (start := None if isinstance(start, str | os.PathLike) else start) is not None:
            settings = settings | {"init_from": start_text(start)}
        keywords = cleaned({name: value for name, value in settings.items() if value is not None})
        if spec and agent is not None:
            check_file_suits(spec.preset, {name: value for name, value in from_file.items() if name not in keywords})
        given = own | from_file | keywords
        if "env_kwargs" in keywords:  # One argument on the command line leaves the file's others in place.
            given["env_kwargs"] = from_file.get("env_kwargs", {}) | keywords["env_kwargs"]
        if spec:
            given |= cleaned({"agent": spec.preset})
        env = given.pop("env", "") or None if env is None else env
        given.pop("env", None)
        if isinstance(env, str):
            given["env"] = env = env.strip().replace("ale_py:ALE/", "ALE/")
        picked = {
            name for source in (own, from_file, keywords) if len(source) < len(LEARNER_FIELDS) / 2 for name in source
        }
        chosen = {name: given[name] for name in given if name in picked}
        return cls(env, given, chosen, own_parts(spec), out, eval_env, own_start=start)
