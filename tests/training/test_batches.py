"""A batch follows from its step's index, however it is chunked and wherever it is built."""

import numpy as np
import pytest
import torch

from drive_il.config.history import SINGLE_FRAME, History
from drive_il.config.loading import build_settings
from drive_il.data.aggregate import AggregatedDataset
from drive_il.data.preprocessing import PreprocessedDataset
from drive_il.pipeline.contexts import get_augmentation
from drive_il.runtime.seeds import Purpose, SeedStream
from drive_il.training.batches import TrainingBatches
from drive_il.training.data_module import SteeringDataModule
from drive_il.training.gpu_cache import RESIDENT_FRACTION, load_resident_frames
from drive_il.training.state import TrainingState

META, CPU, CUDA = map(torch.device, ("meta", "cpu", "cuda"))
STREAM = SeedStream(0, Purpose.TRAINING, "test")
INDICES = np.arange(80)
BLUR = {"augment.photometric": [{"name": "Blur"}, {"name": "RandomGamma"}]}
MODES = {"resident": ({}, 10**9), "streamed": ({}, 10**6), "albumentations": (BLUR, 10**9)}


@pytest.fixture(scope="module")
def datasets(make_dataset):
    return [
        make_dataset(40, {"collect.side_cameras_m": m, "seed": int(10 * m)}) for m in (0.5, 0.7)
    ]


@pytest.fixture
def data(datasets):
    return AggregatedDataset(datasets)


@pytest.fixture
def set_free_bytes(monkeypatch):
    def set_bytes(byte_count):
        monkeypatch.setattr("drive_il.training.gpu_cache.get_free_bytes", lambda _: byte_count)

    set_bytes(10**9)
    return set_bytes


def build_arguments(overrides):
    settings = build_settings({"side_views.mode": "both", "train.batch_size": 24}, dict(overrides))
    return settings.train, get_augmentation(settings), STREAM


def create_batches(data, overrides=(), rank=0, history=SINGLE_FRAME):
    return TrainingBatches(data, INDICES, *build_arguments(overrides), rank, history)


def list_batches(data, overrides, steps, device):
    arguments = data, (INDICES, INDICES), *build_arguments(overrides), TrainingState()
    module = SteeringDataModule(*arguments, augments_on_device=True)
    try:
        return list(module.iterate_batches(create_batches(data, overrides), steps, device))
    finally:
        module.teardown()


@pytest.mark.parametrize("overrides", [{}, BLUR], ids=["tables", "albumentations"])
def test_batch_does_not_depend_on_its_chunk(data, overrides):
    batches, steps = create_batches(data, overrides), range(3, 25)
    for step, batch in zip(steps, list_batches(data, overrides, steps, CPU), strict=True):
        assert (batch[0].shape, batch[0].dtype) == ((24, 48, 128, 3), torch.uint8)
        assert (batch[1].shape, batch[1].dtype) == ((24,), torch.float32)
        assert all(map(torch.equal, batch, batches.build_chunk(range(step, step + 1))))


def test_each_epoch_has_every_frame_once_with_its_label(data):
    overrides = {
        "side_views.share": 0,
        "augment.flip": False,
        "augment.photometric": [{"name": "InvertImg", "args": {"p": 1}}],
    }
    frames, labels = create_batches(data, overrides).build_chunk(range(10))
    originals = data.frames(INDICES)
    index_by_frame = {bytes(frame): i for i, frame in enumerate([*originals, *(255 - originals)])}
    is_inverted, indices = np.divmod([index_by_frame[bytes(f)] for f in frames.numpy()], len(data))
    epochs = indices.reshape(3, -1)
    assert (np.sort(epochs) == INDICES).all()
    assert not np.array_equal(epochs[0], epochs[1])
    assert labels.numpy() == pytest.approx(data.steering[indices], abs=1e-5)
    assert is_inverted.mean() == pytest.approx(0.25, abs=0.07)


def test_shards_partition_the_batch(data):
    expected = create_batches(data).build_chunk(range(2, 5))
    for rank in range(3):
        shard = create_batches(data, {"train.devices": 3}, rank).build_chunk(range(2, 5))
        assert all(map(torch.equal, shard, (tensor[rank::3] for tensor in expected)))


@pytest.mark.parametrize("history", [SINGLE_FRAME, History(3)], ids=str)
def test_resident_frames_give_the_same_batches(data, set_free_bytes, history):
    batches, frames = create_batches(data, history=history), load_resident_frames(data, True, CPU)
    expected, actual = batches.build_chunk(range(3, 9)), batches.build_chunk(range(3, 9), frames)
    assert all(map(torch.equal, expected, actual))


def test_next_round_reads_only_its_own_dataset(datasets, set_free_bytes, monkeypatch):
    first = AggregatedDataset(datasets[:1])
    load_resident_frames(first, False, CPU)
    second, read_parts = first.copy_with_dataset(datasets[1]), []
    expected, read_into = second.frames(INDICES), PreprocessedDataset.read_into

    def record_read(part, *arguments):
        read_parts.append(part)
        read_into(part, *arguments)

    monkeypatch.setattr(PreprocessedDataset, "read_into", record_read)
    assert np.array_equal(load_resident_frames(second, False, CPU), [expected])
    assert read_parts == second.parts[1:]
    set_free_bytes(expected.nbytes / RESIDENT_FRACTION - 1)
    assert load_resident_frames(second, False, CPU) is None


@pytest.mark.parametrize("mode", MODES)
def test_batches_stay_on_the_device(data, set_free_bytes, mode):
    """`meta` tensors have no data, so a device-to-host copy raises an exception."""
    overrides, free_bytes = MODES[mode]
    set_free_bytes(free_bytes)
    batches = list_batches(data, overrides, range(2), META)
    assert [tensor.device for batch in batches for tensor in batch] == [META] * 4


def test_kernels_compile_to_ptx(data, compile_launches_to_ptx):
    ptx = compile_launches_to_ptx(lambda: create_batches(data).build_chunk(range(1)))
    assert set(ptx) == {"warp_frame", "map_colors"}


@pytest.mark.cuda
@pytest.mark.parametrize("mode", MODES)
def test_cuda_batches_match_the_cpu(data, set_free_bytes, mode):
    overrides, free_bytes = MODES[mode]
    set_free_bytes(free_bytes)
    cpu, cuda = (list_batches(data, overrides, range(3, 43), device) for device in (CPU, CUDA))
    for (expected, expected_labels), (frames, labels) in zip(cpu, cuda, strict=True):
        assert frames.is_cuda
        assert torch.equal(labels.cpu(), expected_labels)
        assert (frames.cpu() != expected).float().mean() < 0.002


@pytest.mark.cuda
def test_building_a_chunk_does_not_synchronize(data):
    batches, frames = create_batches(data), load_resident_frames(data, True, CUDA)
    batches.build_chunk(range(2), frames)
    torch.cuda.set_sync_debug_mode("error")
    try:
        assert batches.build_chunk(range(2, 4), frames)[0].is_cuda
    finally:
        torch.cuda.set_sync_debug_mode("default")
