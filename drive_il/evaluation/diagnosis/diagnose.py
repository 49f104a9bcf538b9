"""Run every diagnostic on one policy, on tracks that no other evaluation uses."""

from functools import partial
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray

from drive_il.data.aggregate import AggregatedDataset
from drive_il.evaluation.diagnosis import recovery
from drive_il.evaluation.diagnosis.saliency import compute_saliency
from drive_il.evaluation.diagnosis.shift import DistributionShift, measure_shift
from drive_il.evaluation.state_distribution import compute_total_variation
from drive_il.policy.policy import Policy
from drive_il.runtime.progress import show_progress
from drive_il.runtime.seeds import Purpose, SeedStream
from drive_il.sim.context import Simulation, SimulationContext

FRAMES_PER_START = 40
FRAMES_PER_MAP_TRIAL = 1000
SALIENCY_FRAMES = 9


class Diagnosis(NamedTuple):
    """The result of `diagnose_policy`."""

    shift: DistributionShift
    offset_response: recovery.Response  # at `RESPONSE_OFFSETS_M`
    yaw_response: recovery.Response  # at `RESPONSE_YAWS_RAD`
    recovery_map: NDArray[np.float64]  # (yaws, offsets)
    warp: recovery.WarpTest
    frames: NDArray[np.uint8]  # (N, H, W, 3), from the sharpest left bend to the sharpest right
    saliency: NDArray[np.float32]  # (N, H, W), for `frames`

    def to_dict(self) -> dict[str, Any]:
        """Return the `diagnosis` entry of `metrics.json`."""
        training_mae, calm, expert, learner = self.shift
        return {
            "training_mae": training_mae,
            "calm_expert_mae": calm.policy_mae,
            "expert_mae": expert.policy_mae,
            "learner_mae": learner.policy_mae,
            "total_variation": compute_total_variation(expert.states, learner.states),
            "total_variation_from_calm": compute_total_variation(calm.states, learner.states),
            "rendered_response": self.warp.rendered,
            "warped_response": self.warp.warped,
            "rendered_over_warped": self.warp.ratio,
        }


def diagnose_policy(
    policy: Policy,
    simulation: Simulation[SimulationContext],
    data: AggregatedDataset,
    validation_fraction: float,
    frame_count: int,
    seed: int,
) -> Diagnosis:
    """Measure distribution shift, steering response, recovery, warp cheating and saliency.

    Args:
        data: The policy's training data, of which `validation_fraction` was held out.
        frame_count: The sample size for distribution shift. The other sizes scale with it.
    """
    stream, context = SeedStream(seed, Purpose.EVALUATION, "diagnosis"), simulation.evaluation
    car_count = min(max(frame_count // FRAMES_PER_START, SALIENCY_FRAMES), context.max_car_count)
    trial_count = max(1, frame_count // FRAMES_PER_MAP_TRIAL)
    with show_progress("Diagnosis", 3) as advance:
        shift = measure_shift(policy, simulation, data, validation_fraction, stream, frame_count)
        advance(1)
        with torch.inference_mode():
            fleet = context.copy_without_gusts().create_simulators(stream, car_count, 1)[0]
            measure = partial(recovery.measure_response, fleet, policy, simulation.expert)
            offset_response = measure([(offset_m, 0.0) for offset_m in recovery.RESPONSE_OFFSETS_M])
            yaw_response = measure([(0.0, yaw_rad) for yaw_rad in recovery.RESPONSE_YAWS_RAD])
            warp = recovery.run_warp_test(fleet, policy)
            advance(1)
            recovery_map = recovery.measure_recovery_map(fleet, policy, trial_count)
            fleet.restart()
            observation = fleet.observe()
        ranks = np.linspace(0, car_count - 1, min(SALIENCY_FRAMES, car_count)).astype(int)
        selected = observation.frames[observation.expert_steering.argsort()[ranks.tolist()]].clone()
        frames, saliency = selected.numpy(force=True), compute_saliency(policy, selected)
        advance(1)
    return Diagnosis(shift, offset_response, yaw_response, recovery_map, warp, frames, saliency)
