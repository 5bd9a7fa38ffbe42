"""The folder of compiled code that outlasts a process. A cache that cannot be read or written only costs time."""

import contextlib
import hashlib
import os
import pickle
import uuid
import zlib
from pathlib import Path
from typing import Any

MAX_BYTES = 1_000_000_000


class CompilationCache:
    """Its entries are executable code, as those of JAX's own cache are. So its folder is the user's alone."""

    def __init__(self, parent: str | None = None) -> None:
        self.folder = Path(parent or os.environ.get("XDG_CACHE_HOME") or Path("~/.cache").expanduser()) / "fractile"

    def read(self, key: str) -> Any:
        """None where the entry is missing or damaged."""
        try:
            entry = pickle.loads(zlib.decompress(self._path(key).read_bytes()))
        except (OSError, zlib.error):
            return None
        with contextlib.suppress(OSError):
            os.utime(self._path(key))
        return entry

    def write(self, key: str, entry: Any) -> None:
        """Other processes see the whole entry or none."""
        content, partial = zlib.compress(pickle.dumps(entry), 1), self.folder / uuid.uuid4().hex
        with contextlib.suppress(OSError):
            self.folder.mkdir(0o700, parents=True, exist_ok=True)
            partial.write_bytes(content)
            partial.replace(self._path(key))
            self._drop_least_recently_used()

    def _path(self, key: str) -> Path:
        return self.folder / hashlib.sha256(key.encode()).hexdigest()

    def _drop_least_recently_used(self) -> None:
        room, entries = MAX_BYTES, [(entry.stat(), entry) for entry in self.folder.iterdir() if entry.is_file()]
        for facts, entry in sorted(entries, key=lambda pair: -pair[0].st_mtime):
            if (room := room - facts.st_size) < 0:
                entry.unlink()
