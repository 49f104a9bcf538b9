"""Format each command's JSON result as text for the terminal."""

import textwrap
from collections.abc import Mapping, Sequence
from itertools import pairwise
from pathlib import Path
from typing import Any

from drive_il.report import formatting, recording_formatting
from drive_il.storage.run_config import METRICS_FILE
from drive_il.storage.run_directory import REPORT_FILE, VIDEO_FILE

Result = Mapping[str, Any]

_PACKAGES = ("python", "drive-il", "torch", "lightning", "highway-env", "albumentations", "numpy")
_BENCHMARK_RUN_TITLES = {
    "run": "Full run",
    "centre_only": "Centre only",
    "centre_only_dagger": "Centre only, then DAgger",
}

# The title and the template of the row that each key of `drive`'s result gives.
_DRIVE_ROWS = {
    "frames": ("Frames", "{frames:,} answered, {stale_frames:,} skipped for a newer one"),
    "unreadable_messages": ("Unreadable messages", "{unreadable_messages:,}"),
    "connections": ("Connections", "{connections:,}"),
    "latency_ms": ("Latency", "{latency_ms[median]:.1f} ms median, {latency_ms[p99]:.1f} ms p99"),
    "mean_speed_mps": ("Driven", "{km:.2f} km in {duration_s:.0f} s, at {mean_speed_mps:.1f} m/s"),
    "interventions": ("Interventions", "{interventions:,}"),
    "autonomy": ("Autonomy", "{autonomy:.1%}"),
    "mean_abs_offset_m": ("Offset", "{mean_abs_offset_m:.3f} m mean, {max_abs_offset_m:.3f} m max"),
    "dataset": ("Dataset", "{dataset}"),
}


def format_run(metrics: Result, directory: Path) -> str:
    """Return the scores of a run, and the paths of its output files in `directory`."""
    files = {"Report": REPORT_FILE, "Video": VIDEO_FILE, "Metrics": METRICS_FILE}
    if metrics.get("why_no_redrive"):
        del files["Video"]
    paths = _format_table([[title, str(directory / name)] for title, name in files.items()])
    if "offline" in metrics:
        return f"\n{format_recording(metrics)}\n\n{paths}"
    parts = [format_scores(metrics["suites"])]
    if len(metrics["rounds"]) > 1:
        rows = formatting.format_round_rows(metrics["rounds"], metrics["selected_round"])
        parts.insert(0, f"DAgger, on the validation tracks:\n{_format_table(rows)}")
    headline = formatting.format_headline(metrics["suite"], metrics)
    return "\n" + "\n\n".join([*parts, headline, paths])


def format_scores(suites: Mapping[str, Result]) -> str:
    """Return a table of the suites' scores, and the first suite's breakdown by condition."""
    tables = [formatting.format_score_rows(suites)]
    if by_condition := next(iter(suites.values()))["by_condition"]:
        tables.append(formatting.format_condition_rows(by_condition))
    return "\n\n".join(map(_format_table, tables))


def format_recording(metrics: Result) -> str:
    """Return the offline errors on a recording, and the scores of its re-drive if there is one."""
    parts = [_format_table(recording_formatting.format_error_rows(metrics))]
    parts.append("\n".join(recording_formatting.format_remarks(metrics)))
    if not metrics["why_no_redrive"]:
        parts.append(_format_table(recording_formatting.format_redrive_rows(metrics)))
        parts.append(textwrap.fill(recording_formatting.REDRIVE_LIMITATIONS, 100))
    return "\n\n".join([*filter(None, parts), recording_formatting.format_headline(metrics)])


def format_collection(summary: Result) -> str:
    """Return the size of a collected dataset, and the number of interventions."""
    count = summary["interventions_while_collecting"]
    return f"{recording_formatting.format_dataset(summary)}\nLane departures: {count:,}"


def format_import(summary: Result) -> str:
    """Return a dataset's size, import notes, steering statistics and warnings."""
    lines = [
        recording_formatting.format_dataset(summary),
        *recording_formatting.format_log_notes(summary),
        recording_formatting.format_steering_summary(summary),
    ]
    return "\n".join(lines + [f"Warning: {warning}" for warning in summary["warnings"]])


def format_inspection(summary: Result) -> str:
    """Return `format_import`, a histogram of the labels, and the path of the contact sheet."""
    edges, counts = summary["histogram"]["edges"], summary["histogram"]["counts"]
    rows = [
        [f"{low:+z.2f} to {high:+z.2f}", f"{count:,}", "#" * round(40 * count / max(counts))]
        for (low, high), count in zip(pairwise(edges), counts, strict=True)
    ]
    histogram = _format_table([["Steering", "Frames", ""], *rows])
    return f"{format_import(summary)}\n\n{histogram}\n\nSide views: {summary['contact_sheet']}"


def format_prediction(result: Result) -> str:
    """Return the frame counts and output paths of `predict`."""
    unreadable = f"; {result['unreadable']:,} could not be read" * bool(result["unreadable"])
    files = {"Table": result["csv"], "Video": result["video"]}
    paths = _format_table([[title, path] for title, path in files.items() if path])
    return f"Predicted steering for {result['frames']:,} frames{unreadable}.\n{paths}"


