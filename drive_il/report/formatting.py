"""Format the entries of `metrics.json` as text, for both the terminal and the report."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

Rows = list[list[str]]  # a table; the first row is its header
Metrics = Mapping[str, Any]


def format_number(value: float) -> str:
    """Return three significant digits or, from 100 up, the nearest integer."""
    return f"{value:,.0f}" if value >= 100 else f"{value:.3g}"


def format_interventions(count: int) -> str:
    """Return `count` with its noun, in the singular or plural."""
    return {0: "no intervention", 1: "1 intervention"}.get(count, f"{count:,} interventions")


def format_score_rows(suites: Mapping[str, Metrics]) -> Rows:
    """Return a table with a column for each suite."""
    columns = [format_score_cells(score) for score in suites.values()]
    rows = ([name, *(cells.get(name, "") for cells in columns)] for name in columns[0])
    return [["Suite", *suites], *rows]


def format_condition_rows(by_condition: Mapping[str, Metrics]) -> Rows:
    """Return a table with a row for each condition."""
    keys = ("Distance", "Interventions", "Per km (95% interval)", "Mean lane offset")
    cells = {condition: format_score_cells(score) for condition, score in by_condition.items()}
    return [["Condition", *keys], *([name, *(cells[name][key] for key in keys)] for name in cells)]


def format_shift_rows(diagnosis: Metrics) -> Rows:
    """Return a table of the policy's error on each state distribution."""
    rows = [["Frames", "Policy's error (MAE)", "Total variation from the learner's"]]
    for name, mae, key in (
        ("Training demonstrations", "training_mae", None),
        ("Expert, as demonstrated, unseen tracks", "calm_expert_mae", "total_variation_from_calm"),
        ("Expert, in the suite", "expert_mae", "total_variation"),
        ("Learner, in the suite", "learner_mae", None),
    ):
        rows.append([name, f"{diagnosis[mae]:.4f}", f"{diagnosis[key]:.2f}" if key else ""])
    return rows


def format_warp_test(diagnosis: Metrics) -> str:
    """Return a sentence that compares the responses to a rendered and to a warped offset."""
    values = "{rendered_response:.3f} against {warped_response:.3f} of lock".format_map(diagnosis)
    if (ratio := diagnosis["rendered_over_warped"]) is None:
        return f"The response to a warped offset is too small to give a ratio ({values})."
    return f"The response to a true offset is {ratio:.0%} of that to a warped one ({values})."


def format_round_rows(rounds: Sequence[Metrics], selected_index: int) -> Rows:
    """Return a table with a row for each DAgger round. Round 0 has no collection statistics."""
    rows = [["Round", "Beta", "New labels", "Total labels", "Departures"]]
    rows[0] += "Interventions", "Mean offset"
    for round_ in rounds:
        index, score = round_["round"], round_["validation"]
        row = [
            f"{index} (selected)" if index == selected_index else f"{index}",
            "" if round_["beta"] is None else f"{round_['beta']:.2f}",
            f"{round_['labels_spent']:,}" if index else "",
            f"{round_['expert_labels']:,}",
            f"{round_['interventions_while_collecting']:,}" if index else "",
            f"{score['interventions']:,} in {format_number(score['km'])} km",
            f"{100 * score['mean_abs_offset_m']:.1f} cm",
        ]
        rows.append(row)
    return rows


def format_headline(suite: str, score: Metrics) -> str:
    """Return a one-sentence summary of a closed-loop score."""
    events = format_interventions(score["interventions"]).capitalize()
    return (
        f"{events} in {score['km']:,.1f} km of {suite}, "
        f"{100 * score['mean_abs_offset_m']:.1f} cm from the lane centre on average."
    )


def format_score_cells(score: Metrics) -> dict[str, str]:
    """Return the formatted metrics of `score` by display name."""
    low, high = score["interventions_per_km_ci95"]
    rate = format_number(score["interventions_per_km"]) if score["interventions"] else "none seen"
    overlap = f"{count} trained on" if (count := score["tracks_trained_on"]) else "all unseen"
    between_km = format_number(score["km_between_interventions_lower95"])
    cells = {
        "Distance": f"{score['km']:,.1f} km",
        "Tracks": f"{score['tracks']}, {overlap}",
        "Interventions": f"{score['interventions']:,}",
        "Per km (95% interval)": f"{rate} ({format_number(low)} to {format_number(high)})",
        "km between them (95%)": f"at least {between_km}",
        # Rounded down, so that 100% means no intervention.
        "Autonomy": f"{math.floor(1000 * score['autonomy']) / 10:.1f}%",
        "Mean lane offset": f"{100 * score['mean_abs_offset_m']:.1f} cm",
        "Largest lane offset": f"{100 * score['max_abs_offset_m']:.0f} cm",
        "Steering rate, RMS": f"{score['steering_rate_rms_per_s']:.2f} lock/s",
    }
    if score.get("critical_push_m") is not None:
        low, high = score["critical_push_m_ci95"]
        cells["Critical push (95% interval)"] = (
            f"{score['critical_push_m']:.2f} m ({low:.2f} to {high:.2f}), "
            f"with {score['critical_push_rad']:.2f} rad"
        )
    return cells
