"""How XLA compiles the training loops. `docs/speed.md` has what each choice gains."""

from collections.abc import Callable
from functools import cache
from typing import Any

import jax

from fractile.agents.agent import Agent
from fractile.kernels.control import materialize

_PASSES_OFF = "xla_disable_hlo_passes"
_ALWAYS = {
    "xla_cpu_prefer_vector_width": 512,  # Ignored by a processor that has no such vectors.
    _PASSES_OFF: "cse_barrier_expander",  # It would drop the barriers of `materialize` before they have their effect.
}
# Eigen is faster than YNNPACK in float32, above all for convolutions. Only YNNPACK has products in bfloat16.
_YNNPACK_FOR = {"float32": "", "bfloat16": "LIBRARY_FUSION_TYPE_INDIVIDUAL_DOT"}
_ONE_THREAD = {
    "xla_cpu_multi_thread_eigen": False,
    _PASSES_OFF: f"{_ALWAYS[_PASSES_OFF]},cpu-parallel-task-assigner",
    "xla_cpu_scheduler_type": "CPU_SCHEDULER_TYPE_MEMORY_OPTIMIZED",
}
_WORK_FOR_THREADS = 10_000_000  # Weights times rows. In smaller dense networks, waking a thread costs what it saves.


def compiled(agent: Agent, function: Callable[..., Any], donated: tuple[int, ...] = ()) -> Any:
    """The options follow from the active learner alone, so that adding a passive one changes none of its bits."""
    options: dict[str, Any] = {}
    if jax.default_backend() == "cpu":
        architecture = agent.learners["active"].architecture
        settings = architecture.settings
        rows = settings.batch_size * (settings.quantiles if settings.head in ("implicit", "proposed") else 1)
        work = rows * sum(array.size for array in architecture.shapes.values())
        options = _ALWAYS | {"xla_cpu_experimental_ynn_fusion_type": _YNNPACK_FOR[settings.precision]}
        convolves = any(name.startswith("torso.images.") for name in architecture.shapes)
        options |= {} if convolves or work > _WORK_FOR_THREADS else _ONE_THREAD
    return jax.jit(function, donate_argnums=donated, compiler_options=dict(_known(tuple(options.items()))))


@cache
def _known(options: tuple[tuple[str, Any], ...]) -> tuple[tuple[str, Any], ...]:
    """XLA's options come and go between releases. Without them training is slower, and as right."""
    try:
        jax.jit(materialize, compiler_options=dict(options)).lower(0.0).compile()
    except jax.errors.JaxRuntimeError:
        return ()
    return options
