"""Build `Settings` from named configs, YAML files and dotted overrides, and write it as YAML."""

import io
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from pydantic.fields import FieldInfo
from ruamel.yaml import YAML

from drive_il.config.base import Model, normalize_keys, read_yaml
from drive_il.config.settings import Settings
from drive_il.runtime.errors import ConfigError, DataError
from drive_il.runtime.validation import validate_model
from drive_il.storage.files import write_text
from drive_il.storage.run_config import add_checksum_header, is_run_config, verify_run_config
from drive_il.storage.run_directory import find_run_config

# In a wheel, configs/ is inside the package; in a checkout, it is beside the package.
CONFIG_DIRECTORY = Path(__file__).parents[1] / "configs"
if not CONFIG_DIRECTORY.is_dir():
    CONFIG_DIRECTORY = Path(__file__).parents[2] / "configs"

Layer = Mapping[str, Any]  # values of some settings, under nested or dotted keys


def list_config_names() -> list[str]:
    """Return the names of the built-in configs."""
    return sorted(path.stem for path in CONFIG_DIRECTORY.glob("*.yaml"))


def find_yaml_file(kind: str, name_or_file: str | Path, directory: Path) -> Path:
    """Return the built-in file of that name in `directory`, or else `name_or_file` as a path.

    Raises:
        ConfigError: Neither exists. The message calls the file a `kind`.
    """
    built_in: dict[str | Path, Path] = {path.stem: path for path in directory.glob("*.yaml")}
    if not (path := Path(built_in.get(name_or_file, name_or_file)).expanduser()).is_file():
        names = ", ".join(sorted(map(str, built_in)))
        raise ConfigError(f"{kind} {str(name_or_file)!r} is neither a file nor one of {names}")
    return path


def read_config(name_or_file: str | Path) -> Layer:
    """Read a built-in config or a YAML file. A run's `config.yaml` is verified by its checksum."""
    path = find_yaml_file("config", name_or_file, CONFIG_DIRECTORY)
    return read_verified_config(path) if is_run_config(path) else read_yaml(path)


def read_run_config(run: Path) -> dict[str, Any]:
    """Return the settings in the run directory `run`, verified against their checksum."""
    return read_verified_config(find_run_config(run))


def read_verified_config(path: Path) -> dict[str, Any]:
    """Read a run's `config.yaml`, and raise `DataError` if it is damaged."""
    try:
        values = read_yaml(path)
        verify_run_config(path, flatten_layers(values))
    except ConfigError as error:
        raise DataError(str(error)) from None
    if "train.optimizer" not in flatten_layers(values):  # the only optimizer before 0.6.0
        return values | {"train.optimizer": "adamw"}
    return values


def build_settings(*layers: Layer) -> Settings:
    """Apply `layers` to the defaults in order, setting by setting, and validate the result."""
    nested: dict[str, Any] = {}
    for layer in layers:
        for key, value in flatten_layers(layer).items():
            _set_nested(nested, key, value)
    return validate_model(Settings, nested)


def flatten_layers(*layers: Layer) -> dict[str, Any]:
    """Merge `layers` into one dict with dotted keys. Later layers take precedence."""
    return {k: v for layer in layers for k, v in normalize_keys(_flatten_items(layer)).items()}


def _set_nested(nested: dict[str, Any], key: str, value: Any, prefix: str = "") -> None:
    section, dot, subkey = key.partition(".")
    if dot and prefix + section in SECTIONS and isinstance(nested.setdefault(section, {}), dict):
        _set_nested(nested[section], subkey, value, f"{prefix}{section}.")
    else:
        nested[key] = value


def _flatten_items(layer: Layer, prefix: str = "") -> Iterator[tuple[str, Any]]:
    for name, value in normalize_keys(layer.items()).items():
        if prefix + name in SECTIONS and isinstance(value, dict | Model | None):
            yield from _flatten_items(dict(value or {}), f"{prefix}{name}.")
        else:
            yield prefix + name, value


def format_settings_yaml(settings: Settings, **dump_options: Any) -> str:
    """Return the settings as nested YAML. `dump_options` select them, as for `model_dump`."""
    stream = io.StringIO()
    YAML().dump(settings.model_dump(mode="json", **dump_options), stream)
    return stream.getvalue()


def write_settings(settings: Settings, path: Path) -> None:
    """Write a run's `config.yaml`, with its checksum header."""
    write_text(path, add_checksum_header(format_settings_yaml(settings)))


def iterate_settings() -> Iterator[tuple[str, FieldInfo]]:
    """Yield the dotted name and the field of each setting, in order of definition."""
    return ((name, field) for name, field in _walk_fields(Settings) if name not in SECTIONS)


def _walk_fields(model: type[Model], prefix: str = "") -> Iterator[tuple[str, FieldInfo]]:
    for name, field in model.model_fields.items():
        yield prefix + name, field
        if isinstance(field.default, Model):
            yield from _walk_fields(type(field.default), f"{prefix}{name}.")


# The description of each section, by dotted name.
SECTIONS = {k: f.description for k, f in _walk_fields(Settings) if isinstance(f.default, Model)}
