"""`network.frames` at inference: the buffer, rollouts, the policy file and ONNX."""

import json
from dataclasses import replace

import numpy as np
import onnxruntime
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

import drive_il
from drive_il.collection.gates import GATES
from drive_il.config.history import History
from drive_il.config.sections import NetworkConfig
from drive_il.deployment.export import export_onnx
from drive_il.policy.history import HistoryBuffer
from drive_il.policy.policy import Policy
from drive_il.policy.storage import save_policy
from drive_il.runtime.seeds import Purpose, SeedStream
from drive_il.sim.rollout import create_policy_driver, rollout, start_rollout

STREAM = SeedStream(0, Purpose.TRAINING, "test")


@pytest.fixture
def policy():
    policy = Policy(drive_il.Camera(), NetworkConfig(frames=3))
    policy.neck.weight.data *= 20  # so that the steering depends visibly on each frame
    return policy


@given(
    st.lists(st.tuples(st.integers(1, 40), st.booleans(), st.booleans()), min_size=1, max_size=30)
)
def test_buffer_selects_the_nearest_frames_of_each_episode(steps):
    buffer, times_cs, starts = HistoryBuffer(History(3, 0.1)), [], [0, 0]
    for index, (step_cs, *is_reset) in enumerate(steps):
        times_cs.append(step_cs + (times_cs[-1] if index else 0))
        stacks = buffer.push(torch.full([2], index), torch.tensor(is_reset), times_cs[-1] / 100)
        starts = [index if flag else start for flag, start in zip(is_reset, starts, strict=True)]
        for stack, start in zip(stacks.tolist(), starts, strict=True):
            newest_first = np.arange(index, start - 1, -1)
            errors = np.abs(times_cs[-1] - np.array(times_cs)[newest_first] - [[20], [10], [0]])
            assert stack == newest_first[errors.argmin(axis=1)].tolist()


@pytest.mark.parametrize(
    ("control_hz", "expected"), [(10, [7, 8, 9]), (20, [5, 7, 9]), (30, [3, 6, 9])]
)
def test_stack_spans_the_same_time_at_any_rate(control_hz, expected):
    buffer, values = HistoryBuffer(History(3, 0.1), control_hz), torch.zeros(10)
    for index in range(10):  # as in a re-drive, the last cars finish first
        stacks = buffer.push(values.fill_(index)[: 10 - index])
    assert stacks.tolist() == [expected]


def test_rollouts_that_share_a_driver_steer_by_their_own_stacks(policy, make_fleet):
    driver = create_policy_driver(policy)
    rollouts = [rollout(make_fleet(4, seed=seed), driver, 15) for seed in (0, 1)]
    steps = [pair[0] for pair in zip(*rollouts, strict=True)]
    frames, stacks = [step.observation.frames for step in steps], None
    for index, step in enumerate(steps):
        repeated = frames[index][:, None].repeat(1, 3, 1, 1, 1)
        stacks = torch.cat([stacks[:, 1:], repeated[:, :1]], dim=1) if index else repeated
        is_reset = steps[index - 1].intervened
        stacks[is_reset] = repeated[is_reset]
        assert step.steering.numpy() == pytest.approx(policy.steer(stacks), abs=1e-6)
        assert step.steering.numpy() == pytest.approx(
            policy(stacks).mean.detach().clamp(-1, 1), abs=1e-4
        )
    assert sum(step.intervened.sum() for step in steps[:-1]) > 0
    assert np.abs(policy.steer(stacks) - policy.steer(repeated)).max() > 1e-3


def test_rollout_stays_on_the_device(policy, make_context):
    fleet = replace(make_context(), device=torch.device("meta")).create_fleet(STREAM, 4, 4)
    *_, step = rollout(fleet, create_policy_driver(policy.to("meta")), 4)
    assert step.steering.is_meta


def test_mirror_gate_keeps_a_history_for_each_side(policy, dataset):
    stacks = torch.from_numpy(dataset.frames(np.arange(6).reshape(2, 3)))
    driver = start_rollout(policy)
    for index in range(3):
        arguments = stacks[:, index], torch.full([2], not index), policy.camera, None
        steering, asymmetry = GATES["mirror"](driver, *arguments).numpy()
    assert steering == pytest.approx(policy.steer(stacks), abs=1e-6)
    assert asymmetry == pytest.approx(abs(steering + policy.steer(stacks.flip(3))), abs=1e-5)


def test_single_frames_are_rejected_unless_a_rollout_keeps_the_past(policy, dataset):
    frames, driver = dataset.frames(slice(3)), policy.start_rollout()
    with pytest.raises(drive_il.InputError, match=r"\(N, 3, 48, 128, 3\).*start_rollout"):
        policy.steer(frames)
    *_, prediction = (driver.predict(frame[None]) for frame in frames)
    assert np.array_equal(prediction, policy.predict(frames[None]))
    driver.reset()
    assert driver.steer(frames[:1]) == policy.steer(frames[None, [0, 0, 0]])
    with pytest.raises(drive_il.InputError, match="is_reset"):
        driver.steer(frames, is_reset=[True])


def test_files_state_the_history(dataset, tmp_path):
    policy = Policy(dataset.camera, NetworkConfig(frames=2, frame_interval_s=0.2, head="mse"))
    save_policy(policy, tmp_path / "policy.safetensors")
    loaded = drive_il.load_policy(tmp_path)
    assert loaded.history == (2, 0.2)
    assert export_onnx(loaded, tmp_path / "a.onnx")["input"] == {"frames": ["N", 2, 48, 128, 3]}
    session = onnxruntime.InferenceSession(tmp_path / "a.onnx")
    metadata = {k: json.loads(v) for k, v in session.get_modelmeta().custom_metadata_map.items()}
    assert (metadata["frames"], metadata["frame_interval_s"]) == (2, 0.2)
    assert metadata["car"]["wheelbase_m"] == 5
    stacks = dataset.frames(np.arange(10).reshape(5, 2))
    np.testing.assert_allclose(
        session.run(None, {"frames": stacks}), policy.predict(stacks), atol=1e-4
    )
