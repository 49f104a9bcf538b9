"""The table of live simulators."""

from drive_il.config.live import LiveOptions
from drive_il.deployment.live import donkey, udacity
from drive_il.importers.registry import FORMATS
from drive_il.runtime.errors import ConfigError, look_up_option

SIMULATORS = {"udacity": udacity.SIMULATOR, "donkey": donkey.SIMULATOR}


def resolve_options(options: LiveOptions) -> LiveOptions:
    """Return `options` with its simulator's defaults.

    Raises:
        ConfigError: The simulator is unknown, or an option belongs to another simulator.
    """
    simulator = look_up_option("simulator", options.simulator, SIMULATORS)
    overrides = options.model_dump(exclude_none=True)
    specific = {name for other in SIMULATORS.values() for name in other.option_defaults}
    if names := sorted(specific.intersection(overrides).difference(simulator.option_defaults)):
        flag = "--" + names[0].replace("_", "-")
        raise ConfigError(f"{flag} does not apply to --simulator {options.simulator}")
    speed_mps = FORMATS[simulator.log_format].defaults.speed_mps
    return LiveOptions(**{"speed_mps": speed_mps, **simulator.option_defaults, **overrides})
