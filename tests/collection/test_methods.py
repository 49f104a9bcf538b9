from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from drive_il import Camera, open_dataset
from drive_il.collection.collect import CollectionRequest, collect_dataset
from drive_il.collection.gates import GATES
from drive_il.collection.labeler import ExpertLabeler
from drive_il.collection.methods import METHODS, Learner
from drive_il.config.sections import DaggerConfig
from drive_il.runtime.seeds import Purpose, SeedStream
from drive_il.sim.experts import query_scripted_expert
from drive_il.sim.rollout import create_policy_driver, rollout
from drive_il.sim.tracks.catalog import load_track

STREAM = SeedStream(0, Purpose.TRAINING, "test")
CAMERA = {"width": 32, "height": 16}
CAR_COUNT = 32
STEERING = 0.123


def compute_brightness(frames):
    return frames[:, 8:].float().mean((1, 2, 3))


class StubPolicy:
    """Steers a constant. Its uncertainty is the brightness of the ground."""

    def __init__(self):
        self.reset_masks = []

    def act(self, frames, is_reset):
        self.reset_masks.append(is_reset)
        return torch.full([len(frames)], STEERING)

    def act_with_uncertainty(self, frames, is_reset):
        return torch.stack([self.act(frames, is_reset), compute_brightness(frames)])


def create_method(name, beta=0.0, policy=None, **config):
    learner = Learner(policy or StubPolicy(), Camera(**CAMERA), 0.04, beta)
    return METHODS[name](learner, DaggerConfig(**config))


@pytest.fixture(scope="module")
def context(make_context):
    """Fixed tracks, because generating new ones would take most of these tests' time."""
    return replace(make_context({"camera": CAMERA}), tracks=[load_track(seed) for seed in range(4)])


def run_method(context, method, step_count=60, expert=query_scripted_expert):
    """Return the rollout steps, and the (steps, cars) mask of the expert's queries."""
    fleet, masks = context.create_fleet(STREAM, CAR_COUNT), []

    def record_query(episodes, observation, mask):
        masks.append(mask)
        return expert(episodes, observation, mask)

    rng = STREAM.rng()
    labeler = ExpertLabeler(fleet, record_query, 10**6, lambda _: None, 0, rng, context.device)
    steps = list(rollout(fleet, method.create_driver(labeler, STREAM.rng()), step_count))
    return steps, torch.stack(masks)


def collect_labels(context, method, directory, label_count, expert=query_scripted_expert):
    request = CollectionRequest(directory, label_count)
    return collect_dataset(context, expert, method, STREAM, request)


@pytest.mark.parametrize("beta", [0, 0.3, 1])
def test_dagger_labels_every_frame_and_executes_a_fraction_beta(context, beta):
    steps, queried = run_method(context, create_method("dagger", beta), 30)
    executed = torch.stack([step.steering == step.observation.expert_steering for step in steps])
    assert queried.all()
    assert executed.float().mean().item() == pytest.approx(beta, abs=0.04)


@pytest.mark.parametrize("name", ["dagger", "gated", "takeover"])
def test_policy_acts_once_per_step_and_is_reset_after_interventions(context, name):
    policy, limits = StubPolicy(), {"takeover_offset_m": 0.99, "takeover_heading_rad": 1.5}
    steps, _ = run_method(context, create_method(name, policy=policy, **limits), 15)
    intervened, is_reset = (
        torch.stack([s.intervened for s in steps]),
        torch.stack(policy.reset_masks),
    )
    assert is_reset[0].all()
    assert is_reset[1:].any()
    assert torch.equal(is_reset[1:], intervened[:-1])


def test_gate_queries_uncertain_frames_independently_of_the_labels(context):
    steps, queried = run_method(context, create_method("gated", ask_share=0.25))
    uncertainty = torch.stack([compute_brightness(step.observation.frames) for step in steps])
    assert queried.float().mean().item() == pytest.approx(0.25, abs=0.04)
    assert uncertainty[queried].quantile(0.05) > uncertainty[~queried].quantile(0.95)

    def negate_labels(episodes, observation, mask):
        return -observation.expert_steering

    _, requeried = run_method(context, create_method("gated", ask_share=0.25), expert=negate_labels)
    assert torch.equal(requeried, queried)


