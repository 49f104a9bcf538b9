"""Stores the unlabelled frames in the history of labelled ones, for gated DAgger and takeover.

They are a dataset of their own, inside the labelled one. Their steering is 0, and is never read.
"""

from collections import deque
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np

from drive_il.collection.labeler import LabelBatch
from drive_il.config.history import History
from drive_il.data.writer import DatasetPart, DatasetWriter, write_dataset
from drive_il.interfaces import SimulatorFactory
from drive_il.storage.dataset_files import DATASET_FILES, HISTORY_DIRECTORY
from drive_il.storage.files import remove_empty_directory, remove_files


class _PartRecorder:
    """Receives every step's batch of one part of a dataset, and writes from row `start` on."""

    def __init__(self, writer: DatasetWriter, history: History, start: int) -> None:
        self._writer, self._history, self.rows = writer, history, range(start, start)
        self._recent = deque[LabelBatch]()  # here `labeled_mask` marks the frames that are stored

    def __call__(self, batch: LabelBatch) -> None:
        recent = self._recent
        if not batch.time_s:  # a new simulator
            recent.clear()
        recent.append(batch._replace(frames=[view.clone() for view in batch.frames]))
        times_s = np.array([earlier.time_s for earlier in recent])
        (stack,) = self._history.select_frames(times_s, np.array([len(recent) - 1])).tolist()
        # A drive's first frame fills the slots that would precede it.
        for index in range(stack[0], len(recent) - 1):
            earlier, drives = recent[index], batch.columns["drive"]
            mask = batch.labeled_mask & ~earlier.labeled_mask & (earlier.columns["drive"] == drives)
            if index not in stack:
                mask &= recent[index - 1].columns["drive"] != drives
            frames, labels = earlier._replace(labeled_mask=mask).copy_to_host()
            if len(labels):
                self._writer.write_frames(self.rows.stop, frames, labels)
                self.rows = range(self.rows.start, self.rows.stop + len(labels))
                recent[index] = earlier._replace(labeled_mask=earlier.labeled_mask | mask)
        for _ in range(stack[0]):
            recent.popleft()


@contextmanager
def record_past_frames(
    directory: Path, history: History, factory: SimulatorFactory, side_cameras_m: float
) -> Iterator[Callable[[range], Callable[[LabelBatch], None]]]:
    """Yield a function from a part's rows in the dataset `directory` to a receiver of its batches.

    Exit this context before that of the dataset's writer, whose manifest marks both as complete.
    """
    if history.frame_count == 1:
        yield lambda rows: lambda batch: None
        return
    path, recorders = directory / HISTORY_DIRECTORY, list[_PartRecorder]()

    def create_recorder(rows: range) -> _PartRecorder:
        recorders.append(
            recorder := _PartRecorder(writer, history, rows.start * (history.frame_count - 1))
        )
        return recorder

    with write_dataset(path, factory.camera, side_cameras_m, car=factory.car) as writer:
        yield create_recorder
        parts = sorted((recorder.rows for recorder in recorders), key=lambda rows: rows.start)
        writer.parts += [DatasetPart(rows, 0, 0) for rows in parts]
    if not any(parts):
        remove_files(path / name for name in DATASET_FILES)
        remove_empty_directory(path)
