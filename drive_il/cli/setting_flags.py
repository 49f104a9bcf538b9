"""Generate a flag for each setting that a command uses, with a `--help` heading per section."""

from argparse import SUPPRESS, ArgumentParser
from functools import partial
from typing import Any

from pydantic.fields import FieldInfo

from drive_il.config.base import parse_yaml
from drive_il.config.loading import SECTIONS, iterate_settings

DEST_PREFIX = "set:"  # separates settings from other arguments in the namespace

_COMPUTE = ("seed", "device", "cuda_kernels", "threads")
_ENV = ("env", "sim.episode_steps")
_SIMULATOR = (*_ENV, "expert", "recovery_m", "sim.suite", "sim.conditions", "sim.cars")
_TRAINING = (*_COMPUTE, *_SIMULATOR, "side_views", "augment", "train", "eval")
_DRIVING = ("eval.suite", "eval.km", "eval.tracks", "eval.laps", "eval.pushes", "eval.conditions")
_EVALUATION = (*_DRIVING, "eval.video_s")
_PIPELINE = (*_TRAINING, "sim", "camera", "collect", "network", "dagger")
# The settings and sections that each command accepts.
_SETTINGS_BY_COMMAND = {
    "run": (*_PIPELINE, "data", "init"),
    "collect": (*_COMPUTE, "env", "expert", "recovery_m", "camera", "sim", "collect"),
    "import": ("camera",),
    "train": (*_TRAINING, "network", "data", "init", "dagger.validation_km"),
    "dagger": (*_TRAINING, "sim", "collect.side_cameras_m", "network.backbone", "dagger", "data"),
    "eval": (*_COMPUTE, *_ENV, *_EVALUATION, "camera", "data", "sim.cars", "network.backbone"),
    "inspect": ("recovery_m", "side_views"),
    "ablate": (*_PIPELINE, "data"),
    "worker": ("device", "threads"),
    "predict": ("device", "threads", "network.backbone"),
    "drive": ("device", "threads", "network.backbone"),
    "export": ("network.backbone",),
    "bench": tuple(name for name in _PIPELINE if name != "env"),
    "doctor": ("device", "threads"),
}
# Descriptions of `pipeline.defaults.derive_data_defaults`. tests/cli/test_help.py compares them.
_RECORDING_DEFAULTS = {
    "recovery_m": "16, scaled down for a model car",
    "sim.cars": "fewer if their frames exceed 2 GiB",
    "side_views.offset_m": "0.8, scaled down for a model car",
    "side_views.yaw_rad": "0.12 of the field of view",
    "network.shrink": "enough to leave at most 7,000 road pixels",
    "train.steps": "40 epochs, clamped to 600 to 20,000 steps",
    "train.optimizer": "adamw",
    "train.learning_rate": "0.001",
    "train.validation_share": "0.2",
    "train.smooth_m": "5 for Udacity, Donkeycar or mostly zero labels, scaled down for a model car",
}


def add_setting_flags(parser: ArgumentParser, command: str) -> list[str]:
    """Add the flags of the settings that `command` accepts, and return all of their names.

    A flag that is absent from the command line is absent from the namespace.
    """
    prefixes = tuple(f"{name}." for name in _SETTINGS_BY_COMMAND[command])
    # `--help` omits a group that has no visible flag.
    titles = {"": "general settings"} | SECTIONS
    groups = {key: parser.add_argument_group(title) for key, title in titles.items()}
    all_flags = []
    for setting, field in iterate_settings():
        if not f"{setting}.".startswith(prefixes):
            continue
        flags = _list_flags(command, setting)
        options: dict[str, Any] = {"type": partial(parse_yaml, source=flags[0]), "metavar": "X"}
        if setting in ("data", "sim.tracks", "eval.tracks"):
            options = {"nargs": "+", "action": "extend", "metavar": "NAME"}
        if setting in ("env", "expert", "network.backbone", "train.loss", "init"):
            options = {"metavar": "NAME"}
        options |= {"default": SUPPRESS, "help": _format_help(command, setting, field)}
        section = setting.rpartition(".")[0]
        groups[section].add_argument(*flags, dest=DEST_PREFIX + setting, **options)
        all_flags += flags
    return all_flags


def _list_flags(command: str, setting: str) -> list[str]:
    """Return the short alias of `setting` if it has one, and then its full flag."""
    section, _, name = setting.rpartition(".")
    scope = "eval" if command == "eval" else "sim"  # the section that `--suite` and others set
    aliased = ("collect.frames", "eval.km", f"{scope}.suite", f"{scope}.laps")
    if setting in aliased or section == f"{scope}.conditions":
        return [f"--{name}", f"--{setting}"]
    return ["--track", f"--{setting}"] if setting == f"{scope}.tracks" else [f"--{setting}"]


def _format_help(command: str, setting: str, field: FieldInfo) -> str:
    # `train` collects nothing. It accepts the conditions, for its evaluation of simulated data,
    # but lists only the gusts, which a recording's re-drive also uses.
    if command == "train" and ".conditions." in setting and not setting.endswith(".gust_rad"):
        return SUPPRESS
    if command == "import" or not isinstance(field.default, str | int | float):
        return f"{field.description}"
    default = f"default: {field.default}"
    if command in ("run", "train", "inspect", "ablate"):  # these derive defaults from datasets
        if setting in _RECORDING_DEFAULTS:
            default += f"; on a recording: {_RECORDING_DEFAULTS[setting]}"
        if setting.startswith("camera."):
            default += "; on a recording or other --data: the first dataset's"
    return f"{field.description} ({default})"
