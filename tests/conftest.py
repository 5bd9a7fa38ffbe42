"""Settings for every test, and for the processes that tests start."""

import gc
import os
import sys
import tempfile
from importlib.metadata import version
from importlib.util import find_spec
from pathlib import Path

# Networks here are tiny, so compiling takes longer than running. Tests compile plainly, and share what they compile.
_PLAIN = "--xla_backend_optimization_level=0 --xla_llvm_disable_expensive_passes=true"
_PLAIN += " --xla_cpu_parallel_codegen_split_count=1"
if version("jaxlib").startswith("0.10."):  # Three times quicker still. Later releases have dropped the flag.
    _PLAIN += " --xla_cpu_use_fusion_emitters=false --xla_cpu_max_isa=AVX"  # With FMA, equal sums round unequally.
if find_spec("jax_plugins"):  # On a GPU, tests share its memory, and compare with a CPU's precision.
    _PLAIN = "--xla_gpu_deterministic_ops=true --xla_gpu_autotune_level=0"
    os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
    os.environ.setdefault("JAX_DEFAULT_MATMUL_PRECISION", "highest")
os.environ.setdefault("XLA_FLAGS", _PLAIN)
os.environ.setdefault("JAX_COMPILATION_CACHE_DIR", str(Path(tempfile.gettempdir()) / "fractile-tests-jax-cache"))
os.environ.setdefault("JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS", "0")
os.environ.setdefault("JAX_INCLUDE_FULL_TRACEBACKS_IN_LOCATIONS", "0")
os.environ.setdefault("JAX_NUMPY_RANK_PROMOTION", "raise")
os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")  # Its threads would spin against the other tests.
os.environ.setdefault("MPLBACKEND", "Agg")
os.environ.setdefault("SDL_VIDEODRIVER", "dummy")
gc.set_threshold(100_000)  # Tracing makes many small objects, and each collection would search all of JAX.

import pytest  # noqa: E402
from hypothesis import settings  # noqa: E402

settings.register_profile("seeded", derandomize=True, database=None, deadline=None, max_examples=20)
settings.load_profile("seeded")


@pytest.fixture(autouse=True)
def forget_written_modules(tmp_path_factory):
    """Tests write modules of the same name, such as my_rules, and Python would import only the first."""
    known = set(sys.modules)
    yield
    for name in sys.modules.keys() - known:
        file = getattr(sys.modules.get(name), "__file__", None)
        if file and Path(file).is_relative_to(tmp_path_factory.getbasetemp()):
            del sys.modules[name]


@pytest.fixture
def optimized_loops(monkeypatch):
    """The other tests compile plainly, which is far too slow for thousands of updates of a recipe's network."""
    from fractile.kernels import xla_options

    xla_options.quick_options()  # XLA reads its flags once, when it first compiles.
    monkeypatch.setenv("XLA_FLAGS", os.environ["XLA_FLAGS"].replace("--xla_backend_optimization_level=0", ""))


@pytest.fixture
def no_cache_on_disk(monkeypatch):
    """For tests that count compilations, which what an earlier test has stored would hide."""
    from fractile.system import cached_jit

    monkeypatch.setattr(cached_jit, "_machine", lambda device: "")


@pytest.fixture
def short_survey(monkeypatch):
    """An Atari game's takes ten seconds."""
    monkeypatch.setattr("fractile.training.survey._MOST_STEPS", 200)


def pytest_collection_modifyitems(items):
    """The slowest files go first, so that no core is left with one of them at the end."""
    slowest = ("test_golden.py", "test_every_preset.py", "test_format.py", "test_forecasts.py", "test_docs.py")
    items.sort(key=lambda item: item.path.name not in slowest)
