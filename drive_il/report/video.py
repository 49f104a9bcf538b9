"""`drive.mp4`: the camera view, and the policy's steering against the reference steering."""

from collections import deque
from collections.abc import Sequence
from pathlib import Path

from drive_il.data.aggregate import AggregatedDataset
from drive_il.data.splits import estimate_frame_rate_hz
from drive_il.deployment.drawing import HISTORY_STEPS
from drive_il.evaluation.recording import RecordingSegment, get_intervention_offset_m
from drive_il.evaluation.redrive import RedriveSimulator
from drive_il.interfaces import SimulatorFactory, SteeringPolicy
from drive_il.report.video_frames import FramePainter, Sample
from drive_il.runtime.progress import show_progress
from drive_il.runtime.seeds import Purpose, SeedStream
from drive_il.sim.rollout import create_policy_driver, rollout
from drive_il.storage.video import open_video_writer


def write_video(
    path: Path,
    policy: SteeringPolicy,
    factory: SimulatorFactory,
    stream: SeedStream,
    seconds: float,
) -> None:
    """Record `seconds` of one car on the first track of `stream`, with any top view."""
    simulator = factory.create_simulators(stream, 1, 1)[0]
    track, rate_hz = simulator.episodes[0].track, simulator.episodes[0].control_hz
    painter = FramePainter(factory.camera, rate_hz, track)
    recent = deque[Sample](maxlen=HISTORY_STEPS)
    length = round(seconds * rate_hz)
    with open_video_writer(path, rate_hz) as write, show_progress("Video", length) as advance:
        for step in rollout(simulator, create_policy_driver(policy), length):
            recent.append(Sample.from_step(step))
            write(painter.draw_frame(step.observation.frames[0].numpy(force=True), recent))
            advance(1)


def write_redrive_video(
    path: Path,
    policy: SteeringPolicy,
    segments: Sequence[RecordingSegment],
    gust_rad: float,
    seed: int,
    seconds: float,
) -> None:
    """Record up to `seconds` of re-driving `segments` in turn, at the camera's full resolution."""
    rate_hz = estimate_frame_rate_hz(segments[0].data.datasets[0].labels)
    remaining = min(round(seconds * rate_hz), sum(len(rows) - 1 for _, rows in segments))
    rng, driver = SeedStream(seed, Purpose.EVALUATION, "video").rng(), create_policy_driver(policy)
    with open_video_writer(path, rate_hz) as write, show_progress("Video", remaining) as advance:
        for downsampled, rows in segments:
            if not (step_count := min(remaining, len(rows) - 1)):
                continue
            data = AggregatedDataset(downsampled.datasets, rig=downsampled.rig)
            painter = FramePainter(data.camera, rate_hz, reference_name="recorded")
            simulator = RedriveSimulator(data, [rows], gust_rad, rng)
            recent, remaining = deque[Sample](maxlen=HISTORY_STEPS), remaining - step_count
            for step in rollout(simulator, driver, step_count, get_intervention_offset_m(data)):
                recent.append(Sample.from_step(step))
                write(painter.draw_frame(step.observation.frames[0].numpy(force=True), recent))
                advance(1)
