"""Evaluate a policy on one of the built-in suites."""

from dataclasses import asdict
from typing import Any, NamedTuple

from drive_il.config.sections import EvalConfig
from drive_il.envs.user_simulator import EnvContext
from drive_il.evaluation.critical_push import CriticalPush, measure_critical_push
from drive_il.evaluation.driving import DrivingPlan, DrivingResult, evaluate_policy, plan_distance
from drive_il.evaluation.score import Score
from drive_il.interfaces import Simulator, SteeringPolicy
from drive_il.runtime.seeds import Purpose, SeedStream
from drive_il.sim.context import SimulationContext


class SuiteResult(NamedTuple):
    """The result of `evaluate_suite`."""

    driving: DrivingResult
    push: CriticalPush | None  # None if `eval.pushes` is 0

    @property
    def score(self) -> Score:
        return self.driving.score

    def to_dict(self) -> dict[str, Any]:
        """Return the keys of `eval --json`."""
        push = self.push._asdict() if self.push else dict.fromkeys(CriticalPush._fields)
        scores = {name: asdict(score) for name, score in self.driving.by_condition.items()}
        return {**asdict(self.score), **push, "by_condition": scores}


def create_evaluation_stream(seed: int) -> SeedStream:
    """Return the stream that selects the evaluation tracks, which the video also uses."""
    return SeedStream(seed, Purpose.EVALUATION, "evaluation")


def evaluate_suite(
    policy: SteeringPolicy,
    context: SimulationContext | EnvContext,
    config: EvalConfig,
    seed: int,
    trained_tracks: frozenset[int] = frozenset(),
    by_km: bool = False,
    clip_count: int = 0,
) -> SuiteResult:
    """Drive `config.km`, and measure the critical push at `config.pushes` starts.

    highway-env's racetracks are driven for `config.laps` instead, unless `by_km`. A user's env has
    no critical push. `clip_count` is as for `evaluate_policy`.
    """
    stream, title = create_evaluation_stream(seed), f"Driving {context.suite.name.split()[0]}"
    if isinstance(context, SimulationContext) and context.suite.racetracks:
        plan = _plan_laps(context, stream, config, by_km)
    else:
        plan = plan_distance(context, stream, config.km)
    driving = evaluate_policy(policy, context, plan, title, trained_tracks, clip_count)
    if not config.pushes or isinstance(context, EnvContext):
        return SuiteResult(driving, None)
    stream = SeedStream(seed, Purpose.EVALUATION, "pushes")
    return SuiteResult(driving, measure_critical_push(policy, context, stream, config.pushes))


def _plan_laps(
    context: SimulationContext, stream: SeedStream, config: EvalConfig, by_km: bool
) -> DrivingPlan:
    """Plan one highway-env simulator for each lane of each track."""
    from drive_il.envs.env_simulator import HighwayEnvSimulator  # highway-env is slow to import

    tracks = context.get_fixed_tracks()
    lanes = [(track, lane) for track in tracks for lane in range(len(track.routes))]
    # All of a track's cars drive as far as its longest lane, so that each completes its laps.
    laps_m = [max(route.length_m for route in track.routes) for track, _ in lanes]
    lap_count = config.km * 1000 / sum(laps_m) if by_km else config.laps

    def create_simulator(index: int) -> tuple[Simulator, float]:
        simulator = HighwayEnvSimulator(context, *lanes[index], stream.rng("drives", skip=index))
        return simulator, lap_count * laps_m[index]

    return DrivingPlan(create_simulator, len(lanes), lap_count * sum(laps_m))
