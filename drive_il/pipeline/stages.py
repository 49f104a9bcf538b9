"""The pipeline: collect, clone, DAgger, evaluate and analyse.

`run`, `train`, `dagger` and a study's trials all use `run_stages`. `settings.data` replaces
collection, `settings.policy` replaces cloning, and a recording has no DAgger and is re-driven.
To resume is to run every stage again: finished datasets and trainings are read back.
"""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import NamedTuple, cast

from drive_il.collection.collect import CollectionStats
from drive_il.config.settings import Settings
from drive_il.config.study import Horizon
from drive_il.data.aggregate import AggregatedDataset
from drive_il.data.dataset import MANIFEST_FILE, open_dataset, select_matching_recordings
from drive_il.evaluation.diagnosis.diagnose import diagnose_policy
from drive_il.evaluation.driving import evaluate_policy, plan_distance
from drive_il.evaluation.horizon import measure_compounding_error
from drive_il.evaluation.recording import RecordingEvaluation, evaluate_recording, skip_evaluation
from drive_il.evaluation.score import Score
from drive_il.evaluation.state_distribution import sample_visited_states
from drive_il.evaluation.suite import SuiteResult, evaluate_suite
from drive_il.evaluation.unseen_frames import select_unseen_segments
from drive_il.interfaces import SimulatorFactory
from drive_il.pipeline.checks import PreparedRun, create_cloning_stream, create_initial_policy
from drive_il.pipeline.contexts import (
    ENV_SUITE,
    create_evaluation_suite,
    create_redrive_suite,
    get_augmentation,
    get_evaluation_defaults,
)
from drive_il.pipeline.demonstrations import collect_demonstrations
from drive_il.policy.policy import Policy
from drive_il.policy.storage import save_policy
from drive_il.report.results import RunResult
from drive_il.runtime.devices import select_device
from drive_il.runtime.openmp import limit_openmp_spinning
from drive_il.runtime.seeds import Purpose, SeedStream
from drive_il.sim.context import Simulation, SimulationContext
from drive_il.sim.suites import SUITES, Suite
from drive_il.storage.run_config import POLICY_FILE
from drive_il.training.cloning import PolicyTrainer
from drive_il.training.dagger import DaggerTask, Round, run_dagger, select_round
from drive_il.training.trainer import TrainerOptions, log_score

OFFLINE_FRAME_COUNT = 4000
ENV_OFFLINE_FRAME_COUNT = 500  # a user's env may be a thousand times slower


class EvaluationPlan(NamedTuple):
    """Which policy is evaluated, and how. It is all that differs between a run and a trial."""

    suites: Sequence[Suite]  # only the first has a critical push
    is_trial: bool = False  # keep the last round, and measure the held-out error; no diagnosis
    horizon: Horizon | None = None


def plan_evaluation(
    settings: Settings, is_recording: bool, is_trial: bool = False, horizon: Horizon | None = None
) -> EvaluationPlan:
    """The second suite is the first without gusts in a trial, and `highway-env` in a run.

    A run on a recording or in a user's env has no second suite.
    """
    suite = create_redrive_suite(settings) if is_recording else create_evaluation_suite(settings)
    if not is_trial:
        other = suite if is_recording or settings.env else SUITES["highway-env"]
    elif settings.env:
        other = ENV_SUITE
    elif suite == SUITES["standard"]:
        other = SUITES["calm"]
    else:
        other = suite.copy_with_overrides({"gust_rad": 0})
    return EvaluationPlan([suite] if other == suite else [suite, other], is_trial, horizon)


@limit_openmp_spinning()
def run_stages(
    run: PreparedRun, plan: EvaluationPlan, directory: Path, options: TrainerOptions
) -> RunResult:
    """Run every stage, with the datasets, checkpoints and `policy.safetensors` in `directory`."""
    settings, rounds = run.settings, list[Round[Policy]]()
    trainer = PolicyTrainer(
        settings.network,
        settings.train,
        get_augmentation(settings),
        directory,
        options,
        settings.cuda_kernels,
    )
    # DDP's processes write through copies of the user's loggers, whose files this would corrupt.
    is_ddp = settings.train.devices > 1
    loggers = (options._replace(loggers=()) if is_ddp else options).create_loggers("driving")
    for round_ in _train_rounds(run, trainer, directory / "datasets", plan.is_trial):
        rounds.append(round_)
        # A trial keeps its last round, or arms with more rounds would gain from the selection.
        selected = round_ if plan.is_trial else select_round(rounds)
        selected.policy.evaluation_defaults = get_evaluation_defaults(settings, not run.simulation)
        if (directory / f"datasets/round-{round_.index + 1}" / MANIFEST_FILE).exists():
            continue  # a resumed run has already saved and logged this round
        save_policy(selected.policy, directory / POLICY_FILE)  # in case a later stage fails
        if round_.validation:
            log_score(loggers, "driving", round_.validation, trainer.step_count, round=round_.index)
    if run.simulation:
        result = RunResult(rounds, selected, _evaluate_suites(run, plan, selected.policy), {})
    else:
        result = RunResult(rounds, selected, {}, _redrive_recordings(run, plan, selected.policy))
    if score := next(iter(result.scores.values())):
        log_score(loggers, "test", score, trainer.step_count)
    return _analyse_policy(run, plan, result)


