"""The video of `eval --out`: a clip for each incident, with a pause on its last frame."""

from collections.abc import Sequence
from pathlib import Path

from drive_il.config.camera import Camera
from drive_il.deployment.drawing import HISTORY_STEPS
from drive_il.evaluation.incidents import CLIP_LEAD_UP_S, Incident
from drive_il.report.video_frames import FramePainter, Sample
from drive_il.runtime.progress import show_progress
from drive_il.storage.video import open_video_writer

PAUSE_S, PAUSE_FRAME_COUNT = 1.0, 10
MAX_CLIP_S = CLIP_LEAD_UP_S + PAUSE_S


def write_incident_video(
    path: Path, incidents: Sequence[Incident], camera: Camera, intervention_count: int
) -> list[float]:
    """Write the clips in order, and return the time in seconds at which each starts."""
    control_hz, starts_s = incidents[0].trajectory.episode.control_hz, [0.0]
    with (
        open_video_writer(path, control_hz) as write,
        show_progress("Video", len(incidents)) as advance,
    ):
        for number, incident in enumerate(incidents, 1):
            trajectory, steps, frames = incident
            painter = FramePainter(camera, control_hz, trajectory.episode.track)
            title = "Worst moment without an intervention"
            if incident.is_intervention:
                title = f"Intervention {number} of {intervention_count:,}"
            first = max(0, steps[0] - HISTORY_STEPS + 1)
            samples = [Sample.from_trajectory(trajectory, i) for i in range(first, steps[-1] + 1)]
            for step, frame in zip(steps.tolist(), frames, strict=True):
                caption = f"{title}: {(step - incident.step) / control_hz:z.1f} s"
                recent = samples[: step - first + 1][-HISTORY_STEPS:]
                time_s = starts_s[-1] + (step - int(steps[0])) / control_hz
                write(image := painter.draw_frame(frame, recent, caption), time_s)
            for index in range(1, PAUSE_FRAME_COUNT):
                write(image, time_s + PAUSE_S * index / PAUSE_FRAME_COUNT)
            starts_s.append(time_s + PAUSE_S)
            advance(1)
    return starts_s[:-1]
