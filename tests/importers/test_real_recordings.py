"""Third-party recordings, which are not in the repository. See docs/real-logs.md."""

import json
import os
import re
from pathlib import Path

import cv2
import numpy as np
import pytest

import drive_il
from drive_il import open_dataset, side_view
from drive_il.data.aggregate import AggregatedDataset
from drive_il.data.dataset import list_cameras
from drive_il.runtime.errors import DataError

LOGS = Path(os.environ.get("DRIVE_IL_LOGS", ""))
pytestmark = pytest.mark.skipif("DRIVE_IL_LOGS" not in os.environ, reason="needs DRIVE_IL_LOGS")


@pytest.fixture(scope="module")
def lake(tmp_path_factory):
    return drive_il.import_log(LOGS / "udacity-lake", tmp_path_factory.mktemp("lake"))


@pytest.fixture(scope="module")
def tub(tmp_path_factory):
    return drive_il.import_log(LOGS / "donkey-tub", tmp_path_factory.mktemp("tub"))


def test_udacity_variants_match_the_clean_log(import_log):
    clean = import_log(LOGS / "udacity-forms/clean.csv")
    expected_errors = {
        "refuse-ambiguous-commas": "line 7: commas",
        "refuse-text-in-steering": "line 5: the",
    }
    paths = list(LOGS.glob("udacity-forms/*.csv"))
    assert len(paths) == 11
    for path in paths:
        if path.stem in expected_errors:
            with pytest.raises(DataError, match=expected_errors[path.stem]):
                import_log(path)
            continue
        dataset = import_log(path, camera=dict(clean.camera))  # skips the calibration
        assert dataset.labels.tobytes() == clean.labels.tobytes()
        for camera in list_cameras(dataset.side_cameras_m):
            assert np.array_equal(
                dataset.frames(slice(None), camera), clean.frames(slice(None), camera)
            )
        assert bool(dataset.side_cameras_m) == (path.stem != "centre-only")


def test_lake_log_with_decimal_commas_has_the_same_labels(lake, import_log, tmp_path):
    text = (LOGS / "udacity-lake/driving_log.csv").read_text()
    (tmp_path / "log.csv").write_text(re.sub(r"(?<=\d)\.(?=\d)", ",", text))
    (tmp_path / "IMG").symlink_to(LOGS.resolve() / "udacity-lake/IMG")
    dataset = import_log(tmp_path, side_cameras_m=0)
    assert np.array_equal(dataset.steering, lake.steering)
    # In one row, the speed is ambiguous, so it is interpolated from the adjacent rows.
    error_mps = np.abs(dataset.labels["speed_mps"] - lake.labels["speed_mps"])
    assert (np.count_nonzero(error_mps), error_mps.max() < 0.5) == (1, True)


def test_donkey_and_sullychen_logs_are_imported(tub, import_log):
    damaged = import_log(LOGS / "donkey-tub-damaged")
    assert (len(tub), tub.log.skipped) == (1000, {})
    kept_indices = np.r_[0:4, 7:12, 14:20, 23:29]
    assert np.array_equal(damaged.frames(slice(None)), tub.frames(kept_indices))
    assert np.array_equal(damaged.steering, tub.steering[kept_indices])
    assert damaged.log.skipped == {
        "damaged records": 4,
        "missing images": 1,
        "empty images": 1,
        "deleted records": 3,
        "empty or missing catalogs": 1,
    }
    assert len(import_log(LOGS / "donkey-tub-v1")) == 12
    road = import_log(LOGS / "sullychen", full_lock=450)
    assert (len(road), road.steering.max()) == (40, pytest.approx(11.7 / 450))


@pytest.mark.parametrize(
    "form",
    [
        "ch2-row-per-camera",
        "donkey-recorded-speed",
        "donkey-tubs-inside-a-tub",
        "donkey-v1-timestamp",
        "time-in-image-names",
    ],
)
def test_third_party_formats_match_their_expected_labels(form, run_command, tmp_path):
    expected = json.loads((LOGS / "forms" / form / "expected.json").read_text())
    source = LOGS / "forms" / form / expected["source"]
    summary = run_command("import", source, *expected["args"], "--out", tmp_path)
    dataset = open_dataset(tmp_path)
    assert dataset.steering == pytest.approx(expected["steering"], abs=1e-6)
    assert bool(dataset.side_cameras_m) == (expected["cameras"] == 3)
    assert summary["drives"] == expected.get("drives", 1)
    if "speed_mps" in expected:
        assert dataset.labels["speed_mps"] == pytest.approx(expected["speed_mps"])


def test_shuffled_tub_is_reordered_or_split_by_similarity(tub, import_log, tmp_path):
    order = np.random.default_rng(0).permutation(1000)
    for name in ("{index}_cam.jpg", "{row}.jpg"):
        lines = []
        for row, index in enumerate(order):
            path = tmp_path / name.format(index=index, row=row)
            path.symlink_to(LOGS.resolve() / f"donkey-tub/images/{index}_cam_image_array_.jpg")
            lines.append(f"{path.name},{tub.steering[index]}\n")
        (tmp_path / "log.csv").write_text("image,steering\n" + "".join(lines))
        dataset = import_log(tmp_path / "log.csv", full_lock=1, positive="right")
        assert (
            np.array_equal(dataset.steering, tub.steering) == dataset.is_ordered == ("cam" in name)
        )
    training, held_out = (order[rows] for rows in AggregatedDataset([dataset]).split(0.2))
    assert len(training) > 500
    assert (np.abs(training[:, None] - held_out).min(axis=0) == 1).mean() < 0.01


def test_synthesized_views_approximate_the_real_side_cameras(lake):
    def crop_road(frames):
        grey = (cv2.cvtColor(frame, cv2.COLOR_RGB2GRAY).astype(np.float32) for frame in frames)
        return np.array([cv2.GaussianBlur(frame, (0, 0), 1)[70:130, 60:260] for frame in grey])

    assert len(lake) == 1600
    centre = lake.frames(slice(0, None, 16))
    for side, offset_m in (("left", -lake.side_cameras_m), ("right", lake.side_cameras_m)):
        real = crop_road(lake.frames(slice(0, None, 16), side))
        warped = side_view(centre, lake.camera, offset_m)
        assert abs(crop_road(warped) - real).mean() <= 0.45 * abs(crop_road(centre) - real).mean()


def test_centre_camera_policy_generalizes_to_real_side_cameras(lake, run_command, tmp_path):
    overrides = "--train.steps=200", "--train.batch_size=32", "--network.shrink=5"
    overrides += "--eval.video_s=1", "--side_views.mode=continuous"
    offline = run_command("train", "--data", lake.path, *overrides, "--out", tmp_path)["offline"]
    assert offline["side_camera_agreement"] >= 0.85
    assert offline["rmse_over_straight"] < 1
