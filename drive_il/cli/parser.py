"""The argument parser: the commands, and their arguments other than settings."""

import re
from argparse import ArgumentParser, ArgumentTypeError, Namespace
from collections.abc import Callable, Sequence
from importlib.metadata import version
from pathlib import Path
from typing import Any, NoReturn

from drive_il.ablation.plan import MAX_JOBS
from drive_il.bench.plan import PARTS
from drive_il.cli.setting_flags import DEST_PREFIX, add_setting_flags
from drive_il.config.base import Model, suggest_name
from drive_il.config.live import LiveOptions
from drive_il.config.loading import iterate_settings, list_config_names
from drive_il.config.log import FRAME_OPTIONS, LogOptions
from drive_il.config.study import MAX_SEEDS, list_study_names
from drive_il.runtime.errors import ConfigError

# The required arguments and the summary of each command.
_SYNOPSES = {
    "run": ("--out DIR", "collect, clone, run DAgger, evaluate and report"),
    "collect": ("--out DIR", "store the expert's demonstrations as a dataset"),
    "import": ("SOURCE --out DIR", "convert a real driving log to a dataset"),
    "train": ("--data DATASET... --out DIR", "clone from datasets, then evaluate and report"),
    "dagger": ("--policy RUN --out DIR", "run DAgger from a trained policy"),
    "eval": ("POLICY", "evaluate any policy in a simulator or on a recording"),
    "inspect": ("DATASET", "summarize a dataset and plot its side views"),
    "ablate": ("STUDY (--out DIR | --dry-run)", "run a study of arms × seeds, and report on it"),
    "worker": ("ADDRESS", "run the trials of a Dask scheduler on this machine's cores and GPUs"),
    "predict": ("RUN INPUT", "predict the steering for images, a video or a log"),
    "export": ("RUN --out PATH", "export a run's policy to ONNX, or as a Donkeycar part"),
    "drive": ("POLICY --simulator NAME", "steer the Udacity or the Donkey simulator"),
    "bench": ("", "benchmark this machine, against other libraries"),
    "doctor": ("", "show the resources that a job would use, and check CUDA against the CPU"),
}
_EPILOGS = {
    "import": "The camera's defaults depend on the log's format and images.",
    "train": "On simulated data, evaluation also accepts the conditions in `drive-il run --help`.",
    "dagger": "The settings of the --policy run replace these defaults, except for the hardware.",
    "eval": "The policy's camera, and its run's seed and (without --suite) simulator settings, "
    "replace these defaults.",
    "drive": "Ctrl-C ends the drive, saves any recording and prints the summary.",
}


