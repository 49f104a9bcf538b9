"""Format a dataset's summary and a recording's evaluation, for the terminal and the report."""

from drive_il.report import formatting
from drive_il.report.formatting import Metrics, Rows, format_interventions, format_number

REDRIVE_LIMITATIONS = (
    "A re-drive measures offsets from the recorded path, not from the lane centre, so the recorded "
    "driver's deviations count against the policy. It warps frames under a flat-ground assumption, "
    "so it cannot detect a policy that relies on warp artefacts. It covers only the recorded road, "
    "and models no steering lag or tyre slip."
)


def format_headline(metrics: Metrics) -> str:
    """Summarise the offline error and the re-drive, from `RecordingEvaluation.to_dict`."""
    if not (offline := metrics["offline"]):
        advice = "Use `eval --data` with another recording."
        return f"The policy was not evaluated: {metrics['why_no_redrive']}. {advice}"
    if offline["collapsed"]:
        return f"The policy has collapsed to a constant output: {offline['mean_steering']:+z.3f}."
    error = f"On {offline['frames']:,} held-out frames, the policy's error is "
    if (ratio := offline["rmse_over_straight"]) is None:
        return error + f"{offline['rmse']:.3g}; all their labels are zero."
    error += f"{ratio:.2f} times that of steering straight" + ", so no better" * (ratio >= 1)
    if metrics["why_no_redrive"]:
        return error + "."
    events, km = format_interventions(metrics["interventions"]), format_number(metrics["km"])
    return f"{error}. Re-driving them takes {events} in {km} km."


def format_error_rows(metrics: Metrics) -> Rows:
    """Return a table of the offline errors of the policy and of two baselines."""
    if not (offline := metrics["offline"]):
        return []
    return [
        ["Steering error", "RMSE", "MAE"],
        ["Policy", f"{offline['rmse']:.4f}", f"{offline['mae']:.4f}"],
        ["Always straight", f"{offline['straight_rmse']:.4f}", f"{offline['straight_mae']:.4f}"],
        ["Best constant", f"{offline['constant_rmse']:.4f}", ""],
    ]


def format_redrive_rows(metrics: Metrics) -> Rows:
    """Return a table of the re-drive's score. `metrics` must have one."""
    cells = formatting.format_score_cells(metrics)
    caveat = ", at an assumed speed" if metrics["speed_assumed"] else ""
    return [
        ["Closed loop", metrics["suite"]],
        ["Distance", f"{format_number(metrics['km'])} km{caveat}"],
        ["Segments", f"{metrics['tracks']:,}"],
        [f"Interventions, at {metrics['intervention_offset_m']:.2g} m", cells["Interventions"]],
        ["Interventions, always straight", f"{metrics['straight_interventions']:,}"],
        ["Per km (95% interval)", cells["Per km (95% interval)"]],
        ["Mean offset from the path", cells["Mean lane offset"]],
    ]


def format_remarks(metrics: Metrics) -> list[str]:
    """Return a sentence for each optional offline result, and any reason for having no re-drive."""
    if not (offline := metrics["offline"]):
        return []
    remarks = []
    if count := offline["frames_left_out"]:
        remarks.append(f"{count:,} frames are excluded as training frames or their neighbours.")
    if offline["correlation"] is not None:
        remarks.append(
            f"Predicted and recorded steering correlate at {offline['correlation']:.2f}."
        )
    if (fraction := offline["side_camera_agreement"]) is not None:
        remarks.append(
            "The policy should steer further right for the left camera than for the right one, "
            f"and does in {fraction:.0%} of the frames."
        )
    if metrics["why_no_redrive"]:
        remarks.append(f"There is no re-drive: {metrics['why_no_redrive']}.")
    return remarks


def format_dataset(summary: Metrics) -> str:
    """Describe the size and origin of a dataset, from `summarize_dataset`."""
    camera, side_cameras_m, log = summary["camera"], summary["side_cameras_m"], summary["log"]
    sides = f" with side cameras at {side_cameras_m:g} m" if side_cameras_m else ""
    drives = f"{summary['drives']:,} drive" + "s" * (summary["drives"] != 1)
    if log and not log["ordered"]:
        drives = "an unordered log"
    origin = f"in the {log['format']} format" if log else f"on {summary['tracks']:,} tracks"
    return (
        f"{summary['frames']:,} frames of {camera['width']}×{camera['height']}{sides}, from "
        f"{drives} {origin}, in {summary['path']}"
    )


def format_log_notes(summary: Metrics) -> list[str]:
    """Return sentences on what the import skipped and assumed; none for a simulated dataset."""
    if not (log := summary["log"]):
        return []
    camera = summary["camera"]
    skipped = ", ".join(f"{kind}: {count:,}" for kind, count in log["skipped"].items())
    return [
        f"Skipped {skipped}." if skipped else "Nothing was skipped.",
        f"Camera: {camera['hfov_deg']:g}° wide, {camera['height_m']:g} m high, pitched "
        f"{camera['pitch_deg']:g}° down, with its lowest {camera['crop_bottom']} rows cropped.",
        *log["notes"],
    ]


def format_steering_summary(summary: Metrics) -> str:
    """Describe the distribution of a dataset's labels, from `summarize_dataset`."""
    standstill, offset_m = summary["standstill_share"], summary["mean_abs_offset_m"]
    return (
        f"Steering: mean {summary['steering_mean']:+z.3f}, "
        f"standard deviation {summary['steering_std']:.3f}; "
        f"{summary['left_share']:.0%} left, {summary['zero_share']:.0%} zero, "
        f"{summary['right_share']:.0%} right. "
        + ("Standstill: unknown." if standstill is None else f"Standstill: {standstill:.0%}.")
        + ("" if offset_m is None else f" Mean lane offset: {100 * offset_m:.1f} cm.")
    )
