"""Whether the labels of two recordings can be put on one scale."""

from drive_il.config.base import Model
from drive_il.runtime.errors import DataError


class SteeringScale(Model):
    """How a log's steering values became fractions of full lock."""

    full_lock: float  # in the log's unit
    wheel_angle_known: bool  # False: the wheel angle at this full lock is only the format's default


def require_convertible(
    first: SteeringScale | None,
    first_name: object,
    second: SteeringScale | None,
    second_name: object,
) -> None:
    """Raise `DataError` unless known wheel angles relate two scales. None is simulated data.

    Labels are converted through the wheel angle at full lock. A default angle does not scale with
    `--full-lock`, so the same log imported with 25 and with 50 would differ by a factor of two.
    """
    if not (first and second) or first.full_lock == second.full_lock:
        return
    scales = {first_name: first, second_name: second}
    if unknown := [name for name, scale in scales.items() if not scale.wheel_angle_known]:
        raise DataError(
            f"{first_name} has a full lock of {first.full_lock:g} and {second_name} of "
            f"{second.full_lock:g}, and the wheel angle of {unknown[0]} is not known, so their "
            "labels have no common scale; import both with one --full-lock, or each with its "
            "--wheel-angle-deg"
        )
