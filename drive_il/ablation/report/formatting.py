"""Format a study's results as sentences and table rows. A rate is never reported as zero."""

import numpy as np

from drive_il.ablation.plan import Contrast
from drive_il.ablation.results import Comparison, StudyResults
from drive_il.ablation.statistics import Estimate, estimate_mean
from drive_il.report.formatting import Rows, format_interventions

NOT_SIGNIFICANT = "cannot be told apart"


def format_finding(results: StudyResults) -> str:
    """Return the headline: the horizon's exponents, else the first contrast, else the only arm."""
    if not results.finished_arms:
        return "No run finished, so there is no finding."
    if results.plan.study.horizon:
        return _format_horizon_finding(results)
    if results.plan.contrasts:
        return _format_contrast_finding(results, results.plan.contrasts[0], results.suites[0])
    arm, suite = results.finished_arms[0], results.suites[0]
    count, km = (results.get_values(arm, key).sum() for key in ("interventions", "km"))
    interventions = format_interventions(int(count))
    return f"On {suite}, {arm} needed {interventions} in {_format_number(km)} km."


def format_correlation(results: StudyResults) -> str:
    """Return a sentence on the rank correlation of held-out error with interventions."""
    if (correlation := results.compute_rank_correlation()) is None:
        return "The runs are too few, or too alike, for a rank correlation."
    return (
        f"Over {len(results.runs) - len(results.failed_runs)} runs, the rank correlation of "
        f"held-out error with interventions on {results.suites[0]} is {correlation:+z.2f}."
    )


def format_arm_rows(results: StudyResults, suite: str) -> Rows:
    """Return a header, and each arm's estimates in `suite`."""
    driving = ["Interventions", "Per km", "Offset (cm)", *["Critical push (m)"] * results.has_push]
    rows = [["Arm", *driving, "Held-out error", "Labels", "Steps", "Seeds"]]
    for arm in results.plan.arms:
        if not (summary := results.summarize_arm(arm, suite)):
            rows.append([arm, "all failed", *[""] * (len(rows[0]) - 2)])
            continue
        rate, push_m = summary.interventions_per_km, summary.critical_push_m
        upper_bound = "none seen" + (f" (under {_format_number(rate.high)})" if rate.high else "")
        failed_count = len(results.plan.seeds) - summary.seeds
        cells = [
            f"{summary.interventions:,} in {_format_number(summary.km)} km",
            _format_estimate(rate) if summary.interventions else upper_bound,
            _format_estimate(summary.mean_abs_offset_m, ".1f", 100),
            *([_format_estimate(push_m, ".2f")] if push_m else []),
            f"{summary.offline_mae:.4f}",
            f"{summary.expert_labels:,.0f}",
            f"{summary.gradient_steps:,.0f}",
            f"{summary.seeds}" + f" ({failed_count} failed)" * bool(failed_count),
        ]
        rows.append([arm, *cells])
    return rows


def format_contrast_rows(results: StudyResults, suite: str) -> Rows:
    """Return a header, and each contrast's ratios and difference in `suite`."""
    header = ["Arm", "Against", "Interventions, ratio", "Lane offset, ratio"]
    rows = [[*header, *["Critical push, difference (m)"] * results.has_push]]
    for contrast in results.plan.contrasts:
        cells = ["failed"] * (len(rows[0]) - 2)
        if comparison := results.compare_arms(contrast, suite):
            cells = [
                _format_effect(comparison.interventions_ratio, 1, "more", "fewer"),
                _format_effect(comparison.offset_ratio, 1, "larger", "smaller"),
            ]
            if not any(comparison.interventions):
                cells[0] = f"{NOT_SIGNIFICANT}: none seen in either"
            if push_m := comparison.push_difference_m:
                cells.append(_format_effect(push_m, 0, "larger", "smaller", "+.2f"))
        rows.append([contrast.arm, contrast.against, *cells])
    return rows


def format_offline_rows(results: StudyResults) -> Rows:
    """Return a header, and each arm's open-loop metrics on the recording's held-out frames."""
    rows = [["Arm", "RMSE over always straight", "Further right on the left camera", "Collapsed"]]
    for arm in results.finished_arms:
        keys = "rmse_over_straight", "side_camera_agreement", "collapsed"
        ratios, fractions, collapsed = (results.get_values(arm, key) for key in keys)
        ratio = "" if None in ratios else _format_estimate(estimate_mean(ratios), ".3f")
        side = "" if None in fractions else f"{fractions.mean():.0%}, at least {min(fractions):.0%}"
        rows.append([arm, ratio, side, f"{collapsed.sum()} of {len(collapsed)}"])
    return rows


