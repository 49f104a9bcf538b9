"""The main job: run the stages in a run directory, and write its video, report and metrics."""

import time
from pathlib import Path
from typing import Any

from drive_il.config.loading import format_settings_yaml, write_settings
from drive_il.config.settings import Settings
from drive_il.envs.user_env import open_env
from drive_il.evaluation.suite import create_evaluation_stream
from drive_il.pipeline.checks import PreparedRun, check_devices, estimate_run_bytes, prepare_run
from drive_il.pipeline.contexts import get_augmentation
from drive_il.pipeline.fingerprints.user_code import UserCode
from drive_il.pipeline.inputs import create_job, make_paths_absolute
from drive_il.pipeline.stages import EvaluationPlan, plan_evaluation, run_stages
from drive_il.report.page import write_report
from drive_il.report.results import RunResult
from drive_il.report.video import write_redrive_video, write_video
from drive_il.runtime.devices import set_thread_count
from drive_il.storage.files import check_disk_space, remove_empty_directory, remove_files
from drive_il.storage.job import open_job
from drive_il.storage.run_config import CONFIG_FILE, METRICS_FILE
from drive_il.storage.run_directory import (
    CHECKPOINT_DIRECTORY,
    REPORT_FILE,
    VIDEO_FILE,
    list_checkpoints,
    read_metrics,
)
from drive_il.storage.versioned_json import write_checksummed
from drive_il.training.trainer import TrainerOptions


def execute_run(
    settings: Settings, directory: Path, resume: bool, options: TrainerOptions
) -> dict[str, Any]:
    """Fill the run directory, and return the content of its `metrics.json`."""
    started = time.perf_counter()
    set_thread_count(settings.threads)
    check_devices(settings)
    with UserCode(settings.code) as user_code, open_env(settings.env) as env:
        with user_code.trace_files():
            run = prepare_run(settings, bool(settings.eval.diagnosis_frames), env)
        written_bytes = sum(path.stat().st_size for path in directory.glob("datasets/*/*"))
        check_disk_space(directory, estimate_run_bytes(settings) - written_bytes)
        with open_job(directory, create_job("run", settings, user_code), resume):
            if not (directory / METRICS_FILE).exists():
                write_settings(make_paths_absolute(settings), directory / CONFIG_FILE)
                plan = plan_evaluation(settings, is_recording=not run.simulation)
                result = run_stages(run, plan, directory, options)
                _write_run_video(directory / VIDEO_FILE, run, plan, result)
                metrics = result.to_dict(directory, time.perf_counter() - started)
                augmentation, method = get_augmentation(settings), settings.dagger.method
                text = format_settings_yaml(settings)
                write_report(directory / REPORT_FILE, result, metrics, augmentation, method, text)
                write_checksummed(directory / METRICS_FILE, metrics)
            remove_files(list_checkpoints(directory, settings.dagger.rounds))
            remove_empty_directory(directory / CHECKPOINT_DIRECTORY)
    return read_metrics(directory)


def _write_run_video(path: Path, run: PreparedRun, plan: EvaluationPlan, result: RunResult) -> None:
    policy, seed, seconds = result.selected.policy, run.settings.seed, run.settings.eval.video_s
    if run.simulation:
        stream = create_evaluation_stream(seed)
        write_video(path, policy, run.simulation.evaluation, stream, seconds)
    elif (redrive := result.redrives[plan.suites[0].name]).score:
        write_redrive_video(
            path, policy, redrive.segments_by_length, plan.suites[0].gust_rad, seed, seconds
        )
