"""Write a run's `report.html`. The templates call the functions of `formatting` by name."""

from functools import partial
from pathlib import Path

from drive_il.augment.side_views import Augmentation
from drive_il.data.summary import summarize_dataset
from drive_il.evaluation.recording import get_intervention_offset_m
from drive_il.report import diagnosis_figures, figures, formatting, recording_formatting
from drive_il.report.contact_sheet import plot_contact_sheet
from drive_il.report.html import Plots, encode_plots, render_template
from drive_il.report.incident_figures import list_incident_plots
from drive_il.report.recording_figures import plot_steering
from drive_il.report.results import RunResult
from drive_il.storage.files import write_text


def write_report(
    path: Path,
    result: RunResult,
    metrics: formatting.Metrics,
    augmentation: Augmentation,
    dagger_method: str,
    settings_yaml: str,
) -> None:
    """Write the page for `result`, whose `to_dict` is `metrics`."""
    if result.redrives:
        template, datasets = "recording.html.jinja", result.data.datasets
        plot = partial(plot_steering, result.redrives[metrics["suite"]])
        plots: Plots = {"steering": plot} if metrics["offline"] else {}
    else:
        template, datasets, plots = "report.html.jinja", (), _list_simulation_plots(result, metrics)
    plots["side_views"] = partial(plot_contact_sheet, result.rounds[0].data, augmentation)
    plots["training"] = partial(figures.plot_training_curves, metrics.get("rounds", [metrics]))
    page = render_template(
        Path(__file__).with_name(template),
        name=path.resolve().parent.name,
        metrics=metrics,
        images=encode_plots(plots),
        intervention_offset_m=get_intervention_offset_m(result.data),
        formatting=recording_formatting if result.redrives else formatting,
        datasets=map(summarize_dataset, datasets),
        side_view_config=augmentation.side_views,
        dagger_method=dagger_method,
        settings_yaml=settings_yaml,
    )
    write_text(path, page)


def _list_simulation_plots(result: RunResult, metrics: formatting.Metrics) -> Plots:
    plots, push = list_incident_plots(result.suites), result.suites[metrics["suite"]].push
    if len(result.rounds) > 1:
        plots["dagger"] = partial(figures.plot_dagger_curves, metrics["rounds"])
    if diagnosis := result.diagnosis:
        plots["shift"] = partial(diagnosis_figures.plot_shift, diagnosis.shift)
        plots["recovery"] = partial(diagnosis_figures.plot_recovery, diagnosis, push)
        if diagnosis.saliency.any():
            plots["saliency"] = partial(diagnosis_figures.plot_saliency, diagnosis)
    return plots
