"""Run one trial, in a worker. A study's client starts without this module's slow imports."""

import gc
import io
import sys
import tempfile
import threading
import time
from contextlib import redirect_stderr, redirect_stdout
from pathlib import Path

import torch

from drive_il.ablation.directory import TRIAL_PREFIX
from drive_il.ablation.recordings import find_recording
from drive_il.ablation.trial import MissingRecordingError, Trial, TrialOutput, prepare_trial
from drive_il.ablation.trial_result import TrialResult
from drive_il.config.settings import Settings
from drive_il.config.study import Horizon
from drive_il.envs.user_env import open_env
from drive_il.pipeline.checks import PreparedRun
from drive_il.pipeline.fingerprints.user_code import UserCode
from drive_il.pipeline.inputs import map_paths
from drive_il.pipeline.stages import plan_evaluation, run_stages
from drive_il.runtime.devices import set_thread_count
from drive_il.runtime.errors import ConfigError
from drive_il.storage.package import get_package
from drive_il.storage.run_config import POLICY_FILE
from drive_il.storage.run_directory import LOG_DIRECTORY
from drive_il.training.trainer import TrainerOptions

# torch's threads and generators belong to the process, and a Dask worker may have several threads.
_TRIAL_LOCK = threading.Lock()


def run_trial(
    trial: Trial, scratch: Path | None = None, cache_directory: Path | None = None
) -> TrialOutput:
    """Train and evaluate in a temporary directory under `scratch`.

    `cache_directory` holds the recordings that were sent to this machine.
    """
    if get_package() != trial.package:
        raise ConfigError(f"the client has drive-il {trial.package}, the worker {get_package()}")
    with (
        _TRIAL_LOCK,
        tempfile.TemporaryDirectory(prefix=TRIAL_PREFIX, dir=scratch) as directory,
        redirect_stdout(sys.stderr),
        redirect_stderr(io.StringIO()),  # concurrent progress bars would overwrite each other
    ):
        if torch.cuda.is_initialized():  # other workers need the previous trial's GPU memory
            gc.collect()
            torch.cuda.empty_cache()
        settings = _locate_recordings(trial, cache_directory)
        set_thread_count(settings.threads)
        with trial.files.unpack(Path(directory, "files")) as relocate:
            settings = map_paths(settings, relocate)
            with UserCode(settings.code) as user_code, open_env(settings.env) as env:
                run, fingerprint = prepare_trial(settings, user_code, env)
                if trial.files.fingerprint.files:
                    trial.files.require_same(fingerprint, relocate)
                return _train_and_evaluate(run, trial.horizon, Path(directory))


def _locate_recordings(trial: Trial, cache_directory: Path | None) -> Settings:
    """Return the trial's settings with this machine's paths in `data`."""
    local_paths = []
    for path, digest in zip(map(Path, trial.settings.data), trial.recordings, strict=True):
        if not (local_path := find_recording(path, digest, cache_directory)):
            raise MissingRecordingError(path, digest)
        local_paths.append(str(local_path))
    return trial.settings.model_copy(update={"data": tuple(local_paths)})


def _train_and_evaluate(run: PreparedRun, horizon: Horizon | None, directory: Path) -> TrialOutput:
    start_time = time.perf_counter()
    plan = plan_evaluation(run.settings, not run.simulation, is_trial=True, horizon=horizon)
    result = run_stages(
        run, plan, directory, TrainerOptions(log_directory=directory / LOG_DIRECTORY)
    )
    paths = filter(Path.is_file, [directory / POLICY_FILE, *(directory / LOG_DIRECTORY).rglob("*")])
    files = {path.relative_to(directory): path.read_bytes() for path in paths}
    return TrialOutput(TrialResult.from_run(result, time.perf_counter() - start_time), files)
