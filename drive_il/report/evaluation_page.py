"""Write the `report.html` of `eval --out`. It imports nothing that only training needs."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from drive_il.evaluation.incidents import Incident
from drive_il.evaluation.suite import SuiteResult
from drive_il.report import formatting
from drive_il.report.html import encode_plots, render_template
from drive_il.report.incident_figures import list_incident_plots
from drive_il.storage.files import write_text


def write_evaluation_report(
    path: Path,
    suite_name: str,
    result: SuiteResult,
    clip_starts_s: Sequence[float],
    protocol: Mapping[str, Any],
) -> None:
    """Write the page for `result`.

    Args:
        clip_starts_s: The time of each of its incidents in the video.
        protocol: The policy's `name`, `seed`, `env_name`, `intervention_offset_m`,
            `settings_yaml` and the `environment` of libraries.
    """
    metrics = result.to_dict() | {"suite": suite_name, "environment": protocol["environment"]}
    incidents = result.driving.incidents
    page = render_template(
        Path(__file__).with_name("evaluation.html.jinja"),
        **protocol,
        metrics=metrics,
        suites={suite_name: metrics},
        images=encode_plots(list_incident_plots({suite_name: result})),
        formatting=formatting,
        clip_rows=_format_clip_rows(incidents, clip_starts_s),
        shown_count=sum(incident.is_intervention for incident in incidents),
    )
    write_text(path, page)


def _format_clip_rows(incidents: Sequence[Incident], starts_s: Sequence[float]) -> formatting.Rows:
    rows = [["In the video", "Event", "Track", "After", "Speed", "Offset", "Conditions"]]
    for incident, start_s in zip(incidents, starts_s, strict=True):
        path, step, episode = incident.trajectory, incident.step, incident.trajectory.episode
        row = [
            f"{start_s:.1f} s",
            "Intervention" if incident.is_intervention else "Largest offset",
            f"{episode.track.name}, lane {episode.lane}" if episode.track else "",
            f"{path.speed_mps[: step + 1].sum() / episode.control_hz:,.0f} m",
            f"{path.speed_mps[step]:.3g} m/s",
            f"{100 * path.offset_m[step]:+z.0f} cm",
            ", ".join(episode.conditions),
        ]
        rows.append(row)
    columns = [column for column in zip(*rows, strict=True) if any(column[1:])]
    return [list(row) for row in zip(*columns, strict=True)]
