"""Load a policy in any of its forms: a run, a file, a `Policy` or a user's callable."""

import inspect
from collections.abc import Callable
from os import PathLike, fspath
from pathlib import Path
from typing import Any, NamedTuple

import torch

from drive_il.config.camera import Camera
from drive_il.config.history import SINGLE_FRAME, History
from drive_il.config.user_code import (
    Source,
    get_source_name,
    is_user_code,
    load_source,
    wrap_user_error,
)
from drive_il.interfaces import SteeringPolicy
from drive_il.policy.callable_policy import CallablePolicy, get_parameters
from drive_il.policy.metadata import PolicyMetadata, get_metadata
from drive_il.policy.policy import Policy
from drive_il.policy.storage import load_policy
from drive_il.runtime.errors import ConfigError, DataError
from drive_il.runtime.validation import validate_model

type PolicySource = str | PathLike[str] | Callable[..., Any]

_FORMS = "a run, a .safetensors or .onnx file, file.py:name or a callable"


class LoadedPolicy(NamedTuple):
    """A `SteeringPolicy`, and what is known about it."""

    policy: SteeringPolicy
    name: str
    metadata: PolicyMetadata  # its camera and car are None if they are unknown
    is_thread_safe: bool
    frame_size: tuple[int | None, ...] = (None, None)  # an ONNX input's (H, W); None: any

    @property
    def history(self) -> History:
        """The past frames that the policy keeps. A callable's are unknown."""
        return getattr(self.policy, "history", SINGLE_FRAME)

    def require_camera(self, camera: Camera, owner: str = "") -> None:
        """Raise `ConfigError` if the policy is not for `camera`. `owner` prefixes the message."""
        stated = dict(self.metadata.camera or {})
        sizes = zip(("height", "width"), self.frame_size, strict=True)
        for name, expected in (*stated.items(), *((n, size) for n, size in sizes if size)):
            if (actual := getattr(camera, name)) != expected:
                holder = "the policy's camera" if stated else f"the input of {self.name}"
                hint = "" if stated or owner else "; specify the model's camera with --camera.*"
                raise ConfigError(
                    f"{owner}camera.{name} is {actual:g}, but {holder} has {expected:g}{hint}"
                )


def is_code_reference(source: PolicySource) -> bool:
    """Return whether `source` is `file.py:name` or `module:name`, and not an existing path."""
    if not isinstance(source, str | PathLike):
        return False
    location, _, name = fspath(source).rpartition(":")
    return bool(location) and name.isidentifier() and not Path(source).expanduser().exists()


def load_any_policy(
    source: PolicySource, device: str | torch.device = "cpu", backbone: Source | None = None
) -> LoadedPolicy:
    """Load `source`. It executes code only if `source` or `backbone` names that code.

    Args:
        source: A run directory, a `.safetensors` or `.onnx` file, `file.py:name`, `module:name`,
            a `Policy` or another callable. A class, or a function without parameters, is called
            to create the policy.
        device: For a run or a `.safetensors` file. An object stays on its own device.
        backbone: As for `load_policy`.
    """
    if not isinstance(source, str | PathLike):
        return _load_callable(source, get_source_name(source))
    if is_code_reference(source):
        return _load_callable(load_source("policy", fspath(source)), fspath(source))
    path = Path(source).expanduser()
    suffix = "" if path.is_dir() else path.suffix.lower()
    if suffix in (".onnx", ".safetensors") and not path.exists():
        raise DataError(f"no policy at {path}: there is no such file")
    if suffix == ".onnx":
        return _load_onnx(path)
    if suffix == ".py":
        raise ConfigError(f"name the function or class in {path}, as {path}:name")
    if suffix in (".pt", ".pth", ".ckpt", ".pkl", ".h5", ".keras", ".tflite"):
        raise ConfigError(f"{path} is not {_FORMS}; load it in file.py, and name a callable there")
    return _describe_policy(load_policy(path, device, backbone), str(path))


def _describe_policy(policy: Policy, name: str) -> LoadedPolicy:
    is_thread_safe = not is_user_code(policy.network.backbone)  # a user's backbone may keep state
    return LoadedPolicy(policy, name, get_metadata(policy), is_thread_safe)


def _load_onnx(path: Path) -> LoadedPolicy:
    from drive_il.policy.onnx_policy import OnnxPolicy  # it imports ONNX Runtime

    policy = OnnxPolicy(path)
    return LoadedPolicy(policy, str(path), policy.metadata, True, policy.frame_size)


def _load_callable(function: Any, name: str) -> LoadedPolicy:
    if inspect.isclass(function) or (inspect.isfunction(function) and not get_parameters(function)):
        try:
            function = function()
        except Exception as error:
            raise wrap_user_error(f"policy {name} failed without arguments", error) from error
    if getattr(function, "__func__", None) is Policy.steer:
        function = function.__self__
    if isinstance(function, Policy):
        return _describe_policy(function, name)
    if not callable(function):
        raise ConfigError(f"the policy must be {_FORMS}; got {type(function).__name__}")
    owner = getattr(function, "__self__", function)
    stated = {field: getattr(owner, field, None) for field in ("camera", "car")}
    metadata = validate_model(PolicyMetadata, stated, f"policy {name}")
    return LoadedPolicy(CallablePolicy(function, name), name, metadata, is_thread_safe=False)
