"""The progress of one training stage, and its learning curve."""

from dataclasses import dataclass, field
from typing import NamedTuple

from torch import Tensor


class CurvePoint(NamedTuple):
    step: int
    training_nll: float  # on augmented batches, averaged since the previous point
    validation_nll: float | None  # on held-out frames, without augmentation; None if there are none
    validation_mae: float | None


@dataclass
class TrainingState:
    step: int = 0
    curve: list[CurvePoint] = field(default_factory=list)
    nll_sum: float | Tensor = 0.0  # since the curve's last point; on the device while training
    is_finished: bool = False
