"""Holds a speed with the throttle."""

_PROPORTIONAL_GAIN = 2.0  # throttle, for a speed error of the simulator's typical speed
_INTEGRAL_FRACTION = 0.02  # of the proportional term, per frame


class SpeedController:
    """A proportional-integral controller, which stops integrating while it is saturated.

    It integrates per frame, because a simulator's time need not be the wall clock's.
    """

    def __init__(self, target_mps: float, typical_mps: float) -> None:
        self._target_mps, self._gain = target_mps, _PROPORTIONAL_GAIN / typical_mps
        self._integral = 0.0

    def compute_throttle(self, speed_mps: float) -> float:
        """Return the throttle in [-1, 1] for this frame. A negative value brakes."""
        proportional = self._gain * (self._target_mps - speed_mps)
        if abs(throttle := proportional + self._integral) < 1:
            self._integral += _INTEGRAL_FRACTION * proportional
        return min(max(throttle, -1.0), 1.0)
