"""The study file: a base config, the arms that differ from it, and the contrasts between arms."""

from collections.abc import Mapping
from itertools import product
from math import prod
from os import PathLike
from pathlib import Path
from typing import Annotated, Any

from pydantic import BeforeValidator, Field

from drive_il.config.base import Model, read_yaml
from drive_il.config.loading import (
    CONFIG_DIRECTORY,
    Layer,
    find_yaml_file,
    flatten_layers,
    list_config_names,
    read_config,
)
from drive_il.runtime.errors import ConfigError
from drive_il.runtime.validation import validate_model

STUDY_DIRECTORY = CONFIG_DIRECTORY / "studies"
MAX_ARMS = 200
MAX_SEEDS = 100
MAX_NAME_LENGTH = 120


def _convert_to_list(value: Any) -> Any:
    return value if isinstance(value, list) else [] if value is None else [value]


def _check_arm_name(value: Any) -> Any:
    if not isinstance(value, str):  # `str(value)` would be wrong: YAML has parsed 0.10 as 0.1
        raise ValueError("a name that YAML does not parse as a string needs quotes")
    return value


def _expand_seeds(value: Any) -> Any:
    if type(value) is int and 1 <= value <= MAX_SEEDS:
        return list(range(value))
    if not isinstance(value, list) or not 1 <= len(value) <= MAX_SEEDS:
        raise ValueError(f"should be a count from 1 to {MAX_SEEDS}, or a list of that many seeds")
    return value


ArmName = Annotated[str, BeforeValidator(_check_arm_name)]
_NULL_TO_EMPTY = BeforeValidator(lambda value: {} if value is None else value)
Overrides = Annotated[dict[str, Any], _NULL_TO_EMPTY]
Seeds = Annotated[list[Annotated[int, Field(ge=0, strict=True)]], BeforeValidator(_expand_seeds)]


class Horizon(Model):
    """The measurement of compounding error, on episodes without interventions."""

    steps: int = Field(default=1000, ge=20, le=10_000)
    cars: int = Field(default=96, ge=1, le=1024)
    tolerance: float = Field(default=0.05, gt=0, le=2)  # steering error, as a fraction of full lock


class Study(Model):
    """The content of a study file, which docs/ablations.md describes."""

    question: str = ""
    needs_data: bool = False
    base: Annotated[list[Any], BeforeValidator(_convert_to_list)] = Field(default=[])
    quick: Overrides = Field(default={})
    seeds: Seeds = Field(default=[0, 1, 2, 3, 4])
    arms: dict[ArmName, Overrides] = Field(default={})
    grid: Annotated[list[dict[str, Any]], BeforeValidator(_convert_to_list)] = Field(default=[])
    contrasts: list[tuple[ArmName, ArmName]] = Field(default=[])
    horizon: Annotated[Horizon | None, _NULL_TO_EMPTY] = None

    def read_layer(self, name_or_file: str | Path) -> Layer:
        """Read a config for use in this study.

        `quick` only reduces sizes here: its `dagger.rounds` is dropped, and `self.quick` applied.
        """
        layer = flatten_layers(read_config(name_or_file))
        if name_or_file == "quick":
            del layer["dagger.rounds"]
            layer |= flatten_layers(self.quick)
        return layer

    def list_grids(self) -> list[dict[str, list[Any]]]:
        """Return each non-empty grid as a dict from a setting's dotted name to its values."""
        grids = map(flatten_layers, filter(None, self.grid))
        return [{name: _convert_to_list(value) for name, value in grid.items()} for grid in grids]

    def expand_arms(self) -> dict[str, Layer]:
        """Return the overrides of each arm by name: `arms`, then one for each cell of each grid."""
        count = len(self.arms) + sum(prod(map(len, grid.values())) for grid in self.list_grids())
        if not 1 <= count <= MAX_ARMS:
            raise ConfigError(f"a study needs 1 to {MAX_ARMS} arms or grid cells, not {count:,}")
        arms: dict[str, Layer] = dict(self.arms)
        for grid in self.list_grids():
            if empty := [setting for setting, values in grid.items() if not values]:
                raise ConfigError(f"grid: {empty[0]} has no values")
            for values in product(*grid.values()):
                cell = dict(zip(grid, values, strict=True))
                if (name := format_cell_name(cell)) in arms:
                    raise ConfigError(f"duplicate arm name {name!r}")
                arms[name] = cell
        for name in arms:
            if not (name.strip() and name.isprintable() and len(name) <= MAX_NAME_LENGTH):
                rule = f"a name must be one line of 1 to {MAX_NAME_LENGTH} characters"
                raise ConfigError(f"arm {name!r:.60}: {rule}")
        return arms


def format_cell_name(cell: Layer) -> str:
    """Return the arm name of a grid cell, such as "recovery_m=4, side_views.share=0.1"."""
    if not all(isinstance(value, str | int | float | None) for value in cell.values()):
        raise ConfigError("grid: a value must be a scalar; for lists, use named `arms`")
    return ", ".join(f"{setting}={value}" for setting, value in cell.items())


def list_study_names() -> list[str]:
    """Return the names of the built-in studies."""
    return sorted(path.stem for path in STUDY_DIRECTORY.glob("*.yaml"))


def read_study(source: str | PathLike[str] | Layer) -> Study:
    """Read a built-in study, a file or a dict, and replace each entry of `base` with its layer.

    The paths of config files in `base` are relative to the study file.
    """
    if isinstance(source, Mapping):
        name_or_file, directory, content = "study", Path(), dict(source)
    else:
        path = find_yaml_file("study", name_or_file := str(source), STUDY_DIRECTORY)
        directory, content = path.parent, read_yaml(path)
    study = validate_model(Study, content, name_or_file)

    def read_base(base: Any) -> Layer:
        if isinstance(base, dict):
            return base
        if not isinstance(base, str):
            raise ConfigError(f"{name_or_file}: base takes config names, files or settings")
        return study.read_layer(base if base in list_config_names() else directory / base)

    return study.model_copy(update={"base": [read_base(base) for base in study.base]})