def test_gate_history_spans_single_car_simulators(make_context, tmp_path):
    """Without a shared history, the first frame of every episode would be labelled."""
    context = make_context({"camera": CAMERA, "sim.cars": 1})
    collect_labels(context, create_method("gated", ask_share=0.1), tmp_path, 100)
    labels = open_dataset(tmp_path).labels
    tracks = [
        fleet.episodes[0].track_id for fleet in context.create_simulators(STREAM, 2000, 100, 1)
    ]
    episode_count = max(map(tracks.index, labels["track"])) + 1
    assert (labels["time_s"] == 0).sum() < episode_count


def test_constant_uncertainty_still_queries_the_configured_fraction(context, monkeypatch):
    monkeypatch.setitem(GATES, "spread", lambda *_: torch.full((2, CAR_COUNT), 0.05))
    _, queried = run_method(context, create_method("gated", ask_share=0.25), 30)
    assert queried.float().mean().item() == pytest.approx(0.25, abs=0.04)


def test_mirror_gate_measures_asymmetry(dataset):
    def steer_symmetrically(frames, is_reset):
        return (frames[:, :, :64].float() - frames[:, :, 64:].float()).mean((1, 2, 3)) / 99

    arguments = torch.from_numpy(dataset.frames(slice(16))), torch.ones(16) > 0, Camera(), None
    assert GATES["mirror"](SimpleNamespace(act=steer_symmetrically), *arguments)[1].max() < 1e-5
    asymmetry = GATES["mirror"](StubPolicy(), *arguments)[1]
    assert asymmetry.tolist() == pytest.approx([2 * STEERING] * 16)


def test_takeover_has_hysteresis(context):
    method = create_method("takeover", takeover_offset_m=0.3, takeover_heading_rad=0.15)
    steps, queried = run_method(context, method)
    previous_mask = torch.zeros(CAR_COUNT, dtype=torch.bool)
    for (state, steering, *_), mask in zip(steps, queried, strict=True):
        offset, heading = state.offset_m.abs(), state.heading_error_rad.abs()
        outside, inside = (offset > 0.3) | (heading > 0.15), (offset <= 0.1) & (heading <= 0.05)
        assert torch.equal(mask, outside | previous_mask & ~inside)
        assert torch.equal(steering, torch.where(mask, state.expert_steering, STEERING))
        previous_mask = mask
    assert (queried[:-1] & ~queried[1:]).sum() > CAR_COUNT


@pytest.mark.parametrize(("noise", "expected_stddev"), [(0.1, 0.1), (None, 0.05)])
def test_noisy_expert_executes_noise_and_stores_clean_labels(
    context, tmp_path, noise, expected_stddev
):
    method = create_method("noisy-expert", noise=noise)
    steps, _ = run_method(context, method, 50)
    executed = torch.stack([step.steering - step.observation.expert_steering for step in steps])
    assert executed.std().item() == pytest.approx(expected_stddev, rel=0.1)

    collect_labels(
        context, method, tmp_path, 80, lambda _, state, mask: -state.offset_m.float() / 4
    )
    labels = open_dataset(tmp_path).labels
    assert labels["steering"].any()
    assert np.array_equal(labels["steering"], -labels["offset_m"] / 4)


@given(st.sampled_from(list(METHODS)), st.integers(1, 60), st.integers(1, 9))
def test_every_queried_label_is_counted_and_stored(
    context, tmp_path_factory, name, budget, car_count
):
    queried, directory = [], tmp_path_factory.mktemp("round")

    def record_query(episodes, observation, mask):
        queried.extend(observation.expert_steering[mask].tolist())
        return query_scripted_expert(episodes, observation, mask)

    context = replace(context, max_car_count=car_count)
    stats = collect_labels(context, create_method(name), directory, budget, record_query)
    assert len(queried) == stats.label_count <= min(budget, stats.frames_driven)
    assert queried == (open_dataset(directory).steering.tolist() if stats.label_count else [])


def test_departures_are_counted_during_collection(context, tmp_path):
    dagger_count, takeover_count = (
        collect_labels(context, create_method(name), tmp_path / name, 800).departures
        for name in ("dagger", "takeover")
    )
    (fleet,) = context.create_simulators(STREAM, 800, 100, 4)
    steps = rollout(fleet, create_policy_driver(StubPolicy()), 100)
    assert dagger_count == sum(int(step.intervened.sum()) for step in steps) > 50
    assert takeover_count < dagger_count / 10