class _Parser(ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise ConfigError(message)


def parse_arguments(argv: Sequence[str] | None) -> Namespace:
    """Parse a command line, and raise `ConfigError` if it is invalid.

    Returns:
        A namespace with `command`, that command's arguments, and `overrides`: the settings that
        flags specify, by dotted name. Their values are not yet validated.
    """
    parser = _Parser(prog="drive-il", description="Teach a car to follow its lane from a camera.")
    parser.add_argument("--version", action="version", version=version("drive-il"))
    subparsers = parser.add_subparsers(dest="command", required=True)
    setting_flags = {}
    for command, (required, summary) in _SYNOPSES.items():
        subparser = subparsers.add_parser(command, help=summary, allow_abbrev=False)
        subparser.usage = f"%(prog)s {required}".strip() + " [options]"
        subparser.description, subparser.epilog = summary, _EPILOGS.get(command)
        _add_arguments(subparser, command)
        setting_flags[command] = add_setting_flags(subparser, command)

    arguments, unknown = parser.parse_known_args(argv)
    if unknown:
        command, flag = arguments.command, "--" + unknown[0].partition("=")[0].lstrip("-")
        flags = re.findall(r"--[\w.-]*\w", subparsers.choices[command].format_help())
        flags += setting_flags[command]  # includes those that `--help` hides
        hint = suggest_name(flag, flags) or f"see drive-il {command} --help"
        raise ConfigError(f"{command} has no setting or argument {unknown[0]}; {hint}")
    names = [name for name, _ in iterate_settings() if DEST_PREFIX + name in arguments]
    arguments.overrides = {name: getattr(arguments, DEST_PREFIX + name) for name in names}
    return arguments


def _add_arguments(parser: ArgumentParser, command: str) -> None:
    add_argument = parser.add_argument

    def add_path(name: str, metavar: str, description: str, **options: Any) -> None:
        add_argument(name, type=_parse_path, metavar=metavar, help=description, **options)

    if command in ("run", "collect", "import", "train", "dagger"):
        add_path("--out", "DIR", "a new or empty output directory", required=True)
        add_argument("--resume", action="store_true", help="continue the job in --out, if any")
    if command in ("predict", "export"):
        add_path("run", "RUN", "a run directory")
    if command in ("eval", "drive"):
        add_path("run", "POLICY", "a run, a .safetensors or .onnx file, or file.py:name")
    match command:
        case "import":
            add_path("source", "SOURCE", "a log's file or archive, or a directory of logs")
            _add_options(parser, "log options", LogOptions)
        case "dagger":
            add_path("--policy", "RUN", "the run to start from", required=True)
        case "eval":
            description = "a new directory for a report and a video, or a .png for a recording"
            add_path("--out", "PATH", description)
        case "drive":
            add_path("--record", "DIR", "a new or empty directory for a dataset of the drive")
            _add_options(parser, "simulator options", LiveOptions)
        case "inspect":
            add_path("dataset", "DATASET", "a dataset directory")
            add_path("--out", "PNG", "contact sheet (default: in the working directory)")
        case "predict":
            add_path("input", "INPUT", "images, a video, or any SOURCE of `import`")
            add_path("--out", "PATH", "a new .csv file or directory (default: working directory)")
            add_argument("--no-video", action="store_true", help="write only the CSV file")
            description = "frame rate of a directory's images, for the video and network.frames"
            add_argument("--rate-hz", type=float, metavar="X", help=description)
            _add_options(parser, "log options", LogOptions, FRAME_OPTIONS)
        case "export":
            description = "a new .onnx file; for donkeycar, a new or empty directory"
            add_path("--out", "PATH", description, required=True)
            targets = "onnx", "donkeycar"
            add_argument("--target", choices=targets, default="onnx", help="default: onnx")
        case "ablate":
            add_path("--out", "DIR", "a new or empty output directory")
            _add_study_arguments(parser)
        case "worker":
            add_argument("address", metavar="ADDRESS", help="such as tcp://10.0.0.1:8786")
            _add_jobs_argument(add_argument)
        case "doctor":
            add_argument("--compile", action="store_true", help="compile and cache the CPU kernels")
            add_argument("--no-checks", action="store_true", help="do not run anything on the GPU")
        case "bench":
            parts = ", ".join(PARTS)
            add_argument("--only", nargs="+", choices=PARTS, default=[], metavar="PART", help=parts)
            add_argument("--driving", action="store_true", help="only time and score 3 full runs")
            add_path("--log", "SOURCE", "only time the import of this log")
    text = f"{', '.join(list_config_names())} or a YAML file; repeatable, and overridden by flags"
    add_argument("--config", action="append", default=[], metavar="NAME_OR_FILE", help=text)
    add_argument("--json", action="store_true", help="print only one JSON object")


def _add_options(
    parser: ArgumentParser, title: str, model: type[Model], names: Sequence[str] = ()
) -> None:
    """Add a flag for `names`, or for each field of `model`. `read_options` returns their values."""
    add_argument = parser.add_argument_group(title).add_argument
    for name in names or model.model_fields:
        field = model.model_fields[name]
        flag, is_required = f"--{name.replace('_', '-')}", field.is_required()
        default = f" (default: {field.default})" * (field.default is not None and not is_required)
        add_argument(flag, metavar="X", required=is_required, help=f"{field.description}{default}")


def _add_study_arguments(parser: ArgumentParser) -> None:
    add_argument, studies = parser.add_argument, ", ".join(list_study_names())
    seed_count = _create_count_type(MAX_SEEDS)
    add_argument("study", metavar="STUDY", help=f"{studies} or a YAML file")
    add_argument("--seeds", type=seed_count, metavar="N", help="number of seeds, from --seed")
    add_argument("--resume", action="store_true", help="run only the trials that --out lacks")
    add_argument("--dry-run", action="store_true", help="only validate and list the trials")
    add_exclusive = parser.add_mutually_exclusive_group().add_argument
    _add_jobs_argument(add_exclusive)
    add_exclusive("--scheduler", metavar="ADDRESS", help="run the trials on this Dask cluster")


def _add_jobs_argument(add_argument: Callable[..., Any]) -> None:
    description = "parallel trials (default: as many as the cores and the memory allow)"
    add_argument("--jobs", type=_create_count_type(MAX_JOBS), metavar="N", help=description)


def _create_count_type(maximum: int) -> Callable[[str], int]:
    def count(text: str) -> int:  # argparse reports a non-integer as "invalid count value"
        if not 1 <= int(text) <= maximum:
            raise ArgumentTypeError(f"should be from 1 to {maximum:,}")
        return int(text)

    return count


def _parse_path(text: str) -> Path:
    if not text:
        raise ArgumentTypeError("the path is empty")
    return Path(text).expanduser()