def _train_rounds(
    run: PreparedRun, trainer: PolicyTrainer, directory: Path, is_trial: bool
) -> Iterator[Round[Policy]]:
    """Collect and clone, which gives round 0, and then run DAgger."""
    settings, simulation, data, policy = run
    stats, curve = CollectionStats(), []
    if data is None:
        assert simulation
        path = directory / "demonstrations"
        stats = collect_demonstrations(simulation.training, simulation.expert, settings, path)
        data = AggregatedDataset([open_dataset(path)], settings.network.shrink)
    if policy is None:
        policy, inherited = create_initial_policy(settings)
        title = f"Cloning, {inherited:.0%} inherited" if settings.init else "Cloning"
        policy.to(select_device(settings.device))
        curve = trainer.train(policy, data, create_cloning_stream(settings), title=title)
    if not simulation:
        yield Round(0, policy, data, None, curve)
        return
    task = DaggerTask[Policy](
        simulation.training,
        simulation.expert,
        partial(trainer.train_round, settings.dagger),
        partial(validate_policy, simulation.training.copy_with_suite_tracks(), settings),
        directory,
        settings.seed,
        settings.side_cameras_m,
        lambda learner: learner.copy_with_precision(settings.train.precision),
    )
    yield (start := Round(0, policy, data, task.validate(policy), curve, stats))
    changes = {"min_gain": 0} if is_trial else {}  # a study's arms must spend their whole budgets
    yield from run_dagger(start, task, settings.dagger.model_copy(update=changes))


def validate_policy(factory: SimulatorFactory, settings: Settings, policy: Policy) -> Score:
    """Drive the validation tracks. Every round gets the same ones, appearances and gusts."""
    stream = SeedStream(settings.seed, Purpose.VALIDATION, "validation")
    plan = plan_distance(factory, stream, settings.dagger.validation_km)
    return evaluate_policy(policy, factory, plan, "Validation drive", policy.trained_tracks).score


def _evaluate_suites(
    run: PreparedRun, plan: EvaluationPlan, policy: Policy
) -> dict[str, SuiteResult]:
    assert run.simulation
    context, config, results = run.simulation.evaluation, run.settings.eval, {}
    for suite in plan.suites:
        context = replace(context, suite=suite)
        results[suite.name] = evaluate_suite(
            policy, context, config, run.settings.seed, policy.trained_tracks
        )
        context = context if plan.is_trial else context.copy_with_suite_tracks()
        config = config.model_copy(update={"pushes": 0})
    return results


def _redrive_recordings(
    run: PreparedRun, plan: EvaluationPlan, policy: Policy
) -> dict[str, RecordingEvaluation]:
    assert run.data
    if not run.settings.train.validation_share:
        return {suite.name: skip_evaluation(run.data, suite) for suite in plan.suites}
    recordings = select_matching_recordings(run.data.datasets)
    segments = select_unseen_segments(policy, recordings)
    return {
        suite.name: evaluate_recording(policy, recordings, segments, suite, run.settings.seed)
        for suite in plan.suites
    }


def _analyse_policy(run: PreparedRun, plan: EvaluationPlan, result: RunResult) -> RunResult:
    """Add a run's diagnosis, or a trial's held-out error and compounding error."""
    (settings, simulation, *_), policy = run, result.selected.policy
    if not simulation:
        offline = next(iter(result.redrives.values())).offline
        return replace(result, offline_mae=offline.mae if offline else None)
    _, context, expert = simulation
    if plan.is_trial:
        calm = context.copy_with_suite_tracks().copy_without_gusts()
        stream = SeedStream(settings.seed, Purpose.VALIDATION, "offline")
        frame_count = ENV_OFFLINE_FRAME_COUNT if settings.env else OFFLINE_FRAME_COUNT
        visited = sample_visited_states(policy, expert, calm, stream, frame_count, True)
        result = replace(result, offline_mae=visited.policy_mae)
    elif frame_count := settings.eval.diagnosis_frames:
        data, fraction = result.selected.data, settings.train.validation_share
        built_in = cast(Simulation[SimulationContext], simulation)  # an env has no diagnosis
        diagnosis = diagnose_policy(policy, built_in, data, fraction, frame_count, settings.seed)
        result = replace(result, diagnosis=diagnosis)
    if plan.horizon:
        error = measure_compounding_error(policy, expert, context, settings.seed, plan.horizon)
        result = replace(result, horizon=error)
    return result
