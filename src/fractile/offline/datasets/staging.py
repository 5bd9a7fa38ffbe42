"""Creates a Minari dataset atomically, in a staging folder."""

import contextlib
import shutil
import uuid
from collections.abc import Iterator
from pathlib import Path
from types import ModuleType

import filelock

from fractile.errors import FractileError
from fractile.system.durable import sync_file, sync_folder

_STAGING = ".writing-"


def namespace_of(minari: ModuleType, dataset_id: str) -> str | None:
    try:
        namespace = minari.dataset.minari_dataset.parse_dataset_id(dataset_id)[0]
    except (ValueError, TypeError):
        raise FractileError(
            f"{dataset_id!r} is not a dataset id. Write a name and a version, such as expert-v0 or "
            "cartpole/expert-v0, in letters, digits, - and _. What comes before a / needs two characters."
        ) from None
    if "data" in (namespace or "").lower().split("/"):
        raise FractileError(
            f"Minari takes any folder with data in it for a dataset, so {dataset_id} would break its list of them. "
            "Choose another word than data before the /."
        )
    return namespace


@contextlib.contextmanager
def new_dataset(minari: ModuleType, dataset_id: str) -> Iterator[Path]:
    """A hidden folder for the data, which becomes the dataset only if the block succeeds."""
    namespace = namespace_of(minari, dataset_id)
    try:
        root, path = minari.storage.get_dataset_path(), minari.storage.get_dataset_path(dataset_id)
        if path.exists():
            raise FractileError(f"There is a dataset {dataset_id} already, in {path}. Choose another name or version.")
        _remove_abandoned(root)
        with _owned(root / f"{_STAGING}{uuid.uuid4().hex}") as hidden:
            (staged := hidden / "dataset" / "data").mkdir(parents=True)
            yield staged
            _sync(staged.parent)
            if namespace and namespace not in minari.namespace.list_local_namespaces():
                minari.namespace.create_namespace(namespace)
            staged.parent.rename(path)  # This fails if another process has made the dataset meanwhile.
            sync_folder(path.parent)
    except OSError as error:
        raise FractileError(
            f"Cannot write the dataset {dataset_id}: {error}. MINARI_DATASETS_PATH sets the folder."
        ) from None


@contextlib.contextmanager
def _owned(folder: Path) -> Iterator[Path]:
    """Locks the folder's name, and removes the folder afterwards. The lock ends with the process that holds it."""
    lock = folder.with_suffix(".lock")
    with filelock.FileLock(lock, timeout=0):
        try:
            yield folder
        finally:
            shutil.rmtree(folder, ignore_errors=True)
            with contextlib.suppress(OSError):  # Windows cannot remove an open file, and filelock does so there.
                lock.unlink()


def _remove_abandoned(root: Path) -> None:
    """Deletes the staging folders of writers that were killed."""
    for folder in root.glob(f"{_STAGING}*"):
        if folder.is_dir():
            with contextlib.suppress(OSError), _owned(folder):  # A timeout is one: that writer is still at work.
                pass


def _sync(folder: Path) -> None:
    for path in (*folder.rglob("*"), folder):
        if path.is_dir():
            sync_folder(path)
        else:
            with path.open("rb+") as file:
                sync_file(file)
