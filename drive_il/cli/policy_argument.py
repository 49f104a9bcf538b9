"""Load the policy that a command names."""

from argparse import Namespace
from typing import TYPE_CHECKING

from drive_il.config.settings import Settings
from drive_il.runtime.errors import ConfigError

if TYPE_CHECKING:
    from drive_il.policy.loading import LoadedPolicy
    from drive_il.policy.policy import Policy


def load_any_policy_argument(arguments: Namespace, settings: Settings) -> "LoadedPolicy":
    """Load the run, `.safetensors` or `.onnx` file, or `file.py:name` in `arguments.run`."""
    from drive_il.pipeline.policy_source import load_policy_source

    return load_policy_source(arguments.run, settings, arguments.overrides)


def load_policy_argument(arguments: Namespace, settings: Settings) -> "Policy":
    """Load the run or `.safetensors` file in `arguments.run`."""
    from drive_il.policy.policy import Policy

    if not isinstance(policy := load_any_policy_argument(arguments, settings).policy, Policy):
        raise ConfigError(
            f"{arguments.command} takes a run or a .safetensors file, not {arguments.run}"
        )
    return policy
