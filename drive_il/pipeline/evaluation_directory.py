"""The directory of `eval --out`: the metrics, the video and the report."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from drive_il.config.loading import format_settings_yaml
from drive_il.config.sections import EvalConfig
from drive_il.config.settings import Settings
from drive_il.config.user_code import get_source_name
from drive_il.evaluation.suite import SuiteResult
from drive_il.pipeline.contexts import Context
from drive_il.policy.loading import LoadedPolicy
from drive_il.report.evaluation_page import write_evaluation_report
from drive_il.report.incident_video import MAX_CLIP_S, write_incident_video
from drive_il.report.results import describe_environment
from drive_il.sim.suites import INTERVENTION_OFFSET_M
from drive_il.storage.files import remove_empty_directory, require_empty_directory, write_text
from drive_il.storage.run_config import METRICS_FILE
from drive_il.storage.run_directory import REPORT_FILE, VIDEO_FILE

DEFAULT_MAX_VIDEO_S = 120  # the default of `eval.video_s` is for a run's single episode
# The other settings are about training, and would be defaults and not the policy's.
_PROTOCOL_SETTINGS = {"seed", "env", "recovery_m", "camera", "sim", "eval"}


def count_clips(config: EvalConfig) -> int:
    """Return the number of incidents that fit in the video, and at least 1."""
    video_s = config.video_s if "video_s" in config.model_fields_set else DEFAULT_MAX_VIDEO_S
    return max(1, int(video_s / MAX_CLIP_S))


@contextmanager
def create_directory(directory: Path) -> Iterator[None]:
    """Create `directory` before the drive, so that a bad path fails at once. An error undoes it."""
    is_new = not directory.exists()
    directory.mkdir(parents=True, exist_ok=True)
    try:
        yield
    finally:
        if is_new:
            remove_empty_directory(directory)


def write_results(
    directory: Path, loaded: LoadedPolicy, context: Context, result: SuiteResult, settings: Settings
) -> dict[str, Any]:
    """Fill `directory`, and return the content of its `metrics.json`."""
    require_empty_directory(directory)  # another process may have written to it during the drive
    metrics = {"suite": context.suite.name, **result.to_dict()}
    write_text(directory / METRICS_FILE, json.dumps(metrics, indent=2, allow_nan=False) + "\n")
    clip_starts_s = write_incident_video(
        directory / VIDEO_FILE, result.driving.incidents, context.camera, result.score.interventions
    )
    protocol = {
        "name": loaded.name,
        "seed": settings.seed,
        "env_name": settings.env and get_source_name(settings.env),
        "intervention_offset_m": INTERVENTION_OFFSET_M * context.car.scale,
        "settings_yaml": format_settings_yaml(
            settings, include=_PROTOCOL_SETTINGS, exclude_none=True
        ),
        "environment": describe_environment(getattr(loaded.policy, "device", context.device)),
    }
    path = directory / REPORT_FILE
    write_evaluation_report(path, context.suite.name, result, clip_starts_s, protocol)
    return metrics
