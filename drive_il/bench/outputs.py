"""Benchmark writing a run's video and its report."""

from pathlib import Path

from drive_il.bench.plan import Case, Timers
from drive_il.bench.timing import STREAM, create_timer, create_untrained_policy
from drive_il.config.loading import build_settings
from drive_il.pipeline.checks import prepare_run
from drive_il.pipeline.contexts import (
    create_evaluation_context,
    create_evaluation_suite,
    get_augmentation,
)
from drive_il.pipeline.stages import EvaluationPlan, run_stages
from drive_il.report.page import write_report
from drive_il.report.video import write_video
from drive_il.sim.suites import CONTROL_HZ
from drive_il.training.trainer import TrainerOptions

# The number of figures in a report does not depend on the run's size.
_MINIMAL_RUN = {
    "collect.frames": 200,
    "train.steps": 10,
    "dagger": {"rounds": 1, "frames": 100, "steps": 10, "validation_km": 0.1},
    "eval": {"km": 1, "pushes": 8, "diagnosis_frames": 400},
}


def prepare_video(case: Case, directory: Path) -> Timers:
    """Drive, draw and encode `case.amount` frames."""
    policy = create_untrained_policy(case.settings)
    context = create_evaluation_context(case.settings)
    arguments = directory / "drive.mp4", policy, context, STREAM, case.amount / CONTROL_HZ
    return {"ours": create_timer(lambda: write_video(*arguments), case.amount)}


def prepare_report(case: Case, directory: Path) -> Timers:
    """Write the report of a minimal run. The run itself is not timed."""
    settings = build_settings(dict(case.settings), _MINIMAL_RUN)
    plan = EvaluationPlan([create_evaluation_suite(settings)])
    result = run_stages(prepare_run(settings, True), plan, directory, TrainerOptions())
    arguments = result, result.to_dict(directory, 0), get_augmentation(settings), "", ""
    return {"ours": create_timer(lambda: write_report(directory / "report.html", *arguments), 1)}
