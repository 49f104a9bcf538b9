from types import SimpleNamespace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.ndimage import gaussian_filter1d

from drive_il.data.dataset import LABEL_DTYPE
from drive_il.data.splits import find_neighbours, find_segments, smooth_steering, split_recording
from drive_il.training.batches import balance_indices


def create_labels(frame_count, rate_hz=10):
    rows = np.zeros(frame_count, LABEL_DTYPE)
    rows["time_s"], rows["image"] = np.arange(frame_count) / rate_hz, 1 + np.arange(frame_count)
    rows["speed_mps"] = 10
    return rows


def create_recording(rows, is_ordered=True):
    """Return a stub recording in which each image id has a distinct signature."""
    signatures = np.repeat(rows["image"].astype("<i8")[:, None], 8, axis=1).view(np.uint8)
    return SimpleNamespace(labels=rows, signatures=signatures, is_ordered=is_ordered)


@given(st.integers(400, 20_000), st.sampled_from([5, 13, 30]), st.floats(0.05, 0.5))
def test_held_out_segments_are_one_second_from_training_frames(frame_count, rate_hz, fraction):
    rows = create_labels(frame_count, rate_hz)
    training, held_out = split_recording(create_recording(rows), fraction)
    assert held_out.mean() == pytest.approx(fraction, rel=0.06)
    times = rows["time_s"]
    after = np.searchsorted(times[training], times[held_out]).clip(1, training.sum() - 1)
    assert np.abs(times[training][[after - 1, after]] - times[held_out]).min() > 1
    assert np.array_equal(~find_neighbours(create_recording(rows), training), held_out)


def test_duplicate_image_is_never_in_both_splits():
    rows = np.concatenate([create_labels(700), create_labels(500)])
    training, held_out = split_recording(create_recording(rows), 0.2)
    assert training.any()
    assert not np.isin(rows["image"][training], rows["image"][held_out]).any()


@given(st.integers(200, 1500), st.floats(0.1, 0.3), st.integers(0, 99))
def test_unordered_split_does_not_separate_consecutive_frames(frame_count, fraction, seed):
    rng = np.random.default_rng(seed)
    walk = 128 + gaussian_filter1d(rng.normal(0, 200, (frame_count, 64)), 20, axis=0)
    order = rng.permutation(frame_count)
    shuffled = SimpleNamespace(
        labels=create_labels(frame_count),
        signatures=walk[order].clip(0, 255).astype(np.uint8),
        is_ordered=False,
    )
    training, held_out = split_recording(shuffled, fraction)
    assert held_out.mean() == pytest.approx(fraction, abs=0.02)
    assert training.mean() > 0.4
    assert not find_neighbours(shuffled, training)[held_out].any()
    assert np.abs(order[training][:, None] - order[held_out]).min() > 1


def test_smoothing_matches_a_gaussian_filter_and_ignores_held_out_labels():
    rows = create_labels(1000)
    training, held_out = split_recording(create_recording(rows), 0.2)
    rows["steering"] = held_out
    assert not smooth_steering(rows, training, 50)[training].any()
    rows["steering"] = np.arange(1000) % 10 == 5
    expected = gaussian_filter1d(rows["steering"], 3)  # 1 m per frame, so sigma is 3 m
    assert smooth_steering(rows, training | True, 3)[20:-20] == pytest.approx(
        expected[20:-20], abs=6e-3
    )


def test_segments_end_at_gaps_and_boundaries_of_interleaved_drives():
    rows = create_labels(8)
    rows["drive"] = [5, 3] * 4
    segments = find_segments(rows, np.arange(8) != 3, max_duration_s=60)
    assert [segment.tolist() for segment in segments] == [[1], [5, 7], [0, 2, 4, 6]]


def test_balancing_equalizes_the_steering_histogram():
    steering = np.repeat(np.float32([0, 0.5, -0.5]), [900, 100, 50])
    balanced = steering[balance_indices(np.arange(1050), steering, 1, np.random.default_rng(0))]
    assert np.unique(balanced, return_counts=True)[1].tolist() == [900, 900, 900]
