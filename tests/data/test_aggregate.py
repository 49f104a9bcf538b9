import numpy as np
import pytest

from drive_il import import_log
from drive_il.data.aggregate import AggregatedDataset
from drive_il.runtime.errors import DataError


def test_split_holds_out_entire_tracks_and_is_stable_under_aggregation(dataset, make_dataset):
    second = make_dataset(300, {"seed": 1})
    data = AggregatedDataset([dataset, second, dataset])
    training, validation = data.split(0.2)
    assert sorted([*training, *validation]) == list(range(len(data)))
    assert not set(data.get_column("track")[training]) & set(data.get_column("track")[validation])
    assert np.array_equal(
        validation[validation < len(dataset)], AggregatedDataset([dataset]).split(0.2)[1]
    )
    expected = np.concatenate([second.frames([0]), dataset.frames([1199, 1])])
    assert np.array_equal(data.frames(np.array([1200, 1199, 1501])), expected)


def test_single_track_is_split_by_drive(make_dataset):
    data = AggregatedDataset([make_dataset(400, {"sim.tracks": [5]})])
    training, validation = (set(data.get_column("drive")[part]) for part in data.split(0.25))
    assert (len(training), len(validation), training & validation) == (6, 2, set())


def test_simulated_datasets_with_different_cameras_are_rejected(dataset, make_dataset):
    other = make_dataset(8, {"camera.height_m": 2})
    with pytest.raises(DataError, match="differ in their camera"):
        AggregatedDataset([dataset, other])


def test_frames_are_warped_to_the_first_camera(recording, make_dataset):
    wide = make_dataset(
        16, {"camera": {"width": 320, "height": 200, "hfov_deg": 125, "pitch_deg": 15}}
    )
    reference = make_dataset(16, {"camera": recording.camera})
    data, road = AggregatedDataset([recording, wide]), np.s_[:, 30:66]
    warped = data.frames(len(recording) + np.arange(16))[road].astype(int)
    expected = reference.frames(slice(None))[road]
    assert abs(warped - expected).mean() < 0.25 * abs(warped[:, :, ::-1] - expected).mean()
    with pytest.raises(DataError, match="sees only"):
        AggregatedDataset([wide, recording])


def test_steering_conversion_preserves_curvature(udacity_log, dataset, tmp_path):
    first = import_log(udacity_log, tmp_path)
    steering = AggregatedDataset([first, dataset]).steering[len(first) :]
    is_small = np.abs(dataset.steering) < 0.1
    radius_m = 5 / np.tan(dataset.steering[is_small] * np.pi / 4)
    assert steering[is_small] == pytest.approx(
        np.arctan(2.87 / radius_m) / np.radians(25), abs=1e-3
    )
