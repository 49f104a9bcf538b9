"""Format tables as CSV, Markdown and LaTeX, with the user's names escaped in each."""

import csv
import io
import re

from drive_il.ablation.directory import RUNS
from drive_il.ablation.results import StudyResults
from drive_il.report.formatting import Rows
from drive_il.storage.files import escape_csv_formula

_BUDGET_KEYS = ("expert_labels", "gradient_steps")
_SUITE_KEYS = ("km", "interventions", "mean_abs_offset_m", "steering_mae")
_TRIAL_KEYS = ("critical_push_m", "offline_mae", "interventions_while_collecting")
_LATEX_ESCAPES = {
    **{symbol: f"\\{symbol}" for symbol in "#$%&_{}"},
    **{symbol: f"{{{symbol}}}" for symbol in "[]*"},  # after \\, they would be its argument
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    "ε": r"$\varepsilon$",
    "²": r"$^2$",
}


def format_csv(results: StudyResults) -> str:
    """Return one row per arm, seed and suite. A failed trial's metrics are empty."""
    text, keys = io.StringIO(), (*_BUDGET_KEYS, *_SUITE_KEYS, *_TRIAL_KEYS)
    writer = csv.writer(text)
    writer.writerow(["arm", "seed", "suite", *keys, "status", "run", "error"])
    for run in sorted(results.runs, key=lambda run: list(results.plan.arms).index(run.arm)):
        for suite in results.suites:
            metrics = {key: run.result.get_metric(key, suite) for key in keys if run.result}
            status = ["done", f"{RUNS}/{run.name}", ""] if metrics else ["failed", "", run.error]
            cells = [run.arm, run.seed, suite, *map(metrics.get, keys), *status]
            writer.writerow(escape_csv_formula(c) if isinstance(c, str) else c for c in cells)
    return text.getvalue()


def format_markdown(tables: dict[str, Rows]) -> str:
    """Return `tables`, which are keyed by title, as headings and pipe tables."""

    def format_row(cells: list[str]) -> str:
        return f"| {' | '.join(map(_escape_markdown, cells))} |\n"

    return "\n".join(
        f"### {_escape_markdown(title)}\n\n{format_row(header)}{'|---' * len(header)}|\n"
        + "".join(map(format_row, rows))
        for title, (header, *rows) in tables.items()
    )


def format_latex(tables: dict[str, Rows]) -> str:
    """Return `tables` as `tabular` environments that need no package."""

    def format_row(cells: list[str]) -> str:
        escapes = str.maketrans(_LATEX_ESCAPES)
        return " & ".join(cell.translate(escapes) for cell in cells) + " \\\\\n"

    return "\n".join(
        f"% {title}\n\\begin{{tabular}}{{{'l' * len(header)}}}\n\\hline\n"
        f"{format_row(header)}\\hline\n{''.join(map(format_row, rows))}\\hline\n\\end{{tabular}}\n"
        for title, (header, *rows) in tables.items()
    )


def _escape_markdown(text: str) -> str:
    return re.sub(r"[\\`*_\[\]<>|&~$#@]|:(?=\S)|(?<=www)\.", r"\\\g<0>", text)
