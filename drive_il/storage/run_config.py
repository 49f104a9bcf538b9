"""Integrity of a run's `config.yaml`. Truncated YAML still parses, and would get defaults."""

import hashlib
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from pydantic import BaseModel

from drive_il.runtime.errors import DataError
from drive_il.storage.versioned_json import read_checksummed

CONFIG_FILE = "config.yaml"
JOB_FILE = "job.json"  # written first: only a directory that has it is ever resumed
METRICS_FILE = "metrics.json"  # written last: a run that has it is complete
RESULT_FILE = "result.json"  # a study's run has this instead
POLICY_FILE = "policy.safetensors"
JOB_VERSION = 2
MUTABLE_SETTINGS = ("device", "cuda_kernels", "threads")  # `--resume` may change these

_HEADER = "# checksum: "
_ADVICE = "restore it, and to change a setting, pass --config a copy outside the run"


class StoredJob(BaseModel):
    """The content of `job.json`: a `Job`, and the package that started it."""

    kind: str
    settings: dict[str, Any]
    inputs: dict[str, str]
    written_files: list[str] = []
    package_version: str | None = None  # None in format 1
    package_digest: str | None = None


def read_job(directory: Path) -> StoredJob:
    """Read and verify the `job.json` in `directory`."""
    return read_checksummed(StoredJob, directory / JOB_FILE, JOB_VERSION, first_version=2)


def add_checksum_header(text: str) -> str:
    """Prefix the YAML `text` with a comment line that contains its checksum."""
    return f"{_HEADER}{_hash_lines(text.encode(errors='backslashreplace'))}\n{text}"


def is_run_config(path: Path) -> bool:
    """Return whether `path` is the `config.yaml` of a run, and not a copy, which may be edited."""
    if path.name != CONFIG_FILE:
        return False
    if (job := path.with_name(JOB_FILE)).is_file() and b'"kind": "run"' in job.read_bytes():
        return True
    has_result = any(path.with_name(name).is_file() for name in (METRICS_FILE, RESULT_FILE))
    return has_result and path.with_name(POLICY_FILE).is_file()


def verify_run_config(path: Path, settings: Mapping[str, Any]) -> None:
    """Raise `DataError` unless `path` is intact. `settings` is its content under dotted names."""
    content = path.read_bytes()
    header, _, body = content.partition(b"\n")
    if header.startswith(_HEADER.encode()):
        if header.strip() != f"{_HEADER}{_hash_lines(body)}".encode():
            raise DataError(f"{path} is damaged or was edited: its checksum differs; {_ADVICE}")
        return
    # Run formats 1 to 3 have no checksum. Format 1 has neither `expert` nor conditions.
    last_key = "eval.conditions.vehicles" if "expert" in settings else "eval.video_s"
    if last_key not in settings or not content.endswith(b"\n"):
        raise DataError(f"{path} is damaged: it is truncated at or before {last_key}; {_ADVICE}")
    if path.with_name(JOB_FILE).is_file():
        for name, value in read_job(path.parent).settings.items():
            if name not in MUTABLE_SETTINGS and (name not in settings or settings[name] != value):
                cause = f"{name} is {value!r:.80} in {JOB_FILE}"
                raise DataError(f"{path} is damaged or was edited: {cause}; {_ADVICE}")


def _hash_lines(content: bytes) -> str:
    """Return a digest that ignores line endings, which version control may convert."""
    return hashlib.sha256(b"\n".join(content.splitlines())).hexdigest()
