"""JSON with a format version and a checksum, for datasets, policies, jobs, runs and studies."""

import hashlib
import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from pydantic import BaseModel

from drive_il.runtime.errors import DataError
from drive_il.runtime.validation import validate_model
from drive_il.storage.files import write_text

_UNHASHED_KEYS = ("checksum", "seconds")  # without the duration, equal jobs have equal checksums


def parse_versioned_json[M: BaseModel](
    model: type[M], text: str | bytes, version: int, source: Path
) -> M:
    """Parse JSON of any format from 1 to `version`. `model` has defaults for the newer keys.

    Raises:
        DataError: `text` is invalid or has a newer format. The message names `source`.
    """
    try:
        values = json.loads(text)
        file_version = values["version"]
    except (ValueError, KeyError, TypeError, RecursionError):
        raise DataError(f"{source} is damaged, or was not written by drive_il") from None
    if file_version not in range(1, version + 1):
        supported = f"this drive_il reads up to version {version}"
        raise DataError(f"{source} has format version {file_version}; {supported}")
    return validate_model(model, values, source, DataError)


def write_checksummed(path: Path, values: Mapping[str, Any]) -> None:
    """Write `values` as JSON, with a `checksum` key for `read_checksummed`."""
    values = {**values, "checksum": _compute_checksum(json.loads(json.dumps(values)))}
    write_text(path, json.dumps(values, indent=2, allow_nan=False) + "\n")


def read_checksummed[M: BaseModel](
    model: type[M], path: Path, version: int, first_version: int
) -> M:
    """Parse `path` and verify its checksum, which is required from format `first_version` on."""
    content = path.read_bytes()
    parsed, values = parse_versioned_json(model, content, version, path), json.loads(content)
    has_checksum = "checksum" in values or values["version"] >= first_version
    if has_checksum and values.get("checksum") != _compute_checksum(values):
        raise DataError(f"{path} is damaged or was edited: its checksum differs")
    return parsed


def _compute_checksum(values: Mapping[str, Any]) -> str:
    hashed = {key: value for key, value in values.items() if key not in _UNHASHED_KEYS}
    return hashlib.sha256(json.dumps(hashed, sort_keys=True).encode()).hexdigest()
