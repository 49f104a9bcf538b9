from functools import partial
from types import SimpleNamespace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import binomtest

from drive_il.config.loading import build_settings
from drive_il.config.sections import DaggerConfig
from drive_il.data.aggregate import AggregatedDataset
from drive_il.pipeline.contexts import get_augmentation
from drive_il.runtime.seeds import Purpose, SeedStream
from drive_il.sim.experts import query_scripted_expert
from drive_il.training.cloning import PolicyTrainer
from drive_il.training.dagger import (
    DaggerTask,
    Round,
    compute_beta,
    has_converged,
    run_dagger,
    select_round,
)
from drive_il.training.initialization import create_policy


@pytest.mark.parametrize(
    ("schedule", "expected"),
    [
        ("constant", [0.8, 0.8, 0.8]),
        ("linear", [0.8, 0.4, 0]),
        ("exponential", [0.8, 0.2, 0.05]),
        ("first-round", [0.8, 0, 0]),
    ],
)
def test_beta_follows_its_schedule(schedule, expected):
    config = DaggerConfig(rounds=3, schedule=schedule, beta=0.8, beta_decay=0.25)
    assert [compute_beta(index, config) for index in (1, 2, 3)] == pytest.approx(expected)


def select_index(intervention_counts):
    scores = [SimpleNamespace(interventions=count) for count in intervention_counts]
    return select_round([Round(i, None, None, score) for i, score in enumerate(scores)]).index


@pytest.mark.parametrize(
    ("intervention_counts", "expected"),
    [([0], 0), ([0, 0, 0], 2), ([11, 0, 1, 1], 3), ([0, 4], 1), ([0, 5], 0), ([9, 0, 3, 40], 2)],
)
def test_last_round_is_selected_unless_significantly_worse(intervention_counts, expected):
    assert select_index(intervention_counts) == expected


@given(st.integers(0, 60), st.integers(1, 90))
def test_selection_agrees_with_the_binomial_test(before, after):
    p_value = binomtest(after, before + after, alternative="greater").pvalue
    assert select_index([before, after]) == (p_value >= 0.05)


def create_score(interventions, offset_m):
    return SimpleNamespace(
        interventions=interventions, mean_abs_offset_m=offset_m, steering_mae=0.1
    )


@pytest.mark.parametrize(
    ("before", "after", "expected"),
    [
        ((0, 0.04), (0, 0.037), True),
        ((0, 0.04), (0, 0.05), True),
        ((0, 0.04), (0, 0.035), False),
        ((1, 0.04), (0, 0.04), False),
        ((0, 0.04), (1, 0.04), False),
    ],
)
def test_convergence_needs_no_intervention_and_a_small_gain(before, after, expected):
    assert has_converged(create_score(*before), create_score(*after), 0.1) == expected


@pytest.fixture
def start_dagger(dataset, make_context, tmp_path):
    """Return round 0 with an untrained policy, and an iterator over up to two more rounds."""

    def start(scores=None, **overrides):
        config = {"rounds": 2, "frames": 40, "steps": 2} | overrides
        settings = build_settings({"train.steps": 3, "dagger": config})
        augmentation = get_augmentation(settings)
        scores = iter(scores or [create_score(0, 0.1)] * 3)
        trainer = PolicyTrainer(settings.network, settings.train, augmentation, tmp_path)
        train, context = partial(trainer.train_round, settings.dagger), make_context()
        task = DaggerTask(
            context, query_scripted_expert, train, lambda _: next(scores), tmp_path, 0
        )
        stream = SeedStream(0, Purpose.TRAINING, "test")
        policy = create_policy(settings.camera, settings.network, stream)
        initial = Round(0, policy, AggregatedDataset([dataset]), next(scores))
        return initial, run_dagger(initial, task, settings.dagger)

    return start


@pytest.mark.parametrize(("afresh", "step_count"), [(False, 2), (True, 3)])
def test_round_fine_tunes_or_trains_from_scratch(start_dagger, afresh, step_count):
    initial, rounds = start_dagger(afresh=afresh)
    first, _ = rounds
    before, after = (r.policy.backbone[0].weight.detach().flatten() for r in (initial, first))
    assert (np.corrcoef(before, after)[0, 1] < 0.5, first.curve[-1].step) == (afresh, step_count)


def test_dagger_stops_after_the_first_round_below_min_gain(start_dagger):
    scores = [create_score(0, offset_m) for offset_m in (0.1, 0.05, 0.049, 0.01)]
    _, rounds = start_dagger(scores, rounds=3, min_gain=0.1)
    assert [round_.index for round_ in rounds] == [1, 2]


def test_dagger_stops_after_a_round_without_labels(start_dagger, tmp_path):
    initial, (last,) = start_dagger(
        method="takeover", takeover_offset_m=1, takeover_heading_rad=1.5
    )
    assert (last.collection.label_count, last.collection.frames_driven) == (0, 800)
    assert last.policy is initial.policy
    assert not any(tmp_path.iterdir())
