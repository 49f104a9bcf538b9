"""The layout of a run directory, and readers for its metadata."""

import json
import shlex
from pathlib import Path
from typing import Any

from pydantic import BaseModel

from drive_il.runtime.errors import DataError
from drive_il.storage.dataset_files import (
    DATASET_FILES,
    HISTORY_DIRECTORY,
    IMAGES_FILE,
    MANIFEST_FILE,
)
from drive_il.storage.files import remove_empty_directory, remove_files
from drive_il.storage.run_config import (
    CONFIG_FILE,
    JOB_FILE,
    METRICS_FILE,
    POLICY_FILE,
    RESULT_FILE,
    StoredJob,
)
from drive_il.storage.versioned_json import read_checksummed

FORMAT_VERSION = 4
STUDY_VERSION = 2  # of `study.json` and `result.json`
CHECKPOINT_DIRECTORY = "checkpoints"  # a directory that is deleted when the run finishes
# TensorBoard and CSV logs. Each attempt at a stage appends a new `STAGE/version_N` directory.
LOG_DIRECTORY = "logs"
REPORT_FILE = "report.html"
VIDEO_FILE = "drive.mp4"


class _TrialMetrics(BaseModel):
    offline: dict[str, Any] | None = None


class _RunMetrics(_TrialMetrics):
    datasets: list[str]


def read_metrics(run: Path) -> dict[str, Any]:
    """Return the content of a finished run's `metrics.json`."""
    _read_run_metrics(run)  # verifies the version and the checksum
    return json.loads((run / METRICS_FILE).read_bytes())


def find_run_config(run: Path) -> Path:
    """Return the path of `config.yaml`. A run of a newer format raises a version error."""
    if (run / METRICS_FILE).is_file():
        _read_run_metrics(run)
    return _require_run_file(run, CONFIG_FILE)


def get_dataset_reference(run: Path, dataset: Path) -> str:
    """Return `dataset`, relative to `run` if it is inside, so that the run can be moved."""
    is_inside = dataset.is_relative_to(run.resolve())
    return str(dataset.relative_to(run.resolve()) if is_inside else dataset)


def read_run_datasets(run: Path) -> list[str]:
    """Return the path of every dataset that the run collected or trained on."""
    return [str(run / reference) for reference in _read_run_metrics(run).datasets]


def is_trained_on_recording(run: Path) -> bool:
    """Return whether `run` is a finished run or trial that has offline metrics."""
    if (run / METRICS_FILE).is_file():
        return bool(_read_run_metrics(run).offline)
    if (path := run / RESULT_FILE).is_file():
        return bool(read_checksummed(_TrialMetrics, path, STUDY_VERSION, first_version=2).offline)
    return False


def list_checkpoints(run: Path, round_count: int) -> list[Path]:
    """Return the checkpoint paths of cloning and of `round_count` DAgger rounds."""
    stages = "cloning", *_list_round_names(round_count)
    return [run / CHECKPOINT_DIRECTORY / f"{stage}.safetensors" for stage in stages]


def list_run_files(run: Path, round_count: int) -> list[Path]:
    """Return every file that a run of `round_count` DAgger rounds may write, except its logs."""
    names = JOB_FILE, CONFIG_FILE, POLICY_FILE, VIDEO_FILE, REPORT_FILE, METRICS_FILE
    datasets = _list_datasets(run, round_count)
    datasets += [path / HISTORY_DIRECTORY for path in datasets[1:]]
    return [
        *(run / name for name in names),
        *(path / name for path in datasets for name in DATASET_FILES),
        *list_checkpoints(run, round_count),
    ]


def remove_logs(run: Path) -> None:
    """Delete the files that the loggers wrote, and the directories that this leaves empty."""
    logs = run / LOG_DIRECTORY
    for name in ("metrics.csv*", "hparams.yaml*", "events.out.tfevents.*"):
        remove_files(logs.glob(f"*/version_*/{name}"))
    for directory in (*logs.glob("*/version_*"), *logs.glob("*"), logs):
        remove_empty_directory(directory)


def describe_reuse(directory: Path, job: StoredJob) -> str:
    """Return a sentence on how to use the completed outputs of `job`, or "" if it has none."""
    uses, datasets = [], [directory]
    if job.kind == "run":
        datasets = _list_datasets(directory, job.settings.get("dagger.rounds", 0))
    if (directory / POLICY_FILE).is_file():
        uses.append(_describe_policy_use(directory, job))
    if finished := [str(path) for path in datasets if (path / MANIFEST_FILE).is_file()]:
        uses.append(f"`--data {shlex.join(finished)}` trains on its data")
    return f". Its completed outputs remain usable: {', and '.join(uses)}" if uses else ""


def _describe_policy_use(run: Path, job: StoredJob) -> str:
    command, backbone = ["drive-il", "eval", str(run)], job.settings.get("network.backbone", "")
    is_callable = any(name.startswith("the network.backbone") for name in job.inputs)
    if is_callable or backbone.startswith("__main__:"):
        return f"`load_policy({str(run)!r}, backbone=...)` loads its best policy"
    if is_user_code := ":" in backbone and not backbone.startswith("timm:"):
        command += ["--network.backbone", backbone]
    data = job.settings.get("data", [])
    if data and Path(data[0], IMAGES_FILE).is_file():  # a recording
        command += ["--data", data[0]]
    condition = " if that backbone is unchanged" * is_user_code
    return f"`{shlex.join(command)}` evaluates its best policy{condition}"


def _list_datasets(run: Path, round_count: int) -> list[Path]:
    return [run / "datasets" / name for name in ("demonstrations", *_list_round_names(round_count))]


def _list_round_names(round_count: int) -> list[str]:
    return [f"round-{index}" for index in range(1, round_count + 1)]


def _read_run_metrics(run: Path) -> _RunMetrics:
    path = _require_run_file(run, METRICS_FILE)
    return read_checksummed(_RunMetrics, path, FORMAT_VERSION, first_version=4)


def _require_run_file(run: Path, name: str) -> Path:
    if not run.is_dir():
        raise DataError(f"no run at {run}: there is no such directory")
    if not (run / name).is_file():
        hint = "; --resume continues it" * (run / JOB_FILE).exists()
        raise DataError(f"{run} is not a finished run: it has no {name}{hint}")
    return run / name