def format_horizon_rows(results: StudyResults) -> Rows:
    """Return a header, and each arm's mistakes by the horizon H, with the bounds εH and εH²."""
    rows = [["Arm", "Exponent", "ε", "H", "Mistakes by H", "εH", "εH²"]]
    for arm in results.finished_arms:
        epsilon = results.get_values(arm, "epsilon").mean()
        steps, mistakes = (results.get_values(arm, k)[:, -1].mean() for k in ("steps", "mistakes"))
        values = (epsilon, steps, mistakes, epsilon * steps, epsilon * steps**2)
        cells = [_format_number(value) if value else "none seen" for value in values]
        rows.append([arm, _format_exponent(results, arm) or "too few mistakes", *cells])
    return rows


def _format_contrast_finding(results: StudyResults, contrast: Contrast, suite: str) -> str:
    arm, against, _ = contrast
    if not (comparison := results.compare_arms(contrast, suite)):
        return f"{arm} and {against} cannot be compared: no seed finished for both."
    (count, baseline_count), km = comparison.interventions, _format_number(comparison.km)
    counts = (
        f"On {suite}, {arm} needed {format_interventions(count)} in {km} km "
        f"and {against} {f'{baseline_count:,}' if baseline_count else 'none'}"
    )
    if comparison.seeds < 2:
        return f"{counts}; with one seed, they {NOT_SIGNIFICANT}."
    if sign := comparison.interventions_ratio.compare_with(1):
        ratio = _format_estimate(comparison.interventions_ratio)
        return f"{counts}: {'more' if sign > 0 else 'fewer'}, by a paired ratio of {ratio}."
    if effects := _list_secondary_effects(comparison):
        return f"{counts}: on that they {NOT_SIGNIFICANT}, but {arm} has {' and '.join(effects)}."
    return f"{counts}: over {comparison.seeds} seeds they {NOT_SIGNIFICANT}."


def _format_horizon_finding(results: StudyResults) -> str:
    exponents = {arm: _format_exponent(results, arm) for arm in results.finished_arms}
    if not (parts := [f"{exponent} for {arm}" for arm, exponent in exponents.items() if exponent]):
        return "Too few mistakes were seen to fit an exponent."
    return f"Mistakes grow with the horizon to the power of {', '.join(parts)}."


def _format_exponent(results: StudyResults, arm: str) -> str:
    fits, seed_count = results.fit_exponents(arm), len(results.get_values(arm, "epsilon"))
    suffix = f" in the {len(fits)} of {seed_count} seeds with mistakes" * (len(fits) < seed_count)
    return _format_estimate(estimate_mean(fits), ".2f") + suffix if fits else ""


def _list_secondary_effects(comparison: Comparison) -> list[str]:
    push_m, directions, effects = comparison.push_difference_m, {1: "larger", -1: "smaller"}, []
    if push_m and (sign := push_m.compare_with(0)):
        effects.append(f"a {directions[sign]} critical push ({push_m.value:+z.2f} m)")
    if sign := comparison.offset_ratio.compare_with(1):
        effects.append(f"a {directions[sign]} lane offset")
    return effects


def _format_effect(estimate: Estimate, null: float, above: str, below: str, spec: str = "") -> str:
    """Prefix `estimate` with the side of the `null` value that its interval lies on."""
    direction = {1: above, -1: below, 0: NOT_SIGNIFICANT}[estimate.compare_with(null)]
    return f"{direction}: {_format_estimate(estimate, spec)}"


def _format_estimate(estimate: Estimate, spec: str = "", scale: float = 1) -> str:
    scaled = [scale * number for number in estimate if number is not None]
    value, *bounds = (format(number, spec) if spec else _format_number(number) for number in scaled)
    return value + f" ({' to '.join(bounds)})" * bool(bounds)


def _format_number(value: float) -> str:
    """Keep at least two significant digits, and avoid an exponent between 1e-5 and 1e9."""
    if not 1e-5 < value < 1e9:
        return f"{value:.2g}"
    if value < 0.1:
        return np.format_float_positional(value, 2, fractional=False)
    return f"{value:,.0f}" if value >= 10 else f"{value:.2f}"
