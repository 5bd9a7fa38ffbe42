"""A checkpoint: a folder of safetensors files, which a manifest commits when it is renamed into place."""

import contextlib
import os
import shutil
import zlib
from collections.abc import Iterable, Mapping
from dataclasses import asdict
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import safetensors.numpy

from fractile.errors import FractileError
from fractile.offline.datasets.fingerprints import Fingerprints
from fractile.policies.forecaster import PREFIX
from fractile.policies.limit_check import LimitCheck
from fractile.policies.policy_file import Arrays
from fractile.system.durable import sync_folder, write_durably
from fractile.training.storage.folder import MANIFEST, RunFolder
from fractile.training.storage.migrations import migrated_arrays
from fractile.training.storage.status import RunStatus


class StoredPolicy(NamedTuple):
    params: Arrays
    statistics: Arrays  # The running statistics of its wrappers.
    step: int
    forecaster: Arrays  # Empty where it has none.
    fingerprints: Fingerprints | None = None  # `stored_policy` adds them.
    check: LimitCheck | None = None


class Checkpoint:
    """The folder's committed checkpoint."""

    def __init__(self, folder: RunFolder) -> None:
        if not folder.has_checkpoint:
            folder.check_manifest_is_not_lost()
            if (folder.path / "checkpoints" / "first").exists():
                raise FractileError(
                    f"{folder.path} has checkpoints/first and no {MANIFEST}. If that file was lost, restore it. "
                    "Otherwise the run is writing its first checkpoint, or was stopped while it did."
                )
            raise FractileError(f"{folder.path} has no checkpoint yet. Wait for the first, or train it again.")
        self.folder, manifest = folder, folder.read_json(MANIFEST)
        with folder.reading(MANIFEST):
            self.name, self.files = Path(manifest["folder"]).name, dict(manifest["files"])
            self.status, self._format = RunStatus(**manifest["standing"]), manifest["format"]

    def read(self, name: str) -> Arrays:
        """The file's arrays, as today's format has them."""
        path = f"checkpoints/{self.name}/{name}.safetensors"
        with self.folder.reading(path):
            with (self.folder.path / path).open("rb") as file:
                content = file.read(min(os.fstat(file.fileno()).st_size, self.files[name]["bytes"] + 1))
            if _summary(content) != self.files[name]:
                raise self.folder.damaged(path, "its length or checksum is not the one recorded")
            try:
                arrays = safetensors.numpy.load(content)
            except safetensors.SafetensorError as error:
                raise self.folder.damaged(path, str(error)) from None
        return migrated_arrays(name, arrays, self.folder.task()) if self._format == 1 else arrays

    def optional(self, name: str) -> Arrays:
        return self.read(name) if name in self.files else {}

    def fingerprints(self) -> Fingerprints | None:
        """A run that is shared as a policy alone has had this file taken out."""
        is_there = (self.folder.path / "checkpoints" / self.name / "fingerprints.safetensors").exists()
        return Fingerprints(**self.read("fingerprints")) if is_there else None

    def policy(self, learner: str, best: bool | None = None, like: Mapping[str, Any] | None = None) -> StoredPolicy:
        """The best, the latest or else the run's own. With `like`, it must have arrays of just those shapes."""
        best = learner == "active" and self.status.keeps_best if best is None else best
        if best and learner not in self.status.best:
            raise FractileError(f"{self.folder.path} has no best policy, since it was never evaluated. Use the latest.")
        name = f"{'best' if best else 'policy'}-{learner}"
        params = self.read(name)
        forecaster = {key: params.pop(key) for key in list(params) if key.startswith(PREFIX)}
        if like is not None:
            self.check(name, params, like)
        step = int(self.status.best[learner]["step"]) if best else self.status.step
        statistics = self.optional(f"wrappers-best-{learner}" if best else "wrappers")
        return StoredPolicy(params, statistics, step, forecaster, check=self.status.best_check if best else None)

    def check(self, name: str, arrays: Arrays, like: Mapping[str, Any]) -> None:
        if differing := first_difference(arrays, like):
            raise self.misfit(name, differing)

    def misfit(self, name: str, detail: str) -> FractileError:
        return FractileError(
            f"The checkpoint's {name} in {self.folder.path} does not fit the run's settings and parts: "
            f"{detail}. Undo any change to its config.toml, and give the parts that it was trained with."
        )


def stored_policy(folder: RunFolder, learner: str, best: bool | None = None, like: Any = None) -> StoredPolicy:
    """As `Checkpoint.policy`, also while the run trains."""
    while True:
        checkpoint = Checkpoint(folder)
        try:
            return checkpoint.policy(learner, best, like)._replace(fingerprints=checkpoint.fingerprints())
        except FractileError:
            if Checkpoint(folder).name == checkpoint.name:  # Otherwise a run in progress has just replaced it.
                raise


def write_checkpoint(folder: RunFolder, status: RunStatus, files: Iterable[tuple[str, Arrays]]) -> None:
    """The last checkpoint stays whole until this one is. `files` is consumed one at a time, to bound the memory."""
    current = Checkpoint(folder).name if folder.has_checkpoint else None
    # The first has a name of its own, which tells a first try that was cut short from a manifest that was lost.
    name = "first" if current is None else f"{status.step}{'-again' if current == str(status.step) else ''}"
    root = folder.path / "checkpoints"
    remove_uncommitted(folder)
    try:
        (root / name).mkdir(parents=True)
        summaries = {}
        for stem, arrays in files:
            content = safetensors.numpy.save({key: np.asarray(array, order="C") for key, array in arrays.items()})
            write_durably(root / name / f"{stem}.safetensors", content)
            summaries[stem] = _summary(content)
            del arrays, content
        sync_folder(root / name)
        sync_folder(root)
        folder.write_json(MANIFEST, {"folder": name, "standing": asdict(status), "files": summaries})
        with contextlib.suppress(OSError):  # A spare, made after the commit, so it also shows that there was one.
            shutil.copyfile(folder.path / MANIFEST, root / name / MANIFEST)
    finally:
        remove_uncommitted(folder)


def remove_uncommitted(folder: RunFolder) -> None:
    """Frees the room of a checkpoint that was replaced, or never finished."""
    kept = Checkpoint(folder).name if folder.has_checkpoint else None
    for entry in (folder.path / "checkpoints").glob("*"):
        if entry.name != kept and (entry.name == "first" or entry.name.removesuffix("-again").isdigit()):
            shutil.rmtree(entry, ignore_errors=True)


def _summary(content: bytes) -> dict[str, int]:
    return {"bytes": len(content), "crc32": zlib.crc32(content)}


def first_difference(arrays: Arrays, like: Mapping[str, Any]) -> str:
    for name in sorted(arrays.keys() | like.keys()):
        found, wanted = (
            f"{side[name].dtype}{list(side[name].shape)}" if name in side else "absent" for side in (arrays, like)
        )
        if found != wanted:
            return f"{name} is {found}, and should be {wanted}"
    return ""
