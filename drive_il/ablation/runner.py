"""Run the trials that a study's directory lacks, and write the report of all of them."""

import sys
from concurrent.futures import Future, as_completed
from pathlib import Path
from typing import Any

from drive_il.ablation import directory
from drive_il.ablation.allocation import allocate_workers
from drive_il.ablation.executors import connect_cluster, start_local_pool
from drive_il.ablation.plan import StudyPlan, compute_budget, prefix_errors_with_arm
from drive_il.ablation.trial import Trial, TrialOutput
from drive_il.pipeline.checks import estimate_run_bytes
from drive_il.runtime.devices import check_device_name
from drive_il.runtime.errors import ConfigError, DriveILError
from drive_il.runtime.progress import show_progress
from drive_il.storage.files import check_disk_space

TrialKey = tuple[str, int]  # arm and seed


def list_runs(plan: StudyPlan, output_directory: Path | None, resume: bool) -> list[dict[str, Any]]:
    """Validate a study without writing anything. Return each trial's budget, and if it is done."""
    if output_directory:
        directory.check_output_directory(output_directory, resume)
    return [
        {
            "arm": arm,
            "seed": seed,
            **compute_budget(trial.settings)._asdict(),
            "done": bool(output_directory and directory.read_result(output_directory, trial.name)),
        }
        for (arm, seed), trial in _create_trials(plan).items()
    ]


def run_study(
    plan: StudyPlan, output_directory: Path, resume: bool, jobs: int | None, scheduler: str | None
) -> dict[str, Any]:
    """Run a study, and return its summary. A failed trial is reported and does not stop the rest.

    Args:
        resume: Accept a directory that holds a study, and reuse its finished trials.
        jobs: The number of local worker processes; None for as many as the machine fits.
        scheduler: The address of a Dask scheduler, which replaces the local processes.
    """
    directory.check_output_directory(output_directory, resume)
    trials = _create_trials(plan)
    if scheduler:
        executor = connect_cluster(scheduler, plan.base.threads)
    else:
        workers = allocate_workers(jobs, list(plan.arms.values()))
        run_bytes = sorted(estimate_run_bytes(trial.settings) for trial in trials.values())
        check_disk_space(output_directory, sum(run_bytes[-len(workers) :]))
        executor = start_local_pool(workers, output_directory / directory.SCRATCH)
    with directory.open_study(output_directory):
        pending = {
            key: trial
            for key, trial in trials.items()
            if not directory.read_result(output_directory, trial.name)
        }
        with executor as submit:
            directory.write_study(output_directory, _describe_plan(plan))
            futures = {submit(trial): (key, trial) for key, trial in pending.items()}

            # These imports take seconds, so they run while the workers start.
            from drive_il.ablation.report.page import write_study_report
            from drive_il.ablation.results import StudyResults, TrialRecord
            from drive_il.pipeline.stages import plan_evaluation

            errors = _store_results(futures, output_directory)
        records = []
        for key, trial in trials.items():
            result = directory.read_result(output_directory, trial.name)
            records.append(TrialRecord(*key, trial.name, result, errors.get(key, "")))
        suites = plan_evaluation(plan.base, bool(plan.base.data), is_trial=True).suites
        results = StudyResults(plan, [suite.name for suite in suites], records)
        summary = write_study_report(output_directory, results)
        directory.write_study(output_directory, _describe_plan(plan) | summary)
    return summary | {"ran": len(pending), "reused": len(trials) - len(pending)}


def _create_trials(plan: StudyPlan) -> dict[TrialKey, Trial]:
    """Return the trials in seed order, so that an interrupted study has complete seeds."""
    check_device_name(plan.base.device)
    if plan.base.data and plan.study.horizon:
        raise ConfigError("the horizon is measured against an expert, and a recording has none")
    by_arm = {}
    for arm, settings in plan.arms.items():
        with prefix_errors_with_arm(arm):
            by_arm[arm] = Trial.from_settings(settings, plan.study.horizon)
    return {(arm, seed): by_arm[arm].copy_with(seed=seed) for seed in plan.seeds for arm in by_arm}


def _store_results(
    futures: dict[Future[TrialOutput], tuple[TrialKey, Trial]], output_directory: Path
) -> dict[TrialKey, str]:
    """Store each result on completion. Return the error messages of the failed trials."""
    errors = {}
    with show_progress(f"{len(futures)} runs", len(futures)) as advance:
        for future in as_completed(futures):
            key, trial = futures.pop(future)
            if error := future.exception():
                prefix = "" if isinstance(error, DriveILError) else f"{type(error).__name__}: "
                errors[key] = " ".join(f"{prefix}{error}".split())
            else:
                output = future.result()
                directory.write_result(output_directory, trial.name, trial.settings, *output)
            status = f"failed: {errors[key]}" if error else "done"
            print(f"{key[0]}, seed {key[1]}: {status}", file=sys.stderr)
            advance(1)
    return errors


def _describe_plan(plan: StudyPlan) -> dict[str, Any]:
    return {
        "study": plan.name,
        "question": plan.study.question,
        "seeds": plan.seeds,
        "horizon": plan.study.horizon and plan.study.horizon.model_dump(),
        "settings": {arm: settings.model_dump(mode="json") for arm, settings in plan.arms.items()},
    }
