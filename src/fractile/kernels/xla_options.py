"""How XLA compiles the training loops. `docs/measurements/speed.md` has what each choice gains."""

import os
from functools import cache

import jax

from fractile.kernels.control import materialize

Options = dict[str, bool | int | str]

_ALWAYS: Options = {
    "xla_backend_optimization_level": 1,  # Higher levels take a fifth longer to compile, and run no faster.
    "xla_cpu_prefer_vector_width": 512,  # Ignored by a processor that has no such vectors.
    "xla_disable_hlo_passes": "cse_barrier_expander",  # It would drop the barriers of `materialize` too early.
}
# Products keep Eigen's threads. Without them XLA generates code for each narrow one, and compiles a fifth longer.
_ONE_THREAD: Options = {
    "xla_disable_hlo_passes": f"{_ALWAYS['xla_disable_hlo_passes']},cpu-parallel-task-assigner",
    "xla_cpu_scheduler_type": "CPU_SCHEDULER_TYPE_MEMORY_OPTIMIZED",
}
_WORK_FOR_THREADS = 16_000_000  # In smaller dense networks, waking a thread costs more than it saves.
_QUICK_TO_COMPILE: Options = {
    "xla_backend_optimization_level": 0,
    "xla_cpu_use_fusion_emitters": False,
    "xla_cpu_parallel_codegen_split_count": 1,
}
_WORK_IN_A_BLINK = 50_000_000


def training_options(precision: str, is_per_level: bool, work: float) -> Options:
    """YNNPACK alone has bfloat16, and beats Eigen only at the tall products of a head that runs once per level.

    `work` is the rows of an update times the network's weights.
    """
    if jax.default_backend() != "cpu":
        return {}
    fused = "LIBRARY_FUSION_TYPE_INDIVIDUAL_DOT" if precision == "bfloat16" or is_per_level else ""
    threads = _ONE_THREAD if work <= _WORK_FOR_THREADS else {}
    return _those_known(_ALWAYS | threads | {"xla_cpu_experimental_ynn_fusion_type": fused})


def seldom_options(work: int) -> Options:
    """For code that runs a few dozen times, and would otherwise take longer to compile than to run."""
    return quick_options() if work <= _WORK_IN_A_BLINK else {}


def quick_options() -> Options:
    return _those_known(_QUICK_TO_COMPILE) if jax.default_backend() == "cpu" else {}


def _those_known(options: Options) -> Options:
    """Drops the options that XLA_FLAGS sets, and those that this release of XLA lacks. Training is then only slower."""
    options = {name: value for name, value in options.items() if f"--{name}=" not in os.environ.get("XLA_FLAGS", "")}
    return options if _known(*options.items()) else dict(filter(_known, options.items()))


def block_length() -> int:
    """A GPU syncs with the host at each turn of a dynamic loop, so it runs static blocks. A CPU needs none."""
    return 0 if jax.default_backend() == "cpu" else 32


@cache
def _known(*options: tuple[str, bool | int | str]) -> bool:
    try:
        jax.jit(materialize, compiler_options=dict(options)).lower(0.0).compile()
    except jax.errors.JaxRuntimeError:
        return False
    return True
