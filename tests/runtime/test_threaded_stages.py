"""Collection, evaluation and training give the same results on several threads as on one."""

import threading
from collections import Counter

import numpy as np
import torch
from hypothesis import given
from hypothesis import strategies as st

from drive_il import load_policy, open_dataset
from drive_il.collection.collect import CollectionRequest, collect_dataset
from drive_il.collection.methods import Learner, create_gated_method
from drive_il.config.loading import build_settings
from drive_il.data.aggregate import AggregatedDataset
from drive_il.evaluation.driving import evaluate_policy, plan_distance
from drive_il.pipeline.contexts import create_training_context, get_augmentation
from drive_il.pipeline.stages import collect_demonstrations
from drive_il.runtime.devices import set_thread_count
from drive_il.runtime.parallelism import map_parallel
from drive_il.runtime.seeds import Purpose, SeedStream
from drive_il.sim.experts import query_scripted_expert
from drive_il.training.batches import TrainingBatches
from drive_il.training.data_module import SteeringDataModule
from drive_il.training.state import TrainingState

STREAM = SeedStream(0, Purpose.TRAINING, "test")


def test_user_expert_is_called_in_the_main_thread(make_context, tmp_path, two_threads):
    query_counts = []

    def count_queries(episodes, observation, mask):
        assert threading.current_thread() is threading.main_thread()
        query_counts.append(int(mask.sum()))
        return query_scripted_expert(episodes, observation, mask)

    settings = build_settings({"collect.frames": 64})
    collect_demonstrations(make_context({"sim.cars": 4}), count_queries, settings, tmp_path)
    assert sum(query_counts) == 64


def test_user_backbone_is_not_called_from_several_threads(make_context):
    assert make_context().is_thread_safe
    assert not make_context({"network.backbone": lambda h, w: torch.nn.Flatten()}).is_thread_safe


def test_frames_preprocessed_by_other_threads_are_read_back(dataset, two_threads):
    shared, unshared = (AggregatedDataset([dataset], shrink=2) for _ in range(2))
    with map_parallel(lambda n: len(shared.frames(np.arange(n, 60, 3))), 2, True) as results:
        assert list(results) == [20, 20]
    assert np.array_equal(shared.frames(np.arange(70)), unshared.frames(np.arange(70)))


def test_fleets_do_not_depend_on_their_construction_order(make_context):
    sequence = make_context({"sim.cars": 3}).create_simulators(STREAM, 10, 1, 1)
    last_frames = sequence[len(sequence) - 1].observe().frames
    fleets = list(sequence)
    assert torch.equal(fleets[-1].observe().frames, last_frames)
    assert len({episode.track_id for fleet in fleets for episode in fleet.episodes}) == 10


def test_cars_share_tracks_only_after_the_unshared_ones(make_context):
    (fleet,) = make_context().create_simulators(STREAM, 33, 1, 4, unshared_count=5)
    assert (
        list(Counter(episode.track_id for episode in fleet.episodes).values()) == [1] * 5 + [4] * 7
    )


@given(st.integers(1, 3000), st.integers(1, 200))
def test_fleet_count_is_even_and_sizes_are_bounded(make_context, car_count, max_size):
    fleets = make_context({"sim.cars": max_size}).create_simulators(STREAM, car_count, 1, 1)
    sizes = np.diff([fleets.count_cars_before(index) for index in range(len(fleets) + 1)])
    assert sizes.sum() == car_count
    assert 1 <= sizes.min() <= sizes.max() <= max_size
    assert len(sizes) in (1, car_count) or len(sizes) % 2 == 0


def test_results_do_not_depend_on_the_thread_count(simulated_run, tmp_path, two_threads):
    """Gated DAgger divides its budget into parts, and every stage has several fleets."""
    settings = build_settings({"device": "cpu", "sim.cars": 2, "dagger.ask_share": 0.8})
    context, policy = create_training_context(settings), load_policy(simulated_run)
    indices, arguments = np.arange(120), (settings.train, get_augmentation(settings), STREAM)

    def run_stages(thread_count):
        set_thread_count(thread_count)
        request = CollectionRequest(tmp_path / f"{thread_count}", len(indices))
        method = create_gated_method(Learner(policy, policy.camera, 0, 0.5), settings.dagger)
        stats = collect_dataset(context, query_scripted_expert, method, STREAM, request)
        files = [(request.directory / name).read_bytes() for name in ("frames.npy", "labels.npy")]

        data = AggregatedDataset([open_dataset(request.directory)])
        module = SteeringDataModule(data, (indices, indices), *arguments, TrainingState())
        batches = TrainingBatches(data, indices, *arguments)
        prefetched = module.iterate_batches(batches, range(4), torch.device("cpu"))
        tensors = [(t.stride(), t.numpy().tobytes()) for batch in prefetched for t in batch]
        module.teardown()

        plan = plan_distance(context, STREAM, 0.08)
        assert plan.simulator_count > 2
        return stats, files, tensors, evaluate_policy(policy, context, plan).score

    assert run_stages(2) == run_stages(1)
