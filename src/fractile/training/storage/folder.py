"""The run folder: what identifies it, its settings, and its lock. `docs/reference/run-folder.md` has the format."""

import contextlib
import json
import os
import platform
from collections.abc import Iterator, Mapping, Sequence
from importlib import metadata
from typing import Any

import filelock
import jax

from fractile.config.part_names import check_same_parts, part_descriptions, part_names
from fractile.config.settings.files import RENAMED_SINCE_FORMAT_1, read_settings, settings_text
from fractile.config.settings.flat import Settings
from fractile.config.settings.run import usual_forecast_steps
from fractile.errors import FractileError, Location, users_path
from fractile.policies.policy_file import FORMAT, check_format
from fractile.spaces.task import Task
from fractile.system.durable import sync_folder, write_durably

MANIFEST = "checkpoint.json"
_IDENTITY, _CONFIG, _LOCK = "run.json", "config.toml", ".fractile.lock"
_LEFT_BY_FILE_BROWSERS = {".DS_Store", "Thumbs.db", "desktop.ini"}
_PACKAGES = ("fractile", "jax", "jaxlib", "equinox", "optax", "numpy", "gymnasium", "ale-py", "pgx", "minari")


class RunFolder:
    def __init__(self, path: Location) -> None:
        self.path = users_path(path, "A run folder")

    @classmethod
    def existing(cls, path: Location) -> "RunFolder":
        folder = cls(path)
        with folder.reading(_IDENTITY):
            found = (folder.path / _IDENTITY).is_file()
        if not found:
            if inner := min(folder.path.glob(f"*/{_IDENTITY}"), default=None):
                raise FractileError(f"{folder.path} is not a run, but a folder of runs. Give one, as {inner.parent}")
            otherwise = "it is a file" if folder.path.exists() else "there is no such folder"
            cause = "it has no run.json" if folder.path.is_dir() else otherwise
            raise FractileError(f"{folder.path} is not a run: {cause}. Give the folder that `fractile train` wrote.")
        folder.identity()
        return folder

    @property
    def has_checkpoint(self) -> bool:
        return (self.path / MANIFEST).exists()

    @property
    def has_begun(self) -> bool:
        return (self.path / _IDENTITY).exists()

    def identity(self) -> dict[str, Any]:
        return self.read_json(_IDENTITY)

    def task(self) -> Task:
        with self.reading(_IDENTITY):
            return Task.from_json(self.identity()["task"])

    def settings(self) -> Settings:
        """A setting that is newer than the run takes its default, which is the behaviour from before it."""
        try:
            values = read_settings(self.path / _CONFIG)
            if missing := self._missing_settings(values):
                lost = missing[0] + f" and {len(missing) - 1} more" * (len(missing) > 1)
                raise FractileError(f"{self.path / _CONFIG} is damaged: it has lost {lost}, which the run had.")
            if values.get("critics") and (values.get("env") or not values.get("dataset")):
                # Format 1 kept such a run's forecasts up to date, so one that is extended must get new ones.
                values.setdefault("forecast_steps", usual_forecast_steps(values["steps"]))
            return Settings.from_flat(values)
        except FractileError as error:
            error.add_note("If a newer fractile wrote this run, upgrade. Otherwise restore its config.toml.")
            raise

    def _missing_settings(self, values: dict[str, Any]) -> list[str]:
        """Settings that a damaged config.toml has lost. For an early run, with no list, its last lines are checked."""
        last = ("new_priority", "env_kwargs", *(["passive_new_priority"] if values.get("passive_agent") else []))
        with self.reading(_IDENTITY):
            listed = [RENAMED_SINCE_FORMAT_1.get(name, name) for name in self.identity().get("settings", last)]
            return [name for name in listed if name not in _names_in(values)]

    def parts(self) -> dict[str, str]:
        """Descriptions of the user's own parts, by their roles. Early runs have their names alone."""
        with self.reading(_IDENTITY):
            identity = self.identity()
            return dict(identity["parts"]) | dict(identity.get("part_descriptions", {}))

    def check_parts(self, parts: Mapping[str, object], roles: Sequence[str] | None = None) -> None:
        """The user's own parts are recorded by name and never imported, so the caller must bring the same again."""
        with self.reading(_IDENTITY):
            stored, descriptions = dict(self.identity()["parts"]), dict(self.identity().get("part_descriptions", {}))
        check_same_parts(str(self.path), stored, descriptions, parts, roles)

    def check_writable(self) -> None:
        """Refuses anything but a run, an empty folder or a new one. It writes nothing."""
        with self.writing():
            if self.path.exists() and not self.path.is_dir():
                raise FractileError(f"{self.path} is a file. Choose a folder for out.")
            names = {entry.name for entry in self.path.iterdir()} if self.path.exists() else set()
        if names - _LEFT_BY_FILE_BROWSERS - {_LOCK, f"{_IDENTITY}.partial"}:
            if not self._is_identified(names):
                raise FractileError(f"{self.path} holds other files and is not a run. Choose a new or empty folder.")
            self.task()
        self.check_manifest_is_not_lost()

    def check_manifest_is_not_lost(self) -> None:
        spare = max(self.path.glob(f"checkpoints/*/{MANIFEST}"), key=os.path.getmtime, default=None)
        if (spare or any(self.path.glob("checkpoints/[0-9]*"))) and not self.has_checkpoint:
            remedy = f"Copy {spare} into {self.path}." if spare else "Restore that file from a copy of the run."
            raise FractileError(f"{self.path} has lost its {MANIFEST}, though its checkpoint is there. {remedy}")

    @contextlib.contextmanager
    def locked(self, wait_seconds: float = 0) -> Iterator[None]:
        lock = filelock.FileLock(self.path / _LOCK, timeout=wait_seconds)
        with self.writing():
            self.path.mkdir(parents=True, exist_ok=True)
            try:
                lock.acquire()
            except filelock.Timeout:
                raise FractileError(
                    f"Another process is training in {self.path}. Stop it, or choose another folder."
                ) from None
        try:
            yield
        finally:
            lock.release()

    def write_identity(self, task: Task, parts: Mapping[str, object], settings: Settings) -> None:
        versions = {"python": platform.python_version()}
        for package in _PACKAGES:
            with contextlib.suppress(metadata.PackageNotFoundError):
                versions[package] = metadata.version(package)
        device = jax.devices()[0].device_kind
        own: dict[str, object] = {"parts": part_names(parts), "part_descriptions": part_descriptions(parts)}
        own |= {"settings": _names_in(settings.flat())}
        self.write_json(_IDENTITY, {"task": task.to_json(), **own, "versions": versions, "device": device})

    def write_settings(self, settings: Settings) -> None:
        self._replace(_CONFIG, settings_text(settings.flat()))

    def write_json(self, name: str, content: dict[str, Any]) -> None:
        self._replace(name, json.dumps({"format": FORMAT, **content}, indent=1) + "\n")

    def read_json(self, name: str) -> dict[str, Any]:
        with self.reading(name):
            content = json.loads((self.path / name).read_text("utf-8-sig"))
            check_format(self.path, content["format"])
            return content

    @contextlib.contextmanager
    def reading(self, name: str) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            raise FractileError(f"Cannot read {self.path / name}: {error.strerror}. Restore it.") from None
        except (ValueError, KeyError, TypeError, AttributeError, RecursionError) as error:
            raise self.damaged(name, f"{type(error).__name__}: {error}") from None

    @contextlib.contextmanager
    def writing(self, step: int | None = None) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            if step is None:
                raise FractileError(
                    f"Cannot write to {self.path}: {error.strerror}. Put that right, or choose another folder."
                ) from None
            raise FractileError(
                f"Cannot write to {self.path} at step {step}: {error.strerror}. Once that is put right, the same "
                "command goes on from the last checkpoint."
            ) from None

    def damaged(self, name: str, detail: str) -> FractileError:
        return FractileError(f"{self.path / name} is damaged ({detail}). Restore it from a copy, or train again.")

    def _is_identified(self, names: set[str]) -> bool:
        """Other tools write a run.json too, so where nothing else of a run is there, it has to be readable."""
        if _IDENTITY in names and not names & {MANIFEST, _LOCK}:
            try:
                self.task()
            except FractileError:
                return False
        return _IDENTITY in names

    def _replace(self, name: str, text: str) -> None:
        partial = self.path / f"{name}.partial"
        write_durably(partial, text.encode())
        partial.replace(self.path / name)
        sync_folder(self.path)


def _names_in(values: Mapping[str, Any]) -> list[str]:
    return [*values, *(f"env_kwargs.{key}" for key in values.get("env_kwargs", ()))]
