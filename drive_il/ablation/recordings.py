"""Find a study's recordings on a worker by digest, or copy them there through Dask."""

import uuid
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING

from drive_il.data.dataset import open_dataset
from drive_il.runtime.errors import InputError
from drive_il.storage.dataset_files import DATASET_FILES

if TYPE_CHECKING:
    from distributed import Client, Worker

CHUNK_BYTES = 16 * 1024**2


def find_recording(client_path: Path, digest: str, cache_directory: Path | None) -> Path | None:
    """Return a dataset on this machine that has `digest`, or None."""
    for path in _list_candidates(client_path, digest, cache_directory):
        with suppress(InputError, OSError):
            if open_dataset(path).compute_digest() == digest:
                return path.resolve()
    return None


def get_cache_directory(worker: "Worker") -> Path:
    """Return the directory of received recordings, which Dask deletes when `worker` exits."""
    return Path(worker.local_directory, "recordings")


def send_recording(client: "Client", worker_address: str, path: Path, digest: str) -> None:
    """Copy the dataset at `path` into a worker's cache, one chunk at a time."""
    staging_name, workers = uuid.uuid4().hex, [worker_address]
    for name in DATASET_FILES:
        if (path / name).is_file():
            with (path / name).open("rb") as file:
                while chunk := file.read(CHUNK_BYTES):
                    client.run(_append_chunk, staging_name, name, chunk, workers=workers)
    client.run(_commit_recording, staging_name, digest, workers=workers)


def _list_candidates(path: Path, digest: str, cache_directory: Path | None) -> Iterator[Path]:
    """Yield the cached copy, `path`, and its suffixes under `.`, `data/` and `runs/`."""
    if cache_directory:
        yield cache_directory / digest
    yield path
    for start in range(1, len(path.parts)):
        yield from (Path(root, *path.parts[start:]) for root in (".", "data", "runs"))


def _append_chunk(staging_name: str, name: str, chunk: bytes, dask_worker: "Worker") -> None:
    directory = get_cache_directory(dask_worker) / staging_name
    directory.mkdir(parents=True, exist_ok=True)
    with (directory / name).open("ab") as file:
        file.write(chunk)


def _commit_recording(staging_name: str, digest: str, dask_worker: "Worker") -> None:
    directory = get_cache_directory(dask_worker)
    if not (directory / digest).exists():  # another client may have sent it meanwhile
        (directory / staging_name).rename(directory / digest)
