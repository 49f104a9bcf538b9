"""What a policy states about itself, and its encoding as the `metadata_props` of an ONNX file."""

import json
import math
from collections.abc import Mapping
from pathlib import Path

from pydantic import Field, field_validator

from drive_il.config.base import Model
from drive_il.config.camera import Camera
from drive_il.config.history import SINGLE_FRAME
from drive_il.data.steering_scale import SteeringScale
from drive_il.geometry.bicycle import Bicycle
from drive_il.policy.evaluation_defaults import EvaluationDefaults
from drive_il.policy.policy import Policy
from drive_il.runtime.errors import DataError
from drive_il.runtime.validation import validate_model


class PolicyMetadata(Model):
    """Each field is optional, and has the name of an attribute of `Policy`."""

    camera: Camera | None = None
    car: Bicycle | None = None
    steering_scale: SteeringScale | None = None
    trained_tracks: frozenset[int] = frozenset()
    evaluation_defaults: EvaluationDefaults | None = None

    @field_validator("car")
    @classmethod
    def _check_car(cls, car: Bicycle | None) -> Bicycle | None:
        if car and not (0 < car.wheelbase_m < math.inf and 0 < car.full_lock_rad < math.pi / 2):
            raise ValueError("should have wheelbase_m above 0, and full_lock_rad in (0, π/2)")
        return car


class _HistoryMetadata(Model):
    frame_interval_s: float = Field(default=SINGLE_FRAME.interval_s, gt=0, le=10)


def get_metadata(policy: Policy) -> PolicyMetadata:
    """Return the metadata of a `Policy`."""
    fields = {name: getattr(policy, name) for name in PolicyMetadata.model_fields}
    return PolicyMetadata(**fields)


def format_onnx_metadata(policy: Policy) -> dict[str, str]:
    """Return the `metadata_props` for the export of a `Policy`."""
    values = get_metadata(policy).model_dump(mode="json", exclude_none=True)
    values["trained_tracks"].sort()
    return {name: json.dumps(value, separators=(",", ":")) for name, value in values.items()}


def parse_onnx_metadata(properties: Mapping[str, str], path: Path) -> PolicyMetadata:
    """Parse the known keys of `properties`, and raise `DataError` if one is invalid."""
    return _parse_properties(PolicyMetadata, properties, path)


def parse_frame_interval(properties: Mapping[str, str], path: Path) -> float:
    """Return the seconds between the frames of a stack, or raise `DataError`."""
    return _parse_properties(_HistoryMetadata, properties, path).frame_interval_s


def _parse_properties[M: Model](model: type[M], properties: Mapping[str, str], path: Path) -> M:
    values = {}
    for name in properties.keys() & model.model_fields.keys():
        try:
            values[name] = json.loads(properties[name])
        except (ValueError, RecursionError):
            raise DataError(f"{path}: its metadata {name!r} is not JSON") from None
    return validate_model(model, values, f"{path}: metadata", DataError)
