"""`jax.jit`, with the compiled code kept on disk. It changes no setting of JAX, so a user's own code is unaffected.

An executable is stored under its lowered program. A function that has a `name` is also listed under that name, and a
later process then need not even trace it, unless it calls a library.
"""

import contextlib
import copyreg
import gc
import hashlib
import os
from collections.abc import Callable, Iterator
from functools import cache
from typing import Any
from unittest import mock

import jax
import jaxlib
import numpy as np
from jax.experimental.serialize_executable import deserialize_and_load, serialize
from jax.stages import Lowered

from fractile.system.code_digest import code_digest
from fractile.system.compilation_cache import CompilationCache
from fractile.system.cores import THREADS, usable_cores

Function = Callable[..., Any]
_CONFIG: Any = jax.config  # Its options are added as JAX is imported, so a type checker knows none.
_CACHE_HIT = "/jax/compilation_cache/cache_hits"


class CachedJit:
    """`name` must tell everything that the trace depends on, apart from fractile's code and the arguments' types."""

    def __init__(self, function: Function, name: str = "", device: jax.Device | None = None, **options: Any) -> None:
        placed = jax.sharding.make_single_device_sharding(device) if device else None
        self._jitted = jax.jit(function, out_shardings=placed, **options)
        self._name, self._device, self._options = name, device, options
        self._by_signature: dict[Any, Function] = {}
        self._latest: Function | None = None

    def __call__(self, *arguments: Any) -> Any:
        if self._latest is not None and not _is_debugging():
            try:
                return self._latest(*arguments)
            except (TypeError, ValueError):  # It checks its arguments far sooner than a signature could be made.
                pass
        leaves, tree = jax.tree.flatten(arguments)
        if _is_debugging() or any(isinstance(leaf, jax.core.Tracer) for leaf in leaves):
            return self._jitted(*arguments)
        signature = tree, tuple(map(jax.typeof, leaves))
        if signature not in self._by_signature:
            with _collector_paused():
                self._by_signature[signature] = self._executable(arguments, repr(signature))
        if self._by_signature[signature] is self._latest:  # Such as arrays that lie on another device.
            return self._jitted(*arguments)
        self._latest = None if self._by_signature[signature] is self._jitted else self._by_signature[signature]
        return self._by_signature[signature](*arguments)

    def _executable(self, arguments: tuple[Any, ...], signature: str) -> Function:
        device, parent = self._device or _default_device(), _CONFIG.jax_compilation_cache_dir or ""
        if not _CONFIG.jax_enable_compilation_cache or not _machine(device):
            return self._jitted
        store = CompilationCache(None if "://" in parent else parent)
        cores = os.environ.get(THREADS) or len(usable_cores())  # XLA splits loops by their number as it compiles.
        target = repr((_machine(device), cores, os.environ.get("XLA_FLAGS"), self._options))

        def loaded(key: str, inputs: Any, outputs: Any) -> Function | None:
            with contextlib.suppress(Exception):  # An entry that does not load is compiled and written again.
                return deserialize_and_load(store.read(key), inputs, outputs, device.client, [device])
            return None

        name = self._name and repr((target, self._name, signature, code_digest(), jax.config.values))
        if name and (listed := store.read(name)) and (found := loaded(*listed)):
            return found
        lowered = self._jitted.lower(*arguments)
        if not (program := _program_digest(lowered, text := lowered.as_text())):
            return self._jitted
        listed = target + program, lowered.in_tree, lowered.out_tree
        if not (found := loaded(*listed)):
            with _events_of_jax() as events:
                found = lowered.compile()
            if _CACHE_HIT not in events:  # What JAX has read from a cache of its own, it would store with no code.
                with contextlib.suppress(ValueError, NotImplementedError), _keeping_layouts():  # It cannot store all.
                    store.write(listed[0], serialize(found)[0])
        if name and "custom_call" not in text:  # Lowering links such calls, as to LAPACK. Unlinked, they crash.
            store.write(name, listed)
        return found


def _is_debugging() -> bool:
    return _CONFIG.jax_disable_jit or _CONFIG.jax_debug_nans


def _default_device() -> jax.Device:
    chosen = _CONFIG.jax_default_device
    return chosen if isinstance(chosen, jax.Device) else jax.local_devices(backend=chosen)[0]


@cache
def _machine(device: jax.Device) -> str:
    """The compiler, and the processor's features. Empty if this release of jaxlib no longer tells those."""
    try:
        from jaxlib.xla_client import get_topology_for_devices

        topology = get_topology_for_devices([device]).fingerprint()
    except (ImportError, AttributeError, jax.errors.JaxRuntimeError):
        return ""
    return repr((jax.__version__, jaxlib.__version__, device.client.platform_version, device.id, topology))


def _program_digest(lowered: Lowered, text: str) -> str:
    """A program's text leaves out which arguments it reads, and from JAX 0.12 on its larger constants.

    Empty for a program that calls back into Python, and where a release of JAX no longer tells these things.
    """
    try:
        facts, constants = lowered._lowering.compile_args, lowered._lowering.const_args  # type: ignore[attr-defined]
        if facts["host_callbacks"]:
            return ""
        types = jax.tree.leaves(lowered.args_info), sorted(facts["kept_var_idx"])
        numbers = b"".join(np.asarray(constant).tobytes() for constant in constants)
    except (AttributeError, KeyError, TypeError):
        return ""
    return hashlib.sha256(f"{types}{text}".encode() + numbers).hexdigest()


@contextlib.contextmanager
def _events_of_jax() -> Iterator[list[str]]:
    events: list[str] = []

    def note(event: str, **_: Any) -> None:
        events.append(event)

    jax.monitoring.register_event_listener(note)
    try:
        yield events
    finally:
        jax.monitoring.unregister_event_listener(note)


@contextlib.contextmanager
def _collector_paused() -> Iterator[None]:
    """Tracing makes many small objects, and each collection would search all of JAX."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()


def _keeping_layouts() -> contextlib.AbstractContextManager[Any]:
    """JAX 0.12 compares its default layout by identity. With a pickled copy, no gradient of a result could be taken."""
    return mock.patch.dict(copyreg.dispatch_table, {type(_default_layout()): lambda _: (_default_layout, ())})


def _default_layout() -> Any:
    return getattr(jax.typeof(0.0), "layout", None)
