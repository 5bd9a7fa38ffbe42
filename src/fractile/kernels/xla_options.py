"""How XLA compiles the training loops. `docs/speed.md` has what each choice gains."""

from functools import cache
from typing import NamedTuple

import jax

from fractile.kernels.control import materialize

Options = dict[str, bool | int | str]

_PASSES_OFF = "xla_disable_hlo_passes"
_ALWAYS: Options = {
    "xla_cpu_prefer_vector_width": 512,  # Ignored by a processor that has no such vectors.
    _PASSES_OFF: "cse_barrier_expander",  # It would drop the barriers of `materialize` before they have their effect.
}
_ONE_THREAD: Options = {
    "xla_cpu_multi_thread_eigen": False,
    _PASSES_OFF: f"{_ALWAYS[_PASSES_OFF]},cpu-parallel-task-assigner",
    "xla_cpu_scheduler_type": "CPU_SCHEDULER_TYPE_MEMORY_OPTIMIZED",
}
_WORK_FOR_THREADS = 10_000_000  # In smaller dense networks, waking a thread costs what it saves.
_WORK_FOR_BUSY_THREADS = 16_000_000  # The same, where play has a core in use.
_WORK_FOR_YNNPACK = 30_000_000
_QUICK_TO_COMPILE: Options = {"xla_backend_optimization_level": 0, "xla_cpu_use_fusion_emitters": False}
_WORK_IN_A_BLINK = 50_000_000


class Update(NamedTuple):
    """What the choice of options depends on."""

    work: int  # Its rows times the network's weights.
    convolves: bool = False
    by_levels: bool = False  # The head runs once for each.
    beside_play: bool = False
    precision: str = "float32"

    @property
    def is_small(self) -> bool:
        return not self.convolves and self.work <= (_WORK_FOR_BUSY_THREADS if self.beside_play else _WORK_FOR_THREADS)

    @property
    def prefers_ynnpack(self) -> bool:
        """To Eigen. It is faster at tall products, keeps to one thread when told to, and alone has bfloat16."""
        is_tall = self.by_levels and self.work >= _WORK_FOR_YNNPACK
        return is_tall or (self.is_small and self.beside_play) or self.precision == "bfloat16"


def training_options(update: Update) -> Options:
    if jax.default_backend() != "cpu":
        return {}
    fused = "LIBRARY_FUSION_TYPE_INDIVIDUAL_DOT" if update.prefers_ynnpack else ""
    options = _ALWAYS | {"xla_cpu_experimental_ynn_fusion_type": fused}
    return _those_known(options | (_ONE_THREAD if update.is_small else {}))


def seldom_options(work: int) -> Options:
    """For code that runs a few dozen times, and would otherwise take longer to compile than to run."""
    return _those_known(_QUICK_TO_COMPILE) if jax.default_backend() == "cpu" and work <= _WORK_IN_A_BLINK else {}


def _those_known(options: Options) -> Options:
    """Options come and go between releases. Without one, training is slower, and as right."""
    return options if _known(*options.items()) else dict(filter(_known, options.items()))


def block_of_ticks() -> int:
    """A GPU returns to the host at each turn of a loop of unknown length. A CPU would only compile a tick twice."""
    return 0 if jax.default_backend() == "cpu" else 32


def packed_size() -> int:
    """Up to so many numbers, a CPU copies an array sooner than it passes one. A GPU would launch a kernel for each."""
    return 4_096 if jax.default_backend() == "cpu" else 0


@cache
def _known(*options: tuple[str, bool | int | str]) -> bool:
    try:
        jax.jit(materialize, compiler_options=dict(options)).lower(0.0).compile()
    except jax.errors.JaxRuntimeError:
        return False
    return True
