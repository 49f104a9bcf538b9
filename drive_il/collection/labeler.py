"""Budgeted access to the expert. Every label that is queried is counted and stored."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from drive_il.data.dataset import LABEL_DTYPE
from drive_il.interfaces import Expert, Observation, SideCameraSimulator, Simulator
from drive_il.runtime.devices import to_device
from drive_il.runtime.errors import ConfigError


class ExpertLabels(NamedTuple):
    """The expert's answer for one step."""

    steering: Tensor  # (N,); 0 outside `labeled_mask`
    labeled_mask: Tensor  # (N,) bool


class LabelBatch(NamedTuple):
    """One step's frames and labels, still on the device."""

    frames: Sequence[Tensor]  # (N, H, W, 3) for the centre camera, then any left and right
    columns: dict[str, Tensor]  # (N,) for each `LABEL_DTYPE` field that changes per step
    labeled_mask: Tensor
    template: NDArray[np.void]  # a `LABEL_DTYPE` row for each car, with its track id
    time_s: float

    def copy_to_host(self) -> tuple[list[NDArray[np.uint8]], NDArray[np.void]]:
        """Return the labelled cars' frames and `LABEL_DTYPE` rows. It waits for the device."""
        labels, mask = self.template.copy(), self.labeled_mask.numpy(force=True)
        labels["time_s"] = self.time_s
        for name, column in self.columns.items():
            labels[name] = column.numpy(force=True)
        frames = self.frames if mask.all() else [view[self.labeled_mask] for view in self.frames]
        return [view.numpy(force=True) for view in frames], labels[mask]


class ExpertLabeler:
    """Queries the expert for one simulator, until its label budget is exhausted.

    Args:
        budget: The number of labels. It is stored on `device`, to avoid a sync at every step.
        store: Receives every step's batch.
        side_cameras_m: If above 0, side cameras at this lateral offset are rendered and stored.
        rng: Samples the drive ids. A car's id is incremented at each intervention or restart.
    """

    def __init__(
        self,
        simulator: Simulator,
        expert: Expert,
        budget: int,
        store: Callable[[LabelBatch], None],
        side_cameras_m: float,
        rng: np.random.Generator,
        device: torch.device,
    ) -> None:
        episodes = simulator.episodes
        self.budget = torch.tensor(budget, device=device)
        # The cars whose latest step was past the budget, and is excluded from the statistics.
        self.over_budget_mask = torch.zeros(len(episodes), dtype=torch.bool, device=device)
        self._simulator, self._expert, self._store = simulator, expert, store
        self._side_cameras_m, self._step = side_cameras_m, 0
        self._template = np.zeros(len(episodes), LABEL_DTYPE)
        self._template["track"] = [episode.track_id for episode in episodes]
        self._drive_ids = to_device(rng.integers(2**48, size=len(episodes)), device)
        self.control_hz = episodes[0].control_hz

    def query_labels(
        self, observation: Observation, is_reset: Tensor, query_mask: Tensor | None = None
    ) -> ExpertLabels:
        """Label and store the cars under the (N,) bool `query_mask`, by default all.

        Call it exactly once per step. If the budget runs out, the lowest indices are labelled.
        """
        mask = torch.ones_like(self.over_budget_mask) if query_mask is None else query_mask
        self.over_budget_mask = (mask & (mask.cumsum(0) > self.budget)) | (self.budget == 0)
        mask = mask & ~self.over_budget_mask
        self.budget = self.budget - mask.sum()
        steering = self._expert(self._simulator.episodes, observation, mask)
        names = "offset_m", "heading_error_rad", "speed_mps"
        columns = {name: getattr(observation, name) for name in names} | {"steering": steering}
        if self._step:
            self._drive_ids = self._drive_ids + is_reset
        columns["drive"] = self._drive_ids
        frames = [observation.frames, *self._render_side_cameras()]
        time_s = self._step / self.control_hz
        self._store(LabelBatch(frames, columns, mask, self._template, time_s))
        self._step += 1
        return ExpertLabels(steering, mask)

    def _render_side_cameras(self) -> list[Tensor]:
        if not self._side_cameras_m:
            return []
        if not isinstance(self._simulator, SideCameraSimulator):
            raise ConfigError("collect.side_cameras_m needs a simulator with `render_side_camera`")
        return [self._simulator.render_side_camera(side * self._side_cameras_m) for side in (-1, 1)]
