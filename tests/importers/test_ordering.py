"""The simulated Udacity log, rewritten as tables whose rows and names are in various orders."""

import hashlib
from datetime import UTC, datetime

import numpy as np
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from drive_il.importers.file_names import parse_time
from drive_il.runtime.errors import ConfigError, DataError

SCALE_OPTIONS = {"full_lock": 1, "positive": "right"}
FRAME_COUNT = 120
SHUFFLED = np.random.default_rng(0).permutation(FRAME_COUNT).tolist()
LEXICOGRAPHIC = sorted(range(FRAME_COUNT), key=str)


def create_id(index):
    return f"{hashlib.sha256(bytes([index])).hexdigest()[:16]}.jpg"


@pytest.fixture(scope="module")
def write_log(udacity_log, tmp_path_factory):
    """Frame n steers sin(n) / 2. `get_name` and `get_time` give its file's name and its time."""
    images = sorted(udacity_log.glob("IMG/center*"))

    def write(order, get_name, get_time=None, time_header="time"):
        directory, lines = tmp_path_factory.mktemp("log"), [f"image,steering,{time_header}"]
        for index in order:
            (path := directory / get_name(index)).parent.mkdir(exist_ok=True)
            path.symlink_to(images[index])
            time = get_time(index) if get_time else ""
            lines.append(f"{get_name(index)},{np.sin(index) / 2:.6f},{time}")
        (directory / "log.csv").write_text("\n".join(lines) + "\n")
        return directory

    return write


def assert_in_time_order(dataset, drive_count=1):
    assert dataset.steering == pytest.approx(np.sin(np.arange(FRAME_COUNT)) / 2, abs=1e-6)
    assert (dataset.is_ordered, dataset.labels["drive"].max() + 1) == (True, drive_count)


@pytest.mark.parametrize(
    "order", [range(FRAME_COUNT), SHUFFLED, LEXICOGRAPHIC, range(FRAME_COUNT)[::-1]]
)
@pytest.mark.parametrize(
    ("get_name", "get_time", "drive_count"),
    [
        (lambda n: f"{n}_cam.jpg", None, 1),
        (lambda n: f"v2_{5 * n:05}_{n * 37 % 11}.jpg", None, 1),
        (lambda n: f"run{9 + n // 70}/{n % 70}.jpg", None, 2),
        (lambda n: f"run{9 + n // 70}_{n % 70}.jpg", None, 2),
        (lambda n: f"{1700000000000 + 50 * n}.jpg", None, 1),
        (lambda n: f"20260101_1{n // 70}0000_{n % 70:06}.jpg", None, 2),
        (lambda n: f"{n:04}_{create_id(n)}", None, 1),
        (lambda n: f"{round(8 + n / 20, 2)}.jpg", None, 1),
        (lambda n: f"{n // 5}_{n % 5}.jpg", None, 1),
        (lambda n: f"10_{(50 + n // 5) // 60}_{(50 + n // 5) % 60}_{n % 5 * 200}.jpg", None, 1),
        (lambda n: f"{1700000000 + n // 10}_{n % 10}.jpg", None, 1),
        (lambda n: f"{n}.jpg", lambda n: "" if n % 10 == 3 else n / 10, 1),
        (lambda n: f"{n}.jpg", lambda n: (-1) ** n * 1.7e308, 1),
        (create_id, lambda n: n / 10, 1),
        (lambda n: f"{SHUFFLED[n]}.jpg", lambda n: n / 10, 1),
        (lambda n: f"{n}.jpg", lambda n: n % 70 / 10, 2),
    ],
)
def test_time_order_is_restored(write_log, import_log, order, get_name, get_time, drive_count):
    assert_in_time_order(
        import_log(write_log(order, get_name, get_time), **SCALE_OPTIONS), drive_count
    )


