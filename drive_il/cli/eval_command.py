"""The handler of `drive-il eval`."""

import sys
from argparse import Namespace
from contextlib import redirect_stdout
from dataclasses import replace

from drive_il.cli import display
from drive_il.cli.arguments import CommandResult, read_layers
from drive_il.pipeline.evaluation_request import EvaluationRequest
from drive_il.storage.files import find_unused_path
from drive_il.storage.run_directory import REPORT_FILE, VIDEO_FILE


def handle_eval(arguments: Namespace) -> CommandResult:
    """Evaluate on a recording, in a user's env, or in the built-in simulator."""
    *configs, overrides = read_layers(arguments)
    request = EvaluationRequest(arguments.run, overrides, configs, out=arguments.out)
    request.check()
    if request.is_on_recording and not request.out:
        stem = f"{arguments.run.resolve().name}-steering"
        request = replace(request, out=find_unused_path(stem, ".png"))

    from drive_il.pipeline.evaluate import execute_evaluation

    with redirect_stdout(sys.stderr):  # a user's policy may print
        metrics, settings = execute_evaluation(request)
    if request.is_on_recording:
        return metrics, f"{display.format_recording(metrics)}\n\nPlot   {metrics['plot']}"
    lines = [display.format_scores({metrics["suite"]: metrics}), "", f"Seed     {settings.seed}"]
    if directory := request.out and request.out.resolve():
        lines += f"Report   {directory / REPORT_FILE}", f"Video    {directory / VIDEO_FILE}"
    return metrics, "\n".join(lines)
