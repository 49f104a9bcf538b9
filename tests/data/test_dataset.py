import json
import shutil
import sys
from pathlib import Path

import numpy as np
import pytest
import torch

from drive_il import Camera, open_dataset
from drive_il.config.loading import build_settings
from drive_il.data.aggregate import AggregatedDataset
from drive_il.data.dataset import LABEL_DTYPE
from drive_il.data.writer import DatasetPart, write_dataset
from drive_il.pipeline.stages import collect_demonstrations
from drive_il.runtime.errors import ConfigError, DataError, InputError
from drive_il.sim.experts import query_scripted_expert


def test_written_dataset_round_trips_and_loads_in_numpy(tmp_path):
    rng = np.random.default_rng(0)
    frames = rng.integers(256, size=(1001, 48, 128, 3), dtype=np.uint8)  # over one 16 MiB chunk
    labels = np.zeros(1001, LABEL_DTYPE)
    labels["steering"] = rng.uniform(-1, 1, 1001)
    with write_dataset(tmp_path, Camera(), keep_cached=False) as writer:
        writer.write_frames(10, [frames[7:]], labels[7:])  # out of order, and with gaps to close
        writer.write_frames(1, [frames[:7]], labels[:7])
        writer.parts += (
            DatasetPart(range(1, 8), 9, 1),
            DatasetPart(range(9, 9), 0, 0),
            DatasetPart(range(10, 1004), 5, 2),
        )
    dataset = open_dataset(tmp_path)
    assert (len(dataset), dataset.frames_driven, dataset.departures) == (1001, 14, 3)
    assert np.array_equal(dataset.steering, labels["steering"])
    assert np.array_equal(np.load(tmp_path / "frames.npy"), frames)
    for index in ([5, 1000, 5, -2], slice(3, 9, 2), range(4), 17, [], labels["steering"] > 0.9):
        assert np.array_equal(dataset.frames(index), frames[index])
    dataset.frames(slice(2))[:] = 0  # a copy, which the caller may change
    assert np.array_equal(dataset.frames(slice(2)), frames[:2])
    with pytest.raises(IndexError):
        dataset.frames([1001])


def test_failed_write_leaves_no_files(tmp_path):
    with pytest.raises(KeyboardInterrupt), write_dataset(tmp_path, Camera()) as writer:
        writer.write_frames(0, [np.zeros((2, 48, 128, 3), np.uint8)], np.zeros(2, LABEL_DTYPE))
        raise KeyboardInterrupt
    assert list(tmp_path.iterdir()) == []


def test_error_of_a_background_flush_fails_the_write(tmp_path, monkeypatch):
    def raise_io_error(self, keep_cached):
        raise OSError("Input/output error")

    monkeypatch.setattr("drive_il.data.arrays.ArrayWriter.flush", raise_io_error)
    with pytest.raises(OSError, match="Input/output"), write_dataset(tmp_path, Camera()) as writer:
        writer.write_frames(0, [np.zeros((2, 48, 128, 3), np.uint8)], np.zeros(2, LABEL_DTYPE))
    assert list(tmp_path.iterdir()) == []


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_frames_are_not_memory_mapped(dataset):
    data = AggregatedDataset([dataset])
    data.frames(np.arange(len(data)))
    assert str(dataset.path / "frames.npy") not in Path("/proc/self/maps").read_text()


@pytest.mark.parametrize(
    ("name", "damage", "cause"),
    [
        ("frames.npy", lambda content: content[:-10], "frames.npy is missing or damaged"),
        ("labels.npy", lambda content: b"", "labels.npy is missing or damaged"),
        (
            "labels.npy",
            lambda content: content[:999] + bytes(99) + content[1098:],
            "labels.npy .* checksum",
        ),
        ("checksums.npy", lambda content: content[:-8] + bytes(8), "checksums.npy .* checksum"),
        ("dataset.json", lambda content: content[:20], "damaged"),
        (
            "dataset.json",
            lambda content: json.dumps(json.loads(content) | {"version": 5}).encode(),
            "version 5",
        ),
        ("dataset.json", lambda content: content.replace(b"1200", b"1199"), "does not hold"),
    ],
)
def test_damaged_dataset_is_rejected(dataset, tmp_path, name, damage, cause):
    path = shutil.copytree(dataset.path, tmp_path / "copy") / name
    path.write_bytes(damage(path.read_bytes()))
    with pytest.raises(InputError, match=cause):
        open_dataset(path.parent)


