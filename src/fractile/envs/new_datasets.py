"""Where a Minari dataset goes."""

import contextlib
import tempfile
from collections.abc import Iterator
from pathlib import Path
from types import ModuleType

from fractile.errors import FractileError


def namespace_of(minari: ModuleType, dataset_id: str) -> str | None:
    try:
        return minari.dataset.minari_dataset.parse_dataset_id(dataset_id)[0]
    except (ValueError, TypeError):
        raise FractileError(
            f"{dataset_id!r} is not a dataset id. Write a name and a version, such as expert-v0 or "
            "cartpole/expert-v0, in letters, digits, - and _. What comes before a / needs two characters."
        ) from None


@contextlib.contextmanager
def new_dataset(minari: ModuleType, dataset_id: str) -> Iterator[Path]:
    """A hidden folder for the data, which becomes the dataset only if the block succeeds."""
    namespace = namespace_of(minari, dataset_id)
    try:
        path = minari.storage.get_dataset_path(dataset_id)
        if path.exists():
            raise FractileError(f"There is a dataset {dataset_id} already, in {path}. Choose another name or version.")
        with tempfile.TemporaryDirectory(prefix=".writing-", dir=minari.storage.get_dataset_path()) as hidden:
            (staged := Path(hidden, "dataset", "data")).mkdir(parents=True)
            yield staged
            if namespace and namespace not in minari.namespace.list_local_namespaces():
                minari.namespace.create_namespace(namespace)
            staged.parent.rename(path)  # This fails if another process has made the dataset meanwhile.
    except OSError as error:
        raise FractileError(
            f"Cannot write the dataset {dataset_id}: {error}. MINARI_DATASETS_PATH sets the folder."
        ) from None
