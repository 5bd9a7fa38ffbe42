"""The fixed workloads. They name every setting that costs time, so that no recipe can change them."""

from typing import Any

from fractile.errors import FractileError, suggestion

_COMMON = {
    "steps": 1_000_000_000,
    "steps_per_update": 4,
    "warmup_steps": 1_000,
    "replay_capacity": 20_000,
    "target_period_steps": 1_000,
    "n_step": 1,
    "kappa": 1,
    "precision": "float32",
    "optimizer": "adam",
    "learning_rate": 1e-4,
    "learning_rate_decay_steps": 0,
    "max_gradient_norm": 0,
    "epsilon_end": 0.05,
    "epsilon_decay_steps": 1_000,
    "filters": (),
    "log_period_steps": 0,
    "eval_period_steps": 0,
    "checkpoint_period_steps": 0,
    "forecast_steps": 0,
    **dict.fromkeys(("double", "dueling", "noisy", "prioritized", "munchausen", "layer_norm", "shared_levels"), False),
    **dict.fromkeys(("normalize_observations", "normalize_rewards", "stratified_levels", "overlap"), False),
}
_CARTPOLE = {"env": "CartPole-v1", "envs": 1, "hidden": (128, 128), "batch_size": 64, "overlap": True}
_MINATAR = {"env": "MinAtar/Breakout-v1", "envs": 4, "torso": "minatar", "hidden": (128,), "batch_size": 32}
_PONG = {"env": "ALE/Pong-v5", "envs": 4, "torso": "nature", "hidden": (512,), "batch_size": 32}
_MINATAR |= {"padding": "valid"}
_PONG |= {"padding": "valid", "patchify": False, "frame_size": 84, "frame_stack": 4}


def _iqn(levels: int, acting_levels: int) -> dict[str, Any]:
    counts = {"quantiles": levels, "target_quantiles": levels, "acting_quantiles": acting_levels}
    return {"agent": "iqn", "cosines": 64, **counts}


_SHARED = {"shared_levels": True}
WORKLOADS: dict[str, dict[str, Any]] = {
    "cartpole-qr": _CARTPOLE | {"agent": "qrdqn", "quantiles": 50},
    "cartpole-iqn": _CARTPOLE | _iqn(8, 8) | _SHARED,
    "minatar-qr": _MINATAR | {"agent": "qrdqn", "quantiles": 200},
    "minatar-iqn": _MINATAR | _iqn(8, 8) | _SHARED,
    "minatar-fqf": _MINATAR | {"agent": "fqf", "quantiles": 32, "cosines": 64},
    "pong-qr": _PONG | {"agent": "qrdqn", "quantiles": 200},
    "pong-iqn": _PONG | _iqn(64, 32) | _SHARED,
}


def workload_settings(name: str) -> dict[str, Any]:
    if name not in WORKLOADS:
        raise FractileError(f"Unknown workload {name!r}. {suggestion(name, WORKLOADS)}")
    return _COMMON | WORKLOADS[name]
