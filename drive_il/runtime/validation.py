"""Validation with pydantic, reported as one-line errors."""

from pathlib import Path
from typing import Any

from pydantic import BaseModel, ValidationError

from drive_il.runtime.errors import ConfigError, InputError


def validate_model[M: BaseModel](
    model: type[M], values: Any, source: str | Path = "", error_type: type[InputError] = ConfigError
) -> M:
    """Build `model` from `values`, or raise `error_type` with `source` and the first error."""
    try:
        return model.model_validate(values)
    except ValidationError as error:
        raise error_type(f"{source}: " * bool(source) + describe_first_error(error)) from None


def describe_first_error(error: BaseException) -> str:
    """Format a `ValidationError`'s first error as `location: cause (got value)`; else `str`."""
    if not isinstance(error, ValidationError):
        return str(error)
    details = error.errors()[0]
    location = "".join(f" #{p + 1}" if isinstance(p, int) else f".{p}" for p in details["loc"])
    message = details["msg"].removeprefix("Value error, ").replace("Input should", "should")
    if details["type"] == "model_type":
        message = "should hold `key: value` lines"
    if isinstance(details["input"], str | int | float):
        message += f" (got {details['input']!r:.60})"
    return f"{location[1:]}: {message}" if location else message
