"""How XLA compiles the training loops. `docs/speed.md` has what each choice gains."""

from functools import cache

import jax

from fractile.kernels.control import materialize

Options = dict[str, bool | int | str]

_PASSES_OFF = "xla_disable_hlo_passes"
_ALWAYS: Options = {
    "xla_cpu_prefer_vector_width": 512,  # Ignored by a processor that has no such vectors.
    _PASSES_OFF: "cse_barrier_expander",  # It would drop the barriers of `materialize` before they have their effect.
}
# Eigen is faster than YNNPACK in float32, above all for convolutions. Only YNNPACK has products in bfloat16.
_YNNPACK_FOR = {"float32": "", "bfloat16": "LIBRARY_FUSION_TYPE_INDIVIDUAL_DOT"}
_ONE_THREAD: Options = {
    "xla_cpu_multi_thread_eigen": False,
    _PASSES_OFF: f"{_ALWAYS[_PASSES_OFF]},cpu-parallel-task-assigner",
    "xla_cpu_scheduler_type": "CPU_SCHEDULER_TYPE_MEMORY_OPTIMIZED",
}
_WORK_FOR_THREADS = 10_000_000  # Weights times rows. In smaller dense networks, waking a thread costs what it saves.
_QUICK_TO_COMPILE: Options = {"xla_backend_optimization_level": 0, "xla_cpu_use_fusion_emitters": False}
_WORK_IN_A_BLINK = 50_000_000


def is_small(work: int, convolves: bool) -> bool:
    """Whether an update is better left to one thread of a CPU. `work` is its rows times the network's weights."""
    return not convolves and work <= _WORK_FOR_THREADS


def training_options(small: bool, precision: str) -> Options:
    if jax.default_backend() != "cpu":
        return {}
    options = _ALWAYS | {"xla_cpu_experimental_ynn_fusion_type": _YNNPACK_FOR[precision]}
    return _those_known(options | (_ONE_THREAD if small else {}))


def seldom_options(work: int) -> Options:
    """For code that runs a few dozen times, and would otherwise take longer to compile than to run."""
    return _those_known(_QUICK_TO_COMPILE) if jax.default_backend() == "cpu" and work <= _WORK_IN_A_BLINK else {}


def _those_known(options: Options) -> Options:
    """Options come and go between releases. Without one, training is slower, and as right."""
    return options if _known(*options.items()) else dict(filter(_known, options.items()))


def block_of_ticks() -> int:
    """A GPU returns to the host at each turn of a loop of unknown length. A CPU would only compile a tick twice."""
    return 0 if jax.default_backend() == "cpu" else 32


@cache
def _known(*options: tuple[str, bool | int | str]) -> bool:
    try:
        jax.jit(materialize, compiler_options=dict(options)).lower(0.0).compile()
    except jax.errors.JaxRuntimeError:
        return False
    return True
