"""Helpers that the commands share for reading their parsed arguments."""

from argparse import Namespace
from pathlib import Path
from typing import Any

from drive_il.config.base import Model
from drive_il.config.loading import Layer, read_config
from drive_il.runtime.errors import ConfigError
from drive_il.storage.files import find_unused_path

CommandResult = tuple[dict[str, Any], str]  # the output with `--json`, and the output without it


def select_png_path(path: Path | None, default_stem: str) -> Path:
    """Return the validated `--out` path, or an unused one in the working directory if None."""
    if path and (path.exists() or path.suffix.lower() != ".png"):
        raise ConfigError(f"--out takes a new file whose name ends in .png, not {path}")
    return path or find_unused_path(default_stem, ".png")


def read_options(arguments: Namespace, model: type[Model]) -> dict[str, str]:
    """Return the unvalidated values of those fields of `model` that the command line sets."""
    values = {name: getattr(arguments, name) for name in model.model_fields}
    return {name: value for name, value in values.items() if value is not None}


def read_layers(arguments: Namespace) -> list[Layer]:
    """Return the user's settings: each `--config` in order, then the flags.

    They override settings inherited from a run; settings that a command fixes override them.
    """
    return [*map(read_config, arguments.config), arguments.overrides]
