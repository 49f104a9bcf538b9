"""The entry point of a local worker process. It does not import torch."""

import os
import pickle
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING

from drive_il.runtime.garbage_collection import tune_garbage_collector

if TYPE_CHECKING:
    from drive_il.ablation.trial import TrialOutput


def run_pickled_trial(environment: Mapping[str, str], trial: bytes, scratch: Path) -> "TrialOutput":
    """Set `environment` first: CUDA and OpenMP read it once, and unpickling imports them."""
    os.environ.update(environment)
    tune_garbage_collector()

    from drive_il.ablation.execution import run_trial

    return run_trial(pickle.loads(trial), scratch)
