"""The lock on a command's output directory, and the `job.json` that `--resume` checks."""

import fcntl
import os
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

from drive_il.runtime.errors import ConfigError, DataError
from drive_il.storage.dataset_files import DATASET_FILES
from drive_il.storage.files import get_partial_path, remove_files, require_empty_directory
from drive_il.storage.package import Package, get_package, hash_file
from drive_il.storage.run_config import JOB_FILE, JOB_VERSION, MUTABLE_SETTINGS, StoredJob, read_job
from drive_il.storage.run_directory import describe_reuse, list_run_files
from drive_il.storage.versioned_json import write_checksummed


class Job(NamedTuple):
    """Everything that a command's result depends on."""

    kind: str  # run, collect or import
    settings: Mapping[str, Any]  # JSON values, under dotted names
    inputs: Mapping[str, str]  # a digest of each file, dataset or value that the result depends on
    written_files: Sequence[str] = ()  # by the user's code; not inputs, even when read back later


def read_resumed_settings(directory: Path, kind: str, resume: bool) -> dict[str, Any]:
    """Return the settings that the job in `directory` was started with, or {} for a new job.

    Raises:
        InputError: `directory` is locked, or is not empty and cannot be resumed as a `kind` job.
    """
    if not (directory / JOB_FILE).is_file():
        _require_unused_directory(directory, resume)
        return {}
    with lock_directory(directory):
        stored = read_job(directory)
    if stored.kind != kind:
        raise ConfigError(f"{directory} is not empty: it has the work of `drive-il {stored.kind}`")
    if not resume:
        raise ConfigError(f"{directory} is not empty; give --resume to continue, or another --out")
    _require_same_package(directory, stored)
    return stored.settings


@contextmanager
def open_job(directory: Path, job: Job, resume: bool, keep_empty: bool = True) -> Iterator[None]:
    """Lock `directory`, start or resume `job` in it, and delete a killed job's temporary files.

    Args:
        resume: Continue the job in `directory`, if it has the same settings, inputs and package.
        keep_empty: If False, a job that fails before writing any output deletes its `job.json`.
    """
    directory.mkdir(parents=True, exist_ok=True)
    job_path = directory / JOB_FILE
    with lock_directory(directory):
        if resume and job_path.is_file():
            _require_same_job(directory, job)
        else:  # another process may have written to it since `read_resumed_settings`
            _require_unused_directory(directory, resume)
        remove_files(map(get_partial_path, _list_outputs(directory, job)))
        try:
            if not job_path.is_file():
                _write_job(job_path, job)
            yield
        except BaseException:
            if not keep_empty and list(directory.iterdir()) == [job_path]:
                job_path.unlink()
            raise


@contextmanager
def lock_directory(directory: Path) -> Iterator[None]:
    """Take an exclusive `flock`, which the kernel releases even if the process is killed."""
    descriptor = os.open(directory, os.O_RDONLY)
    try:
        try:
            fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise ConfigError(f"directory {directory} is locked by another process") from None
        yield
    finally:
        os.close(descriptor)


def _require_same_package(directory: Path, stored: StoredJob) -> None:
    package = Package(stored.package_version or "", stored.package_digest or "")
    if package != get_package():
        author = f"drive_il {package}" if package.version else "an earlier version of drive_il"
        cause = f"{directory} was started by {author}, and this is {get_package()}"
        raise _create_resume_error(directory, stored, cause)


def _require_same_job(directory: Path, job: Job) -> None:
    stored = read_job(directory)
    _require_same_package(directory, stored)
    for name in {**stored.settings, **job.settings}:
        old, new = stored.settings.get(name), job.settings.get(name)
        if name not in MUTABLE_SETTINGS and new != old:
            raise ConfigError(
                f"{directory} was started with {name} {old!r:.80}, not {new!r:.80}; --resume "
                "cannot change a setting, so omit it, or give another --out"
            )
    if changes := _list_input_changes(stored, job):
        others = f" (and {len(changes) - 1} more)" * (len(changes) > 1)
        cause = f"{changes[0]} since {directory} was started{others}"
        raise _create_resume_error(directory, stored, cause)


def _list_input_changes(stored: StoredJob, job: Job) -> list[str]:
    """Describe each input that was changed, added or removed."""
    old = dict(stored.inputs)
    new = {name: digest for name, digest in job.inputs.items() if name not in stored.written_files}
    is_edited = any(old[name] != new[name] for name in old.keys() & new.keys())
    if not is_edited and _count_contents(old) == _count_contents(new):
        return []  # at most, files were moved
    for name in old.keys() - new.keys():
        # Code that has cached a file's content in this process does not open it again.
        if Path(name).is_absolute() and Path(name).is_file():
            new[name] = hash_file(Path(name))
    return [
        *(f"{name} has changed" for name in old if new.get(name, old[name]) != old[name]),
        *(f"{name} has been added to the inputs" for name in new if name not in old),
        *(f"{name} has been removed from the inputs" for name in old if name not in new),
    ]


def _count_contents(inputs: Mapping[str, str]) -> Counter[tuple[str, str]]:
    return Counter((Path(name).name, digest) for name, digest in inputs.items())


def _create_resume_error(directory: Path, stored: StoredJob, cause: str) -> DataError:
    return DataError(f"{cause}; give another --out{describe_reuse(directory, stored)}")


def _list_outputs(directory: Path, job: Job) -> list[Path]:
    """Return every file that `job` may write atomically."""
    if job.kind == "run":
        return list_run_files(directory, job.settings["dagger.rounds"])
    return [directory / name for name in (JOB_FILE, *DATASET_FILES)]


def _require_unused_directory(directory: Path, resume: bool) -> None:
    """Require an empty directory. `resume` also accepts a job killed while writing `job.json`."""
    stale_paths = [get_partial_path(directory / JOB_FILE)]
    if not (resume and directory.is_dir() and list(directory.iterdir()) == stale_paths):
        require_empty_directory(directory)


def _write_job(path: Path, job: Job) -> None:
    version, digest = get_package()
    values = {"version": JOB_VERSION, "package_version": version, "package_digest": digest}
    write_checksummed(path, values | job._asdict())
