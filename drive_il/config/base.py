"""The strict base model and the size-limited YAML reader for settings, studies and tracks."""

import difflib
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from pydantic import BaseModel, ConfigDict, Field, model_validator
from ruamel.yaml import YAML
from ruamel.yaml.error import MarkedYAMLError, YAMLError

from drive_il.runtime.errors import ConfigError

MAX_YAML_BYTES = 200_000
MAX_YAML_VALUES = 100_000
MAX_YAML_DEPTH = 20
_TOO_DEEP = f"is nested deeper than the limit of {MAX_YAML_DEPTH}"


class Model(BaseModel):
    """An immutable model with case-insensitive keys.

    It rejects unknown keys, non-finite numbers, and booleans in fields of other types.
    """

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)

    @model_validator(mode="before")
    @classmethod
    def _check_keys(cls, data: Any) -> Any:
        if not isinstance(data, dict):
            return data
        values, fields = normalize_keys(data.items()), cls.model_fields
        for key, value in values.items():
            if key not in fields:
                hint = suggest_name(key, fields) or f"choose from {', '.join(fields)}"
                raise ValueError(f"unknown setting {key!r}; {hint}")
            if isinstance(value, bool) and fields[key].annotation is not bool:
                raise ValueError(f"{key} cannot be {str(value).lower()}")
        return values


def define_field(default: Any, description: str, **bounds: Any) -> Any:
    """Return a pydantic field. `description` is its help text; `bounds` are ge, gt, le and lt."""
    return Field(default=default, description=description, **bounds)


def suggest_name(name: str, valid_names: Iterable[str]) -> str:
    """Return "did you mean X?" for the valid name most similar to `name`, or "" if none is."""
    matches = difflib.get_close_matches(name, valid_names, n=1, cutoff=0.75)
    return f"did you mean {matches[0]}?" if matches else ""


def normalize_keys(items: Iterable[tuple[Any, Any]]) -> dict[str, Any]:
    """Return a dict with stripped, lower-case keys. Raise `ConfigError` if two keys collide."""
    normalized: dict[str, Any] = {}
    for key, value in items:
        if (name := str(key).strip().lower()) in normalized:
            raise ConfigError(f"duplicate key {name!r}")
        normalized[name] = value
    return normalized


def parse_yaml(text: str | bytes, source: str | Path) -> Any:
    """Parse `text` with the safe loader. `source` is the file or flag that errors name.

    Raises:
        ConfigError: `text` is invalid, or exceeds `MAX_YAML_VALUES` or `MAX_YAML_DEPTH`.
    """
    try:
        content = YAML(typ="safe", pure=True).load(text)
    except MarkedYAMLError as error:
        line_number = error.problem_mark.line + 1
        raise ConfigError(f"{source}, line {line_number}: {error.problem}") from None
    except RecursionError:
        raise ConfigError(f"{source} {_TOO_DEEP}") from None
    except (YAMLError, ValueError, TypeError) as error:
        raise ConfigError(f"{source} is not valid YAML: {error}") from None
    _check_expanded_size(content, source)
    return content


def _check_expanded_size(content: Any, source: str | Path) -> None:
    """Count values breadth first, because aliases can expand exponentially or form a cycle."""
    level, value_count = [content], 0
    for _ in range(MAX_YAML_DEPTH + 1):
        containers: list[Any] = [node.values() for node in level if isinstance(node, dict)]
        containers += [node for node in level if isinstance(node, list)]
        if (value_count := value_count + sum(map(len, containers))) > MAX_YAML_VALUES:
            raise ConfigError(f"{source} is over the limit of {MAX_YAML_VALUES:,} values")
        if not (level := [value for container in containers for value in container]):
            return
    raise ConfigError(f"{source} {_TOO_DEEP}")


def read_yaml(path: Path) -> dict[str, Any]:
    """Return the mapping in a YAML file of at most `MAX_YAML_BYTES`; `{}` if the file is empty."""
    if path.stat().st_size > MAX_YAML_BYTES:
        raise ConfigError(f"{path} is over the limit of {MAX_YAML_BYTES:,} bytes for a YAML file")
    content = parse_yaml(path.read_bytes(), path)
    if not isinstance(content, dict | None):
        raise ConfigError(f"{path} should hold `key: value` lines")
    return content or {}
