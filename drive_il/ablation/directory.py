"""A study's directory. A finished trial is stored in `runs/` by name, and is never rewritten."""

import re
import shutil
from base64 import b64encode
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from pydantic import BaseModel, ConfigDict

from drive_il.ablation.trial_result import TrialResult
from drive_il.config.loading import write_settings
from drive_il.config.settings import Settings
from drive_il.runtime.errors import ConfigError, DataError, InputError
from drive_il.storage.files import (
    get_partial_path,
    remove_empty_directory,
    remove_files,
    require_empty_directory,
    write_bytes,
)
from drive_il.storage.job import lock_directory
from drive_il.storage.run_config import CONFIG_FILE, POLICY_FILE, RESULT_FILE
from drive_il.storage.run_directory import REPORT_FILE, STUDY_VERSION, remove_logs
from drive_il.storage.versioned_json import read_checksummed, write_checksummed

STUDY_FILE = "study.json"
RUNS = "runs"
SCRATCH = "datasets.partial"
TRIAL_PREFIX = "drive-il-"  # of a trial's temporary directory
_TOP_LEVEL_FILES = (STUDY_FILE, REPORT_FILE, "results.csv", "results.md", "results.tex")
_FIGURE_PATTERN = r"(seeds|held-out|costs|horizon|grid-\d+)\.svg"
_RUN_PATTERN = r"seed-\d+-[0-9a-f]{16}"


class _StudyFile(BaseModel):
    model_config = ConfigDict(extra="allow")


def check_output_directory(directory: Path, resume: bool) -> None:
    """Raise unless `directory` is absent or empty, or `resume` is set and it holds a study."""
    if directory.is_dir():
        with lock_directory(directory):
            names = {path.name for path in directory.iterdir()}
        if resume and names <= {SCRATCH, f"{STUDY_FILE}.partial"}:  # killed at startup
            return
    has_study_file = (directory / STUDY_FILE).is_file()
    if not (has_study_file or _find_entries(directory / RUNS, _RUN_PATTERN)):
        require_empty_directory(directory)
    elif not resume:
        raise ConfigError(f"{directory} holds a study; continue it with --resume, or change --out")
    elif has_study_file:
        _read_json(_StudyFile, directory / STUDY_FILE, "delete it, and --resume writes it again")


@contextmanager
def open_study(directory: Path) -> Iterator[None]:
    """Create and lock `directory`, and delete the partial files of a killed process."""
    directory.mkdir(parents=True, exist_ok=True)
    with lock_directory(directory):
        remove_files(get_partial_path(directory / name) for name in _TOP_LEVEL_FILES)
        remove_files(_find_entries(directory / "figures", rf"{_FIGURE_PATTERN}\.partial"))
        for run in _find_entries(directory / RUNS, rf"{_RUN_PATTERN}\.partial"):
            files = [run / name for name in (CONFIG_FILE, POLICY_FILE, RESULT_FILE)]
            remove_files([*files, *map(get_partial_path, files)])
            remove_logs(run)
            remove_empty_directory(run)
        clear_scratch(directory / SCRATCH)
        yield


def clear_scratch(scratch: Path) -> None:
    """Delete the trials' temporary directories, and then `scratch` if it is empty."""
    for trial_directory in _find_entries(scratch, rf"{TRIAL_PREFIX}\w{{8}}"):
        shutil.rmtree(trial_directory)
    remove_empty_directory(scratch)


def remove_reported_figures(directory: Path) -> None:
    """Delete the figures that the existing report embeds. Any other file is the user's."""
    report = file.read_bytes() if (file := directory / REPORT_FILE).is_file() else b""
    paths = filter(Path.is_file, _find_entries(directory / "figures", _FIGURE_PATTERN))
    remove_files(path for path in paths if b',%s"' % b64encode(path.read_bytes()) in report)


def write_study(directory: Path, values: dict[str, Any]) -> None:
    """Write `study.json`, with its format version and checksum."""
    write_checksummed(directory / STUDY_FILE, {"version": STUDY_VERSION, **values})


def read_result(directory: Path, name: str) -> TrialResult | None:
    """Return the stored result of the trial `name`, or None if it has not finished."""
    run = directory / RUNS / name
    hint = "delete its directory, and --resume repeats that run"
    return _read_json(TrialResult, run / RESULT_FILE, hint) if run.exists() else None


def write_result(
    directory: Path, name: str, settings: Settings, result: TrialResult, files: dict[Path, bytes]
) -> None:
    """Atomically create `runs/name`, with the config, `result.json` and `files`."""
    if (run := directory / RUNS / name).exists():  # two arms use equal files at different paths
        return
    staging = get_partial_path(run)
    staging.mkdir(parents=True, exist_ok=True)
    write_settings(settings, staging / CONFIG_FILE)
    for path, content in files.items():
        (staging / path).parent.mkdir(parents=True, exist_ok=True)
        write_bytes(staging / path, content)
    write_checksummed(staging / RESULT_FILE, {"version": STUDY_VERSION, **result.to_dict()})
    staging.rename(run)


def _find_entries(directory: Path, pattern: str) -> list[Path]:
    """Return the entries of `directory` whose names match `pattern`, without symbolic links."""
    return [p for p in directory.glob("*") if re.fullmatch(pattern, p.name) and not p.is_symlink()]


def _read_json[M: BaseModel](model: type[M], path: Path, hint: str) -> M:
    try:
        return read_checksummed(model, path, STUDY_VERSION, first_version=2)
    except InputError as error:
        raise DataError(f"{error}; {hint}") from None
