"""What to evaluate and where: the user's settings over the policy's. It imports no torch."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any

from drive_il.config.camera import Camera
from drive_il.config.loading import Layer, build_settings, read_run_config
from drive_il.config.settings import Settings
from drive_il.policy.evaluation_defaults import EvaluationDefaults
from drive_il.runtime.errors import ConfigError, DataError
from drive_il.storage.files import require_empty_directory
from drive_il.storage.run_config import POLICY_FILE
from drive_il.storage.run_directory import REPORT_FILE, is_trained_on_recording

if TYPE_CHECKING:
    from drive_il.policy.loading import PolicySource

_SIMULATOR_ONLY = ("env", "eval.suite", "eval.km", "eval.tracks", "eval.laps", "eval.pushes")
_TRAINED_ON_RECORDING = "this policy was trained for a recording's car"


@dataclass(frozen=True)
class EvaluationRequest:
    """The arguments of `drive-il eval` or `drive_il.evaluate`.

    Attributes:
        overrides: The flags or keyword arguments, by dotted name.
        configs: Layers below `overrides`. They never select a recording, because a run's
            `config.yaml` names its training data.
        fallbacks: Defaults that replace the policy's own, and are not the user's choice.
    """

    source: "PolicySource"
    overrides: Layer
    configs: Sequence[Layer] = ()
    fallbacks: Layer | None = None
    out: Path | None = None

    @cached_property
    def settings(self) -> Settings:
        """The user's settings alone."""
        return self._build_settings({})

    @cached_property
    def run(self) -> Path | None:
        """The run directory, if `source` is one."""
        if not isinstance(self.source, str | PathLike):
            return None
        if not (path := Path(self.source).expanduser()).is_dir():
            return None
        if (path / REPORT_FILE).is_file() and not (path / POLICY_FILE).is_file():
            raise DataError(f"{path} is not a run: it has no {POLICY_FILE}")
        return path

    @cached_property
    def training_data(self) -> Sequence[str]:
        """The `data` setting of the run. Reading it verifies the run's files."""
        return build_settings(read_run_config(self.run)).data if self.run else ()

    @cached_property
    def is_on_recording(self) -> bool:
        """Whether `data` is set, or there is no `env` and the run trained on a recording."""
        if "data" in self.overrides:
            return True
        return bool(self.run and is_trained_on_recording(self.run) and not self.settings.env)

    def check(self) -> None:
        """Raise `InputError` for the mistakes that are evident without the policy."""
        _ = self.settings, self.training_data
        names = [name for name in (*_SIMULATOR_ONLY, "sim.cars") if name in self.overrides]
        if self.is_on_recording and names:
            reason = "--data for a recording" if "data" in self.overrides else _TRAINED_ON_RECORDING
            raise ConfigError(f"{names[0]} is for the simulator, and {reason}")
        if self.out:
            self._check_output_path(self.out)

    def resolve_for_simulator(self, defaults: EvaluationDefaults, camera: Camera) -> Settings:
        """A named suite inherits only the seed, so that every policy drives the same episodes."""
        if defaults.trained_in == "recording":
            raise DataError(f"{_TRAINED_ON_RECORDING}; evaluate it with --data or --env")
        if defaults.trained_in == "env" and not self.settings.eval.suite:
            raise ConfigError(
                "this policy was trained in a user's env; name that with --env, or a suite of the "
                "built-in simulator with --suite (in Python: env= or suite=)"
            )
        inherited: dict[str, Any] = {"seed": defaults.seed, "camera": camera}
        if not (self.settings.eval.suite or "eval.suite" in (self.fallbacks or {})):
            inherited["recovery_m"], inherited["sim.cars"] = defaults.recovery_m, defaults.cars
            inherited |= {"sim.suite": defaults.suite, "sim.conditions": defaults.conditions}
        return self._build_settings(inherited | dict(self.fallbacks or {}))

    def resolve_for_env(self, defaults: EvaluationDefaults, camera: Camera) -> Settings:
        """`camera` is the env's."""
        inherited: dict[str, Any] = {"seed": defaults.seed, "camera": camera, "sim.cars": 1}
        fallbacks = dict(self.fallbacks or {})
        if not fallbacks.pop("eval.suite", None) and defaults.trained_in == "env":
            inherited["sim.conditions"] = defaults.conditions
            inherited["sim.episode_steps"] = defaults.episode_steps
        return self._build_settings(inherited | fallbacks)

    def resolve_for_recording(self, defaults: EvaluationDefaults) -> Settings:
        inherited = {"seed": defaults.seed, "data": self.training_data}
        if "eval.suite" in (self.fallbacks or {}):
            return self._build_settings(inherited)
        gust = {"eval.conditions.gust_rad": defaults.redrive_gust_rad}
        return self._build_settings(inherited | gust)

    def _check_output_path(self, path: Path) -> None:
        is_png = path.suffix.lower() == ".png"
        if self.is_on_recording and (path.exists() or not is_png):
            raise ConfigError(f"--out takes a new file whose name ends in .png, not {path}")
        if is_png and not self.is_on_recording:
            raise ConfigError(
                "--out FILE.png is the plot of a recording, so it requires --data; "
                "for a report and a video, name a directory"
            )
        require_empty_directory(path)

    def _build_settings(self, inherited: Layer) -> Settings:
        return build_settings(inherited, *self.configs, self.overrides)
