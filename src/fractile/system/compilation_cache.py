"""JAX's cache of compiled code. JAX writes its entries in place, never replaces one, and by default keeps them all."""

import contextlib
import os
import re
from pathlib import Path

from fractile.system.cores import usable_cores

MAX_BYTES = 1_000_000_000
THREADS = "PJRT_NPROC"
_FOLDER = "JAX_COMPILATION_CACHE_DIR"


def keep_compiled_code() -> None:
    """Turns the cache on, unless the user has set it. JAX reads these variables when it is imported.

    XLA splits loops by the number of cores as it compiles, and JAX's key lacks that number. So each has a folder.
    """
    os.environ.setdefault("JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS", "0")
    folder, room = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "fractile", MAX_BYTES
    if _FOLDER in os.environ and Path(os.environ[_FOLDER]).parent != folder:
        return
    os.environ[_FOLDER] = str(folder / f"{os.environ.get(THREADS) or len(usable_cores())}-cores")
    with contextlib.suppress(OSError):
        for facts, entry in sorted(
            ((entry.stat(), entry) for entry in folder.rglob("*-cache")), key=lambda pair: -pair[0].st_mtime
        ):
            if (room := room - facts.st_size) < 0:
                entry.unlink()


def forget_if_damaged(warning: Warning | str) -> bool:
    """Whether JAX warns of an entry that it cannot read. If so, that function's entries go, to be written anew."""
    found = re.match(r"Error reading persistent compilation cache entry for '([\w.-]+)'", str(warning))
    if not found or not os.environ.get(_FOLDER):
        return False
    for entry in Path(os.environ[_FOLDER]).glob(f"{found[1]}-*cache"):
        with contextlib.suppress(OSError):
            entry.unlink()
    return True
