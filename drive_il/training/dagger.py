"""The DAgger loop (Ross, Gordon and Bagnell, 2011): label the states that the learner visits."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from drive_il.collection.collect import CollectionRequest, CollectionStats, collect_dataset
from drive_il.collection.methods import METHODS, METHODS_WITH_BETA, Learner
from drive_il.config.sections import DaggerConfig
from drive_il.data.aggregate import AggregatedDataset
from drive_il.data.dataset import open_dataset
from drive_il.evaluation.score import Score
from drive_il.evaluation.statistics import is_significantly_greater
from drive_il.interfaces import Expert, SimulatorFactory, SteeringPolicy
from drive_il.runtime.seeds import Purpose, SeedStream
from drive_il.training.state import CurvePoint


@dataclass(frozen=True)
class Round[P: SteeringPolicy]:
    """A policy and the data that it was trained on. Round 0 is the one that DAgger starts from."""

    index: int
    policy: P
    data: AggregatedDataset
    validation: Score | None  # None on a recording
    curve: Sequence[CurvePoint] = ()
    collection: CollectionStats = CollectionStats()  # noqa: RUF009 - a tuple
    beta: float | None = None

    @property
    def score(self) -> Score:
        assert self.validation, "a run on a recording has no validation drive"
        return self.validation


@dataclass(frozen=True)
class DaggerTask[P: SteeringPolicy]:
    """The simulator, the expert, and how a policy of type `P` is trained and validated."""

    factory: SimulatorFactory
    expert: Expert
    # From the previous policy, the aggregate, a stream and the round's index to a new policy.
    train: Callable[[P, AggregatedDataset, SeedStream, int], tuple[P, Sequence[CurvePoint]]]
    validate: Callable[[P], Score]
    directory: Path  # receives a dataset for each round
    seed: int
    side_cameras_m: float = 0.0
    # Returns the policy that collects a round's data, such as a copy with a lower precision.
    prepare_rollout: Callable[[P], SteeringPolicy] = lambda policy: policy


def run_dagger[P: SteeringPolicy](
    previous: Round[P], task: DaggerTask[P], config: DaggerConfig
) -> Iterator[Round[P]]:
    """Yield each round after `previous`. One that needs no label, or has converged, is the last."""
    for index in range(1, config.rounds + 1):
        # Named by the label count, so that DAgger on a DAgger run still gets new tracks.
        stream = SeedStream(task.seed, Purpose.TRAINING, f"dagger after {len(previous.data)}")
        # 1. Mix the learner with the expert.
        beta, policy = compute_beta(index, config), task.prepare_rollout(previous.policy)
        learner = Learner(policy, task.factory.camera, previous.score.steering_mae or 0, beta or 0)
        method = METHODS[config.method](learner, config)
        # 2 and 3. Roll the mixture out, and have the expert label the visited states.
        directory, title = task.directory / f"round-{index}", f"Round {index}: driving"
        request = CollectionRequest(directory, config.frames, task.side_cameras_m, title)
        stats = collect_dataset(task.factory, task.expert, method, stream, request)
        if not stats.label_count:
            yield Round(index, previous.policy, previous.data, previous.score, (), stats, beta)
            return
        # 4. Aggregate the datasets.
        data = previous.data.copy_with_dataset(open_dataset(directory))
        # 5. Train on the aggregate.
        trained, curve = task.train(previous.policy, data, stream, index)
        current = Round(index, trained, data, task.validate(trained), curve, stats, beta)
        yield current
        if config.min_gain and has_converged(previous.score, current.score, config.min_gain):
            return
        previous = current


def has_converged(before: Score, after: Score, min_gain: float) -> bool:
    """Return whether a round gained nothing on the validation drive.

    That is, neither drive had an intervention, and the mean offset fell by less than the fraction
    `min_gain`.
    """
    gain_m = before.mean_abs_offset_m - after.mean_abs_offset_m
    has_intervention = before.interventions or after.interventions
    return not has_intervention and gain_m < min_gain * before.mean_abs_offset_m


def compute_beta(index: int, config: DaggerConfig) -> float | None:
    """Return the expert's probability of driving in round `index`; None if the method has none."""
    if config.method not in METHODS_WITH_BETA:
        return None
    factors = {
        "constant": 1,
        "linear": 1 - (index - 1) / max(config.rounds - 1, 1),
        "exponential": config.beta_decay ** (index - 1),
        "first-round": index == 1,
    }
    return config.beta * factors[config.schedule]


def select_round[P: SteeringPolicy](rounds: Sequence[Round[P]]) -> Round[P]:
    """Return the last round whose interventions do not significantly exceed the best."""
    if len(rounds) == 1:
        return rounds[0]
    fewest = min(round_.score.interventions for round_ in rounds)
    return [r for r in rounds if not is_significantly_greater(r.score.interventions, fewest)][-1]
