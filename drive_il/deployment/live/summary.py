"""The statistics of a live drive."""

from array import array
from typing import Any

import numpy as np

from drive_il.deployment.live.link import Telemetry
from drive_il.evaluation.score import ScoreAccumulator, StepRecords

_SCORE_KEYS = "interventions_per_km", "autonomy", "mean_abs_offset_m", "max_abs_offset_m"


class DriveSummary:
    """Accumulates a row of six floats per answered frame."""

    def __init__(self) -> None:
        self._values = array("d")
        self.frame_count = 0

    def add_frame(
        self, telemetry: Telemetry, steering: float, step_s: float, latency_s: float
    ) -> None:
        """Add a frame that followed the previous one by `step_s`, and its answer."""
        state = telemetry.speed_mps, telemetry.offset_m, telemetry.is_intervention
        self._values.extend((*state, steering, step_s, latency_s))
        self.frame_count += 1

    def to_dict(self) -> dict[str, Any]:
        """Return the metrics. One is None if the simulator, or too short a drive, lacks it."""
        columns = np.array(self._values).reshape(-1, 6).T
        speed_mps, offset_m, intervened, steering, step_s, latency_s = columns
        distance_m, has_offset = speed_mps * step_s, np.isfinite(offset_m)
        metrics: dict[str, Any] = {
            "frames": self.frame_count,
            "duration_s": float(step_s.sum()),
            "km": float(distance_m.sum() / 1000),
            "mean_speed_mps": float(distance_m.sum() / step_s.sum()) if step_s.any() else None,
            "latency_ms": None,
            "interventions": int(intervened.sum()) if has_offset.any() else None,
            **dict.fromkeys(_SCORE_KEYS),
        }
        if self.frame_count:
            percentiles = np.percentile(1000 * latency_s, [50, 99, 100]).tolist()
            metrics["latency_ms"] = dict(zip(("median", "p99", "max"), percentiles, strict=True))
        if distance_m[has_offset].sum() > 0.001:
            records = offset_m, steering, np.full_like(steering, np.nan), distance_m, step_s
            scored = StepRecords(*(values[has_offset] for values in records))
            (accumulator := ScoreAccumulator()).add_steps(0, scored, intervened[has_offset] > 0)
            score = accumulator.compute_score(frozenset())
            metrics |= {key: getattr(score, key) for key in _SCORE_KEYS}
        return metrics
