"""Cloning and DAgger at a size where the policy must drive."""

import copy
from functools import partial

import numpy as np
import pytest
import torch

from drive_il.config.loading import build_settings
from drive_il.data.aggregate import AggregatedDataset
from drive_il.evaluation.diagnosis.recovery import run_warp_test
from drive_il.evaluation.driving import evaluate_policy, plan_distance
from drive_il.evaluation.suite import create_evaluation_stream
from drive_il.pipeline.stages import validate_policy
from drive_il.sim.experts import query_scripted_expert
from drive_il.training.dagger import DaggerTask, Round, run_dagger


@pytest.fixture(scope="module")
def demonstrations(make_dataset):
    return AggregatedDataset([make_dataset(16000)])


def compute_score(policy, context, km):
    plan = plan_distance(context, create_evaluation_stream(0), km)
    return evaluate_policy(policy, context, plan, trained_tracks=policy.trained_tracks).score


def run_rounds(training, data, context, directory, distances_km):
    """Return round 0, which is `training.policy` as it is, and each DAgger round.

    `distances_km` has each one's validation distance.
    """
    settings, policy = training.settings, training.policy
    train = partial(training.trainer.train_round, settings.dagger)
    distances_km = iter(distances_km)

    def validate(policy):
        overrides = {"dagger.validation_km": next(distances_km)}
        return validate_policy(context, build_settings(overrides), policy)

    task = DaggerTask(context, query_scripted_expert, train, validate, directory, settings.seed)
    start = Round(0, policy, data, validate(policy))
    return start, *run_dagger(start, task, settings.dagger)


def test_a_policy_learns_to_drive_unseen_tracks(
    demonstrations, make_training, make_context, make_fleet
):
    training, context = make_training(700), make_context()
    policy = training.policy
    assert compute_score(policy, context, 1).interventions_per_km > 50
    curve = training.train(demonstrations)
    score = compute_score(policy, context, 10)
    assert curve[-1].validation_mae < curve[0].validation_mae / 1.5
    assert score.tracks_trained_on == 0
    assert score.interventions <= 3
    assert score.mean_abs_offset_m < 0.1

    # It responds to a rendered offset as to a warped one, so it does not read the warp's artefacts.
    fleet = make_fleet(128)
    response = run_warp_test(fleet, policy)
    assert response.rendered > 0.9 * response.warped > 0.075

    # Its uncertainty is calibrated.
    fleet.restart(0.5, 0.05)
    observation = fleet.observe()
    steering, uncertainty = policy.predict(observation.frames)
    errors = steering - observation.expert_steering.numpy()
    assert 0.5 < np.sqrt(np.mean((errors / uncertainty) ** 2)) < 2


def test_dagger_labels_the_learners_states_and_reduces_interventions(
    demonstrations, make_training, make_context, tmp_path
):
    config = {"rounds": 2, "frames": 4000, "steps": 400, "beta": 0.2, "beta_decay": 0.5}
    training = make_training(500, {"side_views.mode": "none", "dagger": config})
    training.train(demonstrations)
    initial_weights = copy.deepcopy(training.policy.state_dict())
    distances_km = 32, 0.1, 32  # long, because interventions cluster on a few tracks
    start, first, second = run_rounds(
        training, demonstrations, make_context(), tmp_path, distances_km
    )

    assert [(r.beta, r.collection.label_count, len(r.data)) for r in (first, second)] == [
        (0.2, 4000, 20000),
        (0.1, 4000, 24000),
    ]
    tracks = [set(dataset.labels["track"]) for dataset in second.data.datasets]
    assert len(set.union(*tracks)) == sum(map(len, tracks))
    visited = first.data.datasets[-1]
    assert np.abs(visited.labels["offset_m"]).max() > 0.5
    steering, uncertainty = start.policy.predict(visited.frames(slice(None)))
    errors = np.abs(steering - visited.steering)[uncertainty.argsort()]
    assert errors.mean() > 0.02
    assert errors[-800:].mean() > 1.5 * errors[:-800].mean()  # the fifth that a gate would select
    torch.testing.assert_close(start.policy.state_dict(), initial_weights, rtol=0, atol=0)
    assert second.score.interventions < start.score.interventions / 3


def test_dagger_balance_oversamples_large_steering(
    data, make_training, make_context, tmp_path, monkeypatch
):
    read_into, labels, means = AggregatedDataset.read_into, [], []

    def record_labels(self, frames, positions, rows, camera):
        labels.extend(self.steering[rows])
        read_into(self, frames, positions, rows, camera)

    monkeypatch.setattr(AggregatedDataset, "read_into", record_labels)
    for balance in (0, 1):
        config = {"rounds": 1, "frames": 64, "steps": 30, "balance": balance}
        run_rounds(
            make_training(1, {"dagger": config}),
            data,
            make_context(),
            tmp_path / f"{balance}",
            (0.01, 0.01),
        )
        means.append(np.abs(labels).mean())
        labels.clear()
    assert means[1] > 1.3 * means[0]


def test_the_categorical_head_learns_to_steer(demonstrations, make_training):
    training = make_training(300, {"network.head": "categorical", "side_views.mode": "none"})
    curve = training.train(demonstrations)
    assert curve[-1].validation_mae < np.abs(demonstrations.steering).mean() / 4
