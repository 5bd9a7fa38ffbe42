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


def training_options(work: int, convolves: bool, precision: str) -> Options:
    """`work` is an update's rows times the network's weights."""
    if jax.default_backend() != "cpu":
        return {}
    options = _ALWAYS | {"xla_cpu_experimental_ynn_fusion_type": _YNNPACK_FOR[precision]}
    options |= {} if convolves or work > _WORK_FOR_THREADS else _ONE_THREAD
    # Options come and go between releases. Without one, training is slower, and as right.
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
