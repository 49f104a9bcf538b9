"""Draw one frame of a video: the camera view, any top view, and the steering chart."""

import math
from collections.abc import Sequence
from typing import NamedTuple, Self

import cv2
import numpy as np
from numpy.typing import NDArray

from drive_il.config.camera import Camera
from drive_il.deployment import drawing as draw
from drive_il.deployment.drawing import PANEL_SIZE, VIDEO_WIDTH, Image
from drive_il.evaluation.score import Trajectory
from drive_il.sim.rollout import RolloutStep
from drive_il.sim.tracks.track import Track

PX_PER_M = 5.0
BANNER_S = 1.0  # the duration of the intervention banner
CORNERS_M = np.array([2.5 + 1j, 2.5 - 1j, -2.5 - 1j, -2.5 + 1j])  # of the car: ahead + right × i


class Sample(NamedTuple):
    """One step of one car, read from its device once."""

    position: complex
    heading_rad: float
    offset_m: float  # after the step
    steering: float
    reference_steering: float  # NaN if the simulator has no expert
    intervened: bool

    @classmethod
    def from_step(cls, step: RolloutStep) -> Self:
        x, y, heading_rad = step.observation.pose[0].tolist()
        values = step.reached_offset_m, step.steering, step.observation.expert_steering
        offset_m, steering, reference = (value.item() for value in values)
        return cls(complex(x, y), heading_rad, offset_m, steering, reference, bool(step.intervened))

    @classmethod
    def from_trajectory(cls, path: Trajectory, step: int) -> Self:
        values = path.heading_rad, path.offset_m, path.steering, path.expert_steering
        position = complex(path.x[step], path.y[step])
        return cls._make([position, *(column[step] for column in (*values, path.intervened))])


class FramePainter:
    """Draws the frames of one episode. Without a `track`, the chart has the full width."""

    def __init__(
        self,
        camera: Camera,
        control_hz: float,
        track: Track | None = None,
        reference_name: str = "expert",
    ) -> None:
        self._camera, self._reference_name = camera, reference_name
        self._banner_steps = math.ceil(BANNER_S * control_hz)
        self._top_view = _TopView(track) if track else None

    def draw_frame(self, frame: Image, recent: Sequence[Sample], caption: str = "") -> Image:
        """Return the image for the camera's `frame`, which is that of the last of `recent`."""
        intervened = any(sample.intervened for sample in list(recent)[-self._banner_steps :])
        view = draw.draw_camera_view(frame, self._camera, intervened)
        if caption:
            view[-28:] //= 3
            draw.draw_text(view, caption, (8, len(view) - 9), draw.TEXT_COLOUR)
        if self._top_view:
            chart = self._draw_chart(recent, VIDEO_WIDTH - PANEL_SIZE)
            return np.vstack([view, np.hstack([self._top_view.render(recent), chart])])
        chart = self._draw_chart(recent, VIDEO_WIDTH)
        draw.draw_text(chart, _format_offset(recent[-1]), (VIDEO_WIDTH - 170, 20), draw.TEXT_COLOUR)
        return np.vstack([view, chart])

    def _draw_chart(self, recent: Sequence[Sample], width: int) -> Image:
        reference = [sample.reference_steering for sample in recent]
        others = {} if np.isnan(reference).any() else {self._reference_name: reference}
        return draw.draw_steering_chart([sample.steering for sample in recent], others, width)


def _format_offset(sample: Sample) -> str:
    return f"offset {100 * sample.offset_m:+z.0f} cm"


class _TopView:
    """The road around the car, with the car pointing up. Points are complex numbers, x + y i."""

    def __init__(self, track: Track) -> None:
        edges = [[edge[::4] @ (1, 1j) for edge in route.compute_edges()] for route in track.routes]
        self._lines = [left for left, _ in edges] + [edges[-1][1]]

    def render(self, recent: Sequence[Sample]) -> Image:
        """Return a square panel of the last step, with the trail of the others."""
        trail = np.array([sample.position for sample in recent])
        position, heading = trail[-1], recent[-1].heading_rad

        def screen_from_world(points: NDArray[np.complexfloating]) -> NDArray[np.complex128]:
            rotated = (points - position) * np.exp(-1j * (heading + np.pi / 2))
            return rotated * PX_PER_M + complex(PANEL_SIZE / 2, PANEL_SIZE * 0.65)

        image = draw.create_panel(PANEL_SIZE, (44, 74, 44))
        lines = [draw.to_fixed_point(screen_from_world(line)) for line in self._lines]
        cv2.fillPoly(
            image, [lines[0], lines[-1]], draw.GRID_COLOUR, cv2.LINE_AA, draw.SUBPIXEL_BITS
        )
        cv2.polylines(image, lines, True, draw.TEXT_COLOUR, 1, cv2.LINE_AA, draw.SUBPIXEL_BITS)
        draw.draw_line(image, screen_from_world(trail), draw.POLICY_COLOUR)
        body = draw.to_fixed_point(screen_from_world(position + CORNERS_M * np.exp(1j * heading)))
        cv2.fillPoly(image, [body], draw.POLICY_COLOUR, cv2.LINE_AA, draw.SUBPIXEL_BITS)
        draw.draw_text(image, _format_offset(recent[-1]), (8, PANEL_SIZE - 10), draw.TEXT_COLOUR)
        return image