@pytest.mark.parametrize("kind", ["dataset", "recording"])
def test_corrupt_frame_is_rejected_by_every_reader(
    request, kind, tiny_config_path, run_rejected_command, tmp_path
):
    original = request.getfixturevalue(kind)
    copy = shutil.copytree(original.path, tmp_path / "copy")
    path = copy / ("images.npy" if original.log else "frames.npy")
    path.write_bytes(path.read_bytes()[:200] + bytes(100) + path.read_bytes()[300:])
    assert np.array_equal(open_dataset(copy).frames(slice(1, 9)), original.frames(slice(1, 9)))
    with pytest.raises(DataError, match="frame 0 does not match its checksum"):
        open_dataset(copy).frames([5, 0])
    assert "checksum" in run_rejected_command("inspect", copy, "--out", tmp_path / "sheet.png")
    assert "checksum" in run_rejected_command("train", "--data", copy, "--out", tmp_path / "run")


@pytest.mark.parametrize(
    ("column", "value"), [("steering", np.nan), ("steering", 7), ("offset_m", np.inf)]
)
@pytest.mark.parametrize("version", [1, 3])
def test_invalid_labels_are_rejected_in_formats_without_checksums(
    repository_root, run_rejected_command, tmp_path, version, column, value
):
    stored = repository_root / f"tests/stored/version-{version}/datasets/demonstrations"
    path = shutil.copytree(stored, tmp_path / "copy") / "labels.npy"
    labels = np.load(path)
    labels[column][3] = value
    np.save(path, labels)
    assert f"{column} is {value} in row 3" in run_rejected_command("inspect", path.parent, "--json")


@pytest.mark.parametrize(("frame_count", "car_count"), [(1, 256), (13, 256), (1001, 4), (101, 1)])
def test_collection_stores_the_exact_frame_count(make_dataset, frame_count, car_count):
    assert len(make_dataset(frame_count, {"sim.cars": car_count})) == frame_count


def test_side_cameras_do_not_change_centre_frames_or_labels(make_dataset):
    centre_only, with_sides = (
        make_dataset(21, {"sim.suite": "hard", "collect.side_cameras_m": distance_m})
        for distance_m in (0, 0.5)
    )
    assert np.array_equal(centre_only.labels, with_sides.labels)
    assert np.array_equal(centre_only.frames(slice(None)), with_sides.frames(slice(None)))
    assert len({with_sides.frames(20, name).tobytes() for name in ("left", "centre", "right")}) == 3
    with pytest.raises(ConfigError, match="unknown camera 'left'; choose from centre"):
        centre_only.frames([0], "left")


@pytest.mark.parametrize("car_count", [8, 4], ids=["on a thread", "in a process"])
def test_write_error_in_a_worker_aborts_collection(
    make_context, tmp_path, monkeypatch, two_threads, car_count
):
    def raise_disk_full(self, start, rows):
        raise OSError("No space left on device")

    monkeypatch.setattr("drive_il.data.arrays.ArrayWriter.write_rows", raise_disk_full)
    context, settings = make_context({"sim.cars": car_count}), build_settings({"collect.frames": 8})
    with pytest.raises(OSError, match="No space"):
        collect_demonstrations(context, query_scripted_expert, settings, tmp_path)
    assert (list(tmp_path.iterdir()), torch.get_num_threads()) == ([], 2)


def test_demonstrations_contain_no_recovery_data(dataset):
    assert np.abs(dataset.labels["offset_m"]).max() < 0.03
    assert np.abs(dataset.labels["heading_error_rad"]).max() < 0.01
