"""Roll out a driver, and store the frames that the expert labels as a dataset."""

import copy
import math
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from pathlib import Path
from typing import NamedTuple

import torch

from drive_il.collection.labeler import ExpertLabeler, LabelBatch
from drive_il.collection.methods import CollectionMethod
from drive_il.collection.past_frames import record_past_frames
from drive_il.data.dataset import MANIFEST_FILE, estimate_dataset_bytes, open_dataset
from drive_il.data.writer import DatasetPart, write_dataset
from drive_il.interfaces import Expert, SimulatorFactory
from drive_il.runtime.parallelism import get_thread_count, map_parallel, run_in_background
from drive_il.runtime.progress import show_progress
from drive_il.runtime.seeds import SeedStream
from drive_il.sim.experts import query_scripted_expert
from drive_il.sim.rollout import rollout
from drive_il.storage.dataset_files import DATASET_FILES
from drive_il.storage.files import check_disk_space, remove_empty_directory, remove_files

EPISODE_STEPS = 100  # many short episodes cover more appearances than a few long ones
UNSHARED_CAR_COUNT = 256  # a policy generalizes better from more tracks
CARS_PER_TRACK = 4  # after those, because building a track takes as long as 30 frames


class CollectionRequest(NamedTuple):
    """The dataset that `collect_dataset` is to write."""

    directory: Path
    label_count: int  # the label budget
    side_cameras_m: float = 0.0  # lateral offset of rendered side cameras; 0 for none
    title: str = "Collecting"  # of the progress bar
    keep_cached: bool = True  # leave the frames in the page cache, for the training that follows


class CollectionStats(NamedTuple):
    """The cost of collecting a dataset."""

    label_count: int = 0  # if 0, no dataset is written
    frames_driven: int = 0  # labelled or not
    departures: int = 0  # lane departures, each followed by a reset


def collect_dataset(
    factory: SimulatorFactory,
    expert: Expert,
    method: CollectionMethod,
    stream: SeedStream,
    request: CollectionRequest,
) -> CollectionStats:
    """Roll out `method`'s driver, and store the frames that `expert` labels.

    It stops at `request.label_count` labels, or after `method.max_frames_per_label` times as many
    frames. A complete dataset in `request.directory` is reused unchanged.

    Raises:
        DeviceError: There is not enough disk space for the dataset.
    """
    directory, label_count, side_cameras_m, title, keep_cached = request
    if (directory / MANIFEST_FILE).exists():
        dataset = open_dataset(directory)
        return CollectionStats(len(dataset), dataset.frames_driven, dataset.departures)
    frame_count = label_count * method.history.frame_count
    check_disk_space(directory, estimate_dataset_bytes(frame_count, factory.camera, side_cameras_m))
    factory = factory if method.has_gusts else factory.copy_without_gusts()
    max_frames = math.ceil(label_count * method.max_frames_per_label)
    simulators = factory.create_simulators(
        stream, max_frames, EPISODE_STEPS, CARS_PER_TRACK, UNSHARED_CAR_COUNT
    )
    # Each part has its own simulators and rows, so no thread depends on another's label count.
    part_count = min(math.ceil(len(simulators) / method.max_frames_per_label), label_count)
    car_count = simulators.count_cars_before(len(simulators))

    def collect_part(part_index: int) -> DatasetPart:
        bounds = [index * len(simulators) // part_count for index in (part_index, part_index + 1)]
        rows = range(*(label_count * simulators.count_cars_before(i) // car_count for i in bounds))
        budget, stored_count = len(rows), 0
        counts = torch.zeros(2, dtype=torch.int64, device=factory.device)  # frames and departures
        store_past_frames = create_recorder(rows)

        def store_batch(batch: LabelBatch) -> None:
            nonlocal stored_count
            store_past_frames(batch)
            frames, labels = batch.copy_to_host()
            writer.write_frames(rows.start + stored_count, frames, labels)
            stored_count += len(labels)
            advance(len(labels))

        create_driver = copy.copy(method.create_driver)  # its state must not pass between parts
        with _offload_calls(store_batch, factory.device) as store:
            for index in range(*bounds):
                if not budget:
                    break
                simulator, rng = simulators[index], stream.rng(f"driver {index}")
                labeler = ExpertLabeler(
                    simulator, expert, budget, store, side_cameras_m, rng, factory.device
                )
                for step in rollout(simulator, create_driver(labeler, rng), simulators.step_count):
                    in_budget = ~labeler.over_budget_mask
                    counts = counts + torch.stack([in_budget, in_budget & step.intervened]).sum(1)
                    if stored_count == len(rows):  # `store` may lag; the extra steps are masked
                        break
                budget = int(labeler.budget)
        return DatasetPart(rows[:stored_count], *counts.tolist())

    # A user's expert may be stateful, so it is called from one thread, in order.
    is_thread_safe = factory.is_thread_safe and expert is query_scripted_expert
    with (
        write_dataset(
            directory, factory.camera, side_cameras_m, keep_cached, factory.car
        ) as writer,
        record_past_frames(directory, method.history, factory, side_cameras_m) as create_recorder,
        show_progress(title, label_count) as advance,
        map_parallel(collect_part, part_count, is_thread_safe) as parts,
    ):
        writer.parts += parts
    totals = [(len(part.rows), part.frames_driven, part.departures) for part in writer.parts]
    stats = CollectionStats(*map(sum, zip(*totals, strict=True)))
    if not stats.label_count:
        remove_files(directory / name for name in DATASET_FILES)
        remove_empty_directory(directory)
    return stats


def _offload_calls[T](
    function: Callable[[T], None], device: torch.device
) -> AbstractContextManager[Callable[[T], None]]:
    """Yield `function`, wrapped to run in a background thread if a core is available."""
    has_spare_core = device.type != "cpu" or get_thread_count() > 1
    return run_in_background(function) if has_spare_core else nullcontext(function)
