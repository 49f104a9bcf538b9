"""Summary statistics of a dataset, and warnings about labels that are likely to harm training."""

from typing import Any

import numpy as np

from drive_il.data.dataset import Dataset

HISTOGRAM_EDGES = np.linspace(-1, 1, 22)  # an odd number of bins, so that one is centred on zero
ZERO_TOLERANCE = 1e-3  # the largest |steering| that counts as zero
STUCK_WARNING_S = 10.0  # constant non-zero steering for this long causes a warning


def summarize_dataset(dataset: Dataset) -> dict[str, Any]:
    """Return the JSON of `drive-il inspect`. A statistic that does not apply is None."""
    labels, steering, log = dataset.labels, dataset.steering, dataset.log
    speeds = labels["speed_mps"]
    speed_is_known = np.isfinite(speeds).all() and not (log and log.speed_assumed and speeds.all())
    standstill_fraction = float((speeds <= dataset.car.standstill_mps).mean())
    summary = {
        "path": str(dataset.path),
        "frames": len(dataset),
        "tracks": None if log else len(np.unique(labels["track"])),
        "drives": len(np.unique(labels["drive"])),
        "camera": dataset.camera.model_dump(),
        "side_cameras_m": dataset.side_cameras_m,
        "log": log and log.model_dump(),
        "mean_abs_offset_m": None if log else float(np.abs(labels["offset_m"]).mean()),
        "steering_mean": float(steering.mean()),
        "steering_std": float(steering.std()),
        "zero_share": float((np.abs(steering) <= ZERO_TOLERANCE).mean()),
        "left_share": float((steering < -ZERO_TOLERANCE).mean()),
        "right_share": float((steering > ZERO_TOLERANCE).mean()),
        "constant_labels": bool(np.ptp(steering) == 0),
        "longest_stuck_s": _compute_longest_stuck_s(dataset) if log and log.ordered else None,
        "standstill_share": standstill_fraction if speed_is_known else None,
        "histogram": {
            "edges": HISTOGRAM_EDGES.round(4).tolist(),
            "counts": np.histogram(steering, HISTOGRAM_EDGES)[0].tolist(),
        },
    }
    return summary | {"warnings": _list_warnings(summary, float(np.abs(steering).max()))}


def _compute_longest_stuck_s(dataset: Dataset) -> float:
    """Return the longest duration at one non-zero steering value."""
    labels = dataset.labels
    changes = (np.diff(labels["steering"]) != 0) | (np.diff(labels["drive"]) != 0)
    first, last = np.flatnonzero(np.r_[True, changes]), np.flatnonzero(np.r_[changes, True])
    durations_s = labels["time_s"][last] - labels["time_s"][first]
    return float((durations_s * (np.abs(labels["steering"][first]) > ZERO_TOLERANCE)).max())


def _list_warnings(summary: dict[str, Any], peak: float) -> list[str]:
    if summary["constant_labels"]:
        return [
            f"Every label is {summary['steering_mean']:g}, so there is no steering to learn. "
            "Was it recorded, and is the right column read?"
        ]
    zero, standstill = summary["zero_share"], summary["standstill_share"] or 0
    stuck_s = summary["longest_stuck_s"] or 0
    fractions = sorted((summary[f"{side}_share"], side) for side in ("left", "right"))
    (minority, other_side), (majority, side) = fractions
    conditions = {
        f"{zero:.0%} of the labels are zero. If they come from a keyboard, no policy can predict "
        "the next key press, so expect an error near that of steering straight.": zero > 0.5,
        f"The steering stays at one value, not zero, for {stuck_s:.0f} s. "
        "The control or its sensor may have stuck.": stuck_s >= STUCK_WARNING_S,
        f"The car stands still in {standstill:.0%} of the frames. They are duplicates, and "
        "their steering may not match the road.": standstill > 0.02,
        f"{majority:.0%} of the frames steer {side} and {minority:.0%} {other_side}. Keep "
        f"augment.flip on, or the policy will pull {side}.": majority > 2 * minority,
        f"No label is beyond {peak:.2g} of full lock. Is --full-lock right?": peak < 0.02,
    }
    return [warning for warning, applies in conditions.items() if applies]