@settings(max_examples=10, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(st.permutations(range(FRAME_COUNT)))
def test_any_order_of_rows_gives_the_same_dataset(write_log, import_log, order):
    dataset = import_log(write_log(order, lambda n: f"{n}.jpg"), **SCALE_OPTIONS)
    assert_in_time_order(dataset)
    assert dataset.labels["time_s"] == pytest.approx(np.arange(FRAME_COUNT) / 10)


@pytest.mark.parametrize("get_name", [create_id, lambda n: f"{SHUFFLED[n]}.jpg"])
def test_ordered_rows_take_precedence_over_arbitrary_names(write_log, import_log, get_name):
    assert_in_time_order(import_log(write_log(range(FRAME_COUNT), get_name), **SCALE_OPTIONS))


@pytest.mark.parametrize(
    ("get_time", "header", "step_s"),
    [
        (lambda n: f"2026-01-01T10:00:{n // 20:02}", "timestamp", 0.05),
        (lambda n: 1700000000 + n // 20, "ts", 0.05),
        (lambda n: 1700000000 + n, "time", 1),
        (lambda n: 1000 * n, "time (ms)", 1),
        (
            lambda n: f"2026-03-29T0{1 + 2 * (n > 50)}:00:{n / 5:04.1f}+0{1 + 2 * (n > 50)}:00",
            "time",
            0.2,
        ),
    ],
)
def test_coarse_slow_and_zoned_times_are_used(write_log, import_log, get_time, header, step_s):
    dataset = import_log(
        write_log(range(FRAME_COUNT), lambda n: f"{n}.jpg", get_time, header), **SCALE_OPTIONS
    )
    assert dataset.labels["time_s"] == pytest.approx(step_s * np.arange(FRAME_COUNT), abs=1e-5)


@pytest.mark.parametrize(
    ("name", "fraction_s"),
    [
        ("a/2026-03-04T05-06-07.25.png", 0.25),
        ("cam_2026_03_04_05_06_07_25.jpg", 0.025),
        ("20260304_050607_250000.jpg", 0.25),
        ("20260304050607.jpg", 0),
        ("img_1772600767.25.jpg", 0.25),
        ("1772600767250000000.jpg", 0.25),
    ],
)
def test_timestamps_are_parsed_from_file_names(name, fraction_s):
    base_s = datetime(2026, 3, 4, 5, 6, 7, tzinfo=UTC).timestamp()
    assert parse_time(name) - base_s == pytest.approx(fraction_s, abs=1e-6)


@pytest.mark.parametrize("get_name", [create_id, lambda n: f"{SHUFFLED.index(n)}.jpg"])
def test_shuffled_frames_with_arbitrary_names_are_unordered(write_log, import_log, get_name):
    dataset = import_log(write_log(SHUFFLED, get_name), **SCALE_OPTIONS)
    assert not dataset.is_ordered
    assert np.isnan(dataset.labels["time_s"]).all()


def test_unordered_recording_disables_time_dependent_features(
    write_log, import_log, run_command, run_rejected_command, tmp_path
):
    dataset = import_log(write_log(SHUFFLED, create_id), **SCALE_OPTIONS)
    arguments = "train", "--data", dataset.path, "--train.steps=2", "--eval.video_s=1"
    assert "needs frames in time order" in run_rejected_command(
        *arguments, "--train.smooth_m=5", "--out", tmp_path
    )
    metrics = run_command(*arguments, "--out", tmp_path)
    assert metrics["interventions"] is None
    assert metrics["offline"]["frames"] >= 0.2 * FRAME_COUNT
    assert "no time order" in metrics["why_no_redrive"]
    summary = run_command("inspect", dataset.path, "--out", tmp_path / "sheet.png")
    assert (summary["frames"], summary["longest_stuck_s"]) == (FRAME_COUNT, None)
    assert not (tmp_path / "drive.mp4").exists()


def test_missing_time_is_rejected_if_nothing_else_orders_the_rows(write_log, import_log):
    with pytest.raises(DataError, match=f"line {SHUFFLED.index(3) + 2}: the time is missing"):
        import_log(
            write_log(SHUFFLED, create_id, lambda n: "" if n == 3 else n / 10), **SCALE_OPTIONS
        )


def test_short_table_sorted_by_steering_is_unordered(write_log, import_log):
    assert not import_log(
        write_log(sorted(range(12), key=np.sin), create_id), **SCALE_OPTIONS
    ).is_ordered


def test_frame_rate_is_rejected_for_unordered_frames(write_log, import_log):
    with pytest.raises(ConfigError, match="--rate-hz is given, but"):
        import_log(write_log(SHUFFLED, create_id), rate_hz=10, **SCALE_OPTIONS)
