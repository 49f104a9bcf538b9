"""Write a study's tables, figures and HTML report."""

from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

from matplotlib.figure import Figure

from drive_il.ablation.directory import remove_reported_figures
from drive_il.ablation.report import figures, formatting, tables
from drive_il.ablation.results import StudyResults
from drive_il.config.loading import format_settings_yaml
from drive_il.report.formatting import Rows
from drive_il.report.html import render_template, to_data_uri
from drive_il.report.recording_formatting import REDRIVE_LIMITATIONS
from drive_il.storage.files import write_text
from drive_il.storage.run_directory import REPORT_FILE


def write_study_report(directory: Path, results: StudyResults) -> dict[str, Any]:
    """Write `results.{csv,md,tex}`, `figures/` and `report.html`. Return the JSON summary."""
    plan, rows_by_title = results.plan, _build_tables(results)
    write_text(directory / "results.csv", tables.format_csv(results))
    write_text(directory / "results.md", tables.format_markdown(rows_by_title))
    write_text(directory / "results.tex", tables.format_latex(rows_by_title))

    images = {name: figures.render_svg(plot) for name, plot in _select_plots(results).items()}
    summary = _summarize_study(results) | {"tables": rows_by_title}
    page = render_template(
        Path(__file__).with_name("study.html.jinja"),
        name=plan.name,
        plan=plan,
        suites=results.suites,
        summary=summary,
        redrive_limitations=REDRIVE_LIMITATIONS,
        correlation=formatting.format_correlation(results),
        images={name: to_data_uri(image.encode(), "svg+xml") for name, image in images.items()},
        configs={arm: format_settings_yaml(settings) for arm, settings in plan.arms.items()},
    )
    remove_reported_figures(directory)  # a previous report's figures may be stale
    write_text(directory / REPORT_FILE, page)
    for name, image in images.items():
        write_text(directory / "figures" / f"{name}.svg", image)
    return summary


def _build_tables(results: StudyResults) -> dict[str, Rows]:
    rows_by_title = {f"Arms on {s}": formatting.format_arm_rows(results, s) for s in results.suites}
    for suite in results.suites if results.plan.contrasts else ():
        rows_by_title[f"Contrasts on {suite}"] = formatting.format_contrast_rows(results, suite)
    if results.plan.base.data:
        rows_by_title["Held-out steering"] = formatting.format_offline_rows(results)
    if results.plan.study.horizon:
        rows_by_title["Mistakes against the horizon"] = formatting.format_horizon_rows(results)
    return rows_by_title


def _select_plots(results: StudyResults) -> dict[str, Callable[[], Figure]]:
    """Return the plots that apply to this study, by file stem."""
    if not (arms := results.finished_arms):
        return {}
    plots: dict[str, Callable[[], Figure]] = {"seeds": partial(figures.plot_seeds, results)}
    plots["held-out"] = partial(figures.plot_held_out_error, results)
    costs = ({results.get_values(arm, key).mean() for arm in arms} for key in figures.COST_LABELS)
    if any(len(distinct_costs) > 1 for distinct_costs in costs):
        plots["costs"] = partial(figures.plot_costs, results)
    if results.plan.study.horizon:
        plots["horizon"] = partial(figures.plot_compounding_error, results)
    for index, grid in enumerate(results.plan.study.list_grids(), start=1):
        if len(grid) == 2:
            plots[f"grid-{index}"] = partial(figures.plot_heat_map, results, grid)
    return plots


def _summarize_study(results: StudyResults) -> dict[str, Any]:
    plan, environments = results.plan, []
    for run in results.runs:
        if run.result and run.result.environment not in environments:
            environments.append(run.result.environment)
    return {
        "finding": formatting.format_finding(results),
        "left_out": plan.skipped_arms,
        "runs": len(results.runs),
        "failed": [{"arm": r.arm, "seed": r.seed, "error": r.error} for r in results.failed_runs],
        "arms": [
            {"arm": arm, "suite": suite, **_to_dict(results.summarize_arm(arm, suite))}
            for suite in results.suites
            for arm in results.finished_arms
        ],
        "contrasts": [
            {**_to_dict(pair), "suite": suite, **_to_dict(results.compare_arms(pair, suite))}
            for suite in results.suites
            for pair in plan.contrasts
        ],
        "exponents": plan.study.horizon
        and {arm: results.fit_exponents(arm) for arm in results.finished_arms},
        "rank_correlation": results.compute_rank_correlation(),
        "environments": environments,
    }


def _to_dict(record: Any) -> dict[str, Any]:
    """Convert nested named tuples to dicts, and None to an empty one."""
    fields = record._asdict() if record else {}
    return {key: _to_dict(v) if hasattr(v, "_asdict") else v for key, v in fields.items()}
