"""The exceptions that drive_il reports in one line, without a traceback."""

from collections.abc import Mapping

NO_DAGGER_ON_A_RECORDING = (
    "DAgger needs a simulator and an expert, and a recording has neither; "
    "use `drive-il train`, whose side views supply the recovery data"
)


class DriveILError(Exception):
    """Base class. The message is one line, and the CLI exits with `exit_status`."""

    exit_status = 1

    def __init__(self, message: str) -> None:
        super().__init__(" ".join(line.strip() for line in message.splitlines()))


class InputError(DriveILError, ValueError):
    """Bad input, which the user can correct."""

    exit_status = 2


class ConfigError(InputError):
    """A setting, argument, track or piece of user code is invalid."""


class DataError(InputError):
    """A log, dataset, policy or run is missing, damaged or incompatible."""


class DeviceError(InputError):
    """The machine lacks the requested device, or enough memory or disk space."""


class DivergenceError(DriveILError):
    """The loss or the policy's steering is not finite."""


def look_up_option[T](kind: str, name: str, options: Mapping[str, T]) -> T:
    """Return `options[name]`, or raise a `ConfigError` that lists the valid names."""
    if name not in options:
        raise ConfigError(f"unknown {kind} {name!r}; choose from {', '.join(options)}")
    return options[name]
