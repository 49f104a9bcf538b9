"""The same recording under other names, encodings and steering scales."""

import json
import shutil
from functools import cache

import cv2
import numpy as np
import pytest

import drive_il
from drive_il.data.aggregate import AggregatedDataset
from drive_il.data.signatures import FrameIndex
from drive_il.policy.storage import save_policy
from drive_il.runtime.errors import DataError

CAR_OPTIONS = {"wheelbase_m": 5, "wheel_angle_deg": 45, "positive": "right"}


@pytest.fixture(scope="module")
def import_copy(recording, tmp_path_factory):
    """Import re-encoded frames of `recording` as a table. Equal calls share one dataset."""

    @cache
    def import_rows(rows, suffix=".jpg", parameters=(), gain=1, **options):
        directory, lines = tmp_path_factory.mktemp("copy"), []
        for index in rows:
            frame = recording.frames(index)[..., ::-1]
            cv2.imwrite(str(directory / f"copy-{index}{suffix}"), frame, parameters)
            lines.append(f"copy-{index}{suffix},{gain * recording.steering[index]:.6f}\n")
        (directory / "log.csv").write_text("".join(lines))
        options = {"full_lock": 1, "camera": dict(recording.camera), **CAR_OPTIONS} | options
        return drive_il.import_log(directory, tmp_path_factory.mktemp("data"), **options)

    return import_rows


@pytest.mark.parametrize(
    ("suffix", "parameters"),
    [
        (".png", ()),
        (".jpg", (cv2.IMWRITE_JPEG_QUALITY, 50)),
        (".webp", (cv2.IMWRITE_WEBP_QUALITY, 90)),
    ],
)
def test_reencoded_copy_is_evaluated_only_on_held_out_frames(
    import_copy, recording_run, run_command, tmp_path, suffix, parameters
):
    copy = import_copy(range(300), suffix, parameters)
    metrics = run_command(
        "eval", recording_run, "--data", copy.path, "--out", tmp_path / "plot.png"
    )
    assert 50 <= metrics["offline"]["frames"] <= 62


def test_policy_without_signatures_loads_them_from_its_datasets(
    import_copy, recording_run, run_command, tmp_path
):
    run = shutil.copytree(recording_run, tmp_path / "run")
    policy = drive_il.load_policy(recording_run)
    policy.trained_frames = FrameIndex()
    save_policy(policy, run / "policy.safetensors")
    copy = import_copy(range(300), ".png", ())
    metrics = run_command("eval", run, "--data", copy.path, "--out", tmp_path / "plot.png")
    assert 50 <= metrics["offline"]["frames"] <= 62


def test_aggregate_excludes_copies_of_held_out_frames_from_training(recording, import_copy):
    data = AggregatedDataset([recording, import_copy(range(100, 300), ".png")])
    frame_indices = np.r_[0:300, 100:300]
    training, held_out = (set(frame_indices[rows]) for rows in data.split(0.2))
    assert len(training) > 100
    assert not training & held_out


def test_different_full_locks_require_wheel_angles(import_copy):
    def import_degrees(rows, full_lock, wheel_angle_deg):
        return import_copy(rows, gain=20, full_lock=full_lock, wheel_angle_deg=wheel_angle_deg)

    with pytest.raises(DataError, match=r"full lock of 25 .* of 50.* no common scale"):
        AggregatedDataset(
            [import_degrees(range(40), 25, None), import_degrees(range(40, 80), 50, None)]
        )
    with pytest.raises(DataError, match="label the same images differently"):
        AggregatedDataset([import_degrees(range(80), 25, 25), import_degrees(range(80), 50, 25)])
    steering = AggregatedDataset(
        [import_degrees(range(80), lock, lock) for lock in (25, 50)]
    ).steering
    assert np.abs(steering).max() > 0.05
    assert steering[:80] == pytest.approx(steering[80:], abs=1e-5)


def test_evaluation_rejects_labels_of_another_scale(
    import_copy, recording_run, run_rejected_command
):
    other = import_copy(range(40), full_lock=2, wheel_angle_deg=None)
    assert "no common scale" in run_rejected_command("eval", recording_run, "--data", other.path)


def test_version_3_recording_derives_its_scale_and_signatures(repository_root, tmp_path):
    path = shutil.copytree(repository_root / "tests/stored/version-3/recording", tmp_path / "old")
    options = {"full_lock": 25, "wheel_angle_deg": None}
    (path / "job.json").write_text(json.dumps({"version": 1, "settings": options}))
    dataset = drive_il.open_dataset(path)
    assert (dataset.steering_scale.full_lock, dataset.steering_scale.wheel_angle_known) == (
        25,
        False,
    )
    grey = dataset.frames(slice(None)) @ [0.299, 0.587, 0.114]
    assert dataset.signatures.mean(axis=1) == pytest.approx(grey.mean(axis=(1, 2)), abs=3)