def format_export(result: Result) -> str:
    """Return the ONNX model's signature, and its largest difference from the torch policy."""
    ((name, shape),) = result["input"].items()
    return (
        f"{result['path']} takes `{name}`, uint8 RGB of shape ({', '.join(map(str, shape))}), and "
        f"returns {' and '.join(f'`{output}`' for output in result['outputs'])}.\nIn ONNX Runtime "
        f"it differs from the policy by {result['largest_difference']:.1g} at most."
    )


def format_donkeycar_export(result: Result) -> str:
    """Return `format_export`, the lines to add to `manage.py`, and the other files' paths."""
    paths = _format_table([["Part", result["part"]], ["Instructions", result["instructions"]]])
    return (
        f"{format_export(result)}\n\nCopy the model and the part to the directory of manage.py, "
        f"and add this above its line `if model_path:`\n\n{result['manage_py_lines']}\n{paths}"
    )


def format_drive(result: Result) -> str:
    """Return the summary of a live drive, without the metrics that it lacks."""
    if not result["frames"]:
        return "No frame was answered."
    rows = [row for key, row in _DRIVE_ROWS.items() if result[key] is not None]
    return _format_table([[title, template.format_map(result)] for title, template in rows])


def format_study(summary: Result, directory: Path) -> str:
    """Return a study's tables, skipped arms, failed trials, conclusion and report path."""
    parts = [f"{title}:\n{_format_table(rows)}" for title, rows in summary["tables"].items()]
    if summary["left_out"]:
        parts.append(f"Skipped, as the data has no side cameras: {', '.join(summary['left_out'])}")
    if failed := summary["failed"]:
        lines = (f"{run['arm']}, seed {run['seed']}: {run['error']}" for run in failed)
        parts.append(f"{len(failed)} of {summary['runs']} runs failed:\n" + "\n".join(lines))
    return "\n" + "\n\n".join([*parts, summary["finding"], f"Report   {directory / REPORT_FILE}"])


def format_study_plan(runs: Sequence[Result]) -> str:
    """Return a table of a study's trials, and the number that are pending."""
    rows = [["Arm", "Seed", "Labels", "Steps", ""]]
    for run in runs:
        budget = f"{run['expert_labels']:,}", f"{run['gradient_steps']:,}"
        rows.append([run["arm"], f"{run['seed']}", *budget, "done" * run["done"]])
    pending_count = sum(not run["done"] for run in runs)
    return f"{_format_table(rows)}\n\n{pending_count} of {len(runs)} runs are pending."


def format_benchmark(result: Result) -> str:
    """Return a table of the measurements, and the scores of any full runs."""
    machine, rows = result["machine"], [["Workload", "Case", "Result", "Peak GB", "Speedup"]]
    for row in result["rows"]:
        value = f"{row['value']:,.{0 if row['value'] >= 100 else 2}f} {row['unit']}"
        speedups = "; ".join(f"{peer['speedup']:.2f} × {peer['name']}" for peer in row["peers"])
        peak_gb = f"{row['peak_memory_bytes'] / 1e9:.2f}"
        rows.append([row["work"], row["case"], value, peak_gb, speedups])
    parts = [f"On {machine['device']}, with {machine['threads']} threads"]
    parts += [_format_table(rows)] * bool(result["rows"])
    for key, title in _BENCHMARK_RUN_TITLES.items():
        if run := result.get(key):
            cost = f"{run['seconds']:.0f} s, {run['peak_memory_bytes'] / 1e9:.2f} GB"
            parts.append(f"{title}: {cost}\n{format_scores(run['suites'])}")
    return "\n\n".join(parts)


def format_machine(machine: Result) -> str:
    """Return a table of the result of `inspect_machine`, and one of any device checks."""
    gpus = (f"{gpu['name']} ({gpu['memory_bytes'] / 1e9:.0f} GB)" for gpu in machine["gpus"])
    rows = [
        ["Device", f"{machine['device']}, training in {machine['precision']}"],
        ["CUDA", ", ".join(gpus) or f"not used: {machine['why_no_cuda']}"],
        ["Threads", f"{machine['threads']}, of {machine['cores']} available cores"],
    ]
    for directory, free_bytes in machine["free_disk_bytes"].items():
        rows.append(["Free disk", f"{free_bytes / 1e9:.0f} GB in {directory}"])
    table = _format_table(rows + [[name, machine[name]] for name in _PACKAGES])
    return f"{table}\n\n{_format_checks(machine['checks'])}" if machine["checks"] else table


def _format_checks(checks: Sequence[Result]) -> str:
    rows = [["Compared with the CPU", "Difference", "Tolerance", "Result"]]
    for check in checks:
        difference = "-" if check["difference"] is None else f"{check['difference']:.2g}"
        outcome = "pass" if check["passed"] else f"FAIL {check['error'] or ''}"
        rows.append([check["name"], difference, f"{check['tolerance']:g}", outcome])
    return _format_table(rows)


def _format_table(rows: formatting.Rows) -> str:
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return "\n".join("   ".join(map(str.ljust, row, widths)).rstrip() for row in rows)
