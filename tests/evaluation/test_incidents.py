"""The incidents are the evaluation's own, with the frames that the policy received."""

from types import SimpleNamespace

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from drive_il.evaluation import incidents as module
from drive_il.evaluation.driving import DrivingPlan, evaluate_policy, plan_distance
from drive_il.interfaces import Episode, Observation
from drive_il.runtime.seeds import Purpose, SeedStream


class ScriptedSimulator:
    """One car at 1 m per step that cannot be rendered again. Its frames hold the step's index."""

    def __init__(self, track_id, offsets_m, control_hz):
        self.episodes = [Episode(track_id, control_hz=control_hz)]
        self.offsets_m, self.index, self.speed_mps = offsets_m, 0, float(control_hz)

    def observe(self):
        zero, frames = torch.zeros(1).double(), torch.full([1, 2, 2, 3], self.index).byte()
        return Observation(
            frames, zero, zero.expand(1, 3), *[zero] * 3, zero + self.speed_mps, zero
        )

    def step(self, steering):
        self.index += 1
        return torch.tensor([self.offsets_m.get(self.index - 1, 0.0)]).double()

    def reset_to_lane_center(self, mask):
        pass


def find_incidents(scripts, clip_count, control_hz=10, step_count=40):
    """Each script is a track's nonzero offsets, by step."""
    plan = DrivingPlan(
        lambda i: (ScriptedSimulator(i, scripts[i], control_hz), step_count), len(scripts), 1
    )
    policy = SimpleNamespace(act=lambda frames, is_reset: torch.zeros(1))
    factory = SimpleNamespace(max_speed_mps=control_hz, is_thread_safe=False)
    return evaluate_policy(policy, factory, plan, clip_count=clip_count).incidents


OFFSETS = st.dictionaries(st.integers(0, 39), st.sampled_from([-1.2, -0.4, 0.2, 1.1]), max_size=5)


@given(st.lists(OFFSETS, min_size=1, max_size=4), st.integers(1, 8))
def test_interventions_come_first_and_none_is_omitted_while_there_is_room(scripts, clip_count):
    failures = {(i, t) for i, script in enumerate(scripts) for t in script if abs(script[t]) > 1}
    incidents = find_incidents(scripts, clip_count)
    moments = [(incident.trajectory.episode.track_id, incident.step) for incident in incidents]
    count, failed_tracks = min(len(failures), clip_count), {track for track, _ in failures}
    assert len(set(moments[:count]) & failures) == count
    assert len({track for track, _ in moments[:count]}) == min(count, len(failed_tracks))
    peak_count = min(len(scripts) - len(failed_tracks), max(0, 4 - len(failures)))
    assert len(moments) == min(clip_count, len(failures) + peak_count)
    for track, step in moments[count:]:
        assert abs(scripts[track].get(step, 0)) == max(map(abs, [0, *scripts[track].values()]))
    for incident in incidents:
        expected = list(range(max(0, incident.step - 30), incident.step + 1))
        assert incident.steps.tolist() == incident.frames[:, 0, 0, 0].tolist() == expected


@pytest.mark.parametrize(("max_bytes", "frame_count"), [(10**6, 76), (2 * 12 * 11, 11), (1, 2)])
def test_clips_are_thinned_to_the_frame_rate_and_memory_limits(monkeypatch, max_bytes, frame_count):
    monkeypatch.setattr(module, "MAX_CLIP_BYTES", max_bytes)
    (incident,) = find_incidents([{221: 2.0}], clip_count=2, control_hz=50, step_count=250)
    assert incident.frames[:, 0, 0, 0].tolist() == incident.steps.tolist()
    assert (incident.step, len(incident.steps)) == (221, frame_count)


def test_rendered_clips_end_in_interventions_and_match_the_frames_received(
    make_context, make_policy
):
    received, context = [], make_context({"sim.suite": "hard"})
    policy = make_policy(lambda frames: received.append(frames) or torch.zeros(len(frames)))
    plan = plan_distance(context, SeedStream(0, Purpose.VALIDATION, "test"), 0.3)
    score, _, incidents = evaluate_policy(policy, context, plan, clip_count=100)
    assert sum(incident.is_intervention for incident in incidents) == score.interventions > 8
    for _, steps, frames in incidents:
        assert steps.tolist() == list(range(max(0, steps[-1] - 30), steps[-1] + 1))
        differences = np.abs(np.stack(received)[steps] - frames[:, None].astype(np.int16))
        assert differences.mean((0, 2, 3, 4)).min() < 0.05
