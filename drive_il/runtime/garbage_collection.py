"""Garbage collector settings for the processes that drive_il starts."""

import gc

_THRESHOLDS = 5000, 50, 100


def tune_garbage_collector() -> None:
    """Collect less often. The default thresholds add a second to the import of torch."""
    gc.set_threshold(*_THRESHOLDS)
