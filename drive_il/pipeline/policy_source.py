"""Load the policy that a command or `evaluate` names, with the evaluation defaults of its run."""

import sys
from collections.abc import Container
from contextlib import suppress
from os import PathLike
from pathlib import Path

from drive_il.config.loading import build_settings, read_run_config
from drive_il.config.settings import Settings
from drive_il.config.user_code import is_user_code
from drive_il.geometry.bicycle import HIGHWAY_ENV_CAR
from drive_il.pipeline.contexts import get_evaluation_defaults
from drive_il.policy.loading import LoadedPolicy, PolicySource, load_any_policy
from drive_il.policy.policy import Policy
from drive_il.runtime.devices import set_thread_count
from drive_il.runtime.errors import DataError
from drive_il.storage.run_config import JOB_FILE, METRICS_FILE, POLICY_FILE
from drive_il.storage.run_directory import is_trained_on_recording


def load_policy_source(
    source: PolicySource, settings: Settings, overrides: Container[str]
) -> LoadedPolicy:
    """Set the thread count, and load `source`. `overrides` names the user's explicit settings."""
    set_thread_count(settings.threads)
    backbone = settings.network.backbone
    is_explicit = is_user_code(backbone) or "network.backbone" in overrides
    loaded = load_any_policy(source, settings.device, backbone if is_explicit else None)
    if not (isinstance(source, str | PathLike) and isinstance(policy := loaded.policy, Policy)):
        return loaded
    path = Path(source).expanduser()
    run = path.parent if path.name == POLICY_FILE else path
    if (run / JOB_FILE).exists() and not (run / METRICS_FILE).exists():
        print("drive-il: the run is unfinished; this is its best policy so far", file=sys.stderr)
    if not loaded.metadata.evaluation_defaults:  # formats 1 to 3 do not store them
        with suppress(DataError):
            is_recording = is_trained_on_recording(run) or policy.car != HIGHWAY_ENV_CAR
            defaults = get_evaluation_defaults(build_settings(read_run_config(run)), is_recording)
            policy.evaluation_defaults = defaults
            metadata = loaded.metadata.model_copy(update={"evaluation_defaults": defaults})
            return loaded._replace(metadata=metadata)
    return loaded
