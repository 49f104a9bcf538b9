"""How a policy's run was evaluated. Its files store this, so that they are evaluated alike."""

from typing import Literal

from drive_il.config.base import Model
from drive_il.config.conditions import Conditions
from drive_il.config.sections import DEFAULT_RECOVERY_M, SimConfig

_SIM_DEFAULTS = SimConfig()


class EvaluationDefaults(Model):
    """Plain values only: a stored policy must not name code to execute, such as its env."""

    trained_in: Literal["simulator", "env", "recording"] = "simulator"
    seed: int = 0
    suite: str = _SIM_DEFAULTS.suite
    conditions: Conditions = Conditions()
    recovery_m: float = DEFAULT_RECOVERY_M
    cars: int = _SIM_DEFAULTS.cars
    episode_steps: int = _SIM_DEFAULTS.episode_steps
    redrive_gust_rad: float | None = None
