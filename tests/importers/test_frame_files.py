"""Logs without a table: labels in the images' names, or a JSON file for each frame."""

import json
from uuid import UUID

import pytest

from drive_il.runtime.errors import ConfigError, DataError


@pytest.mark.parametrize(
    ("prefix", "xs", "log_format"),
    [
        ("", [168, 0, 112], "jetracer"),
        ("xy_", [168, 0, 112], "jetbot"),
        ("xy_", [75, 0, 50], "jetbot"),
    ],
)
def test_aim_point_is_normalized(write_image, import_log, tmp_path, prefix, xs, log_format):
    for n, x in enumerate(xs):
        uuid = UUID(fields=(9 - n, n, 0x1000, 0x80, 0, 0))
        write_image(tmp_path / f"apex/{prefix}{x:03d}_040_{uuid}.jpg", n, size=(224, 224))
    dataset = import_log(tmp_path)
    assert (dataset.log.format, dataset.is_ordered) == (log_format, False)
    assert dataset.steering.tolist() == [0.5, -1, 0]


def test_deeppicar_videos_are_drives(write_image, import_log, read_image_ids, tmp_path):
    names = ["a_000_135", "a_001_090", "a_002_081", "b_1_000_099", "b_1_001_045"]
    for n, name in enumerate(names):
        write_image(tmp_path / f"{name}.png", n)
    for options in ({}, {"straight": 90, "full_lock": 45}):
        dataset = import_log(tmp_path, **options)
        assert dataset.steering == pytest.approx([1, 0, -0.2, 0.2, -1])
    assert read_image_ids(dataset) == [0, 1, 2, 3, 4]
    assert dataset.labels["drive"].tolist() == [0, 0, 0, 1, 1]


@pytest.mark.parametrize(
    ("name", "pattern"),
    [
        ("s{a}_t0.5_{n}.png", "s{steering}_t{throttle}_{frame}.png"),
        ("{a}_170000000{n}.25.png", "{steering}_{time}"),
        ("car-{n}-{a}.png", r"car-\d+-(?P<steering>.*)"),
        ("run_7_{n}_{a}.png", "*_{steering}"),
    ],
)
def test_name_pattern_gives_labels_but_not_order(write_image, import_ids, tmp_path, name, pattern):
    for n, image_id in enumerate([30, 10, 40, 20]):
        write_image(tmp_path / name.format(n=n, a=image_id / 100), image_id)
    assert import_ids(tmp_path, name_pattern=pattern) == [30, 10, 40, 20]


@pytest.mark.parametrize(
    ("pattern", "cause"),
    [("{frame}", "needs {steering}"), ("{angle}", "choose from"), ("(?P<", "is invalid")],
)
def test_invalid_name_pattern_is_rejected(import_ids, tmp_path, pattern, cause):
    with pytest.raises(ConfigError, match=cause):
        import_ids(tmp_path, name_pattern=pattern)


@pytest.mark.parametrize(
    ("json_name", "image_names", "content"),
    [
        ("{n}.json", ["{n}.png"], '{{"steering": {a}}}'),
        ("data_{n}.json", ["rgb_00{n}.png", "depth_00{n}.png"], '{{"control": {{"steer": {a}}}}}'),
        ("measurements/{n}.json", ["rgb/{n}.png", "rgb_left/{n}.png"], '{{"angle": "{a}"}}'),
        ("labels/{n}.json", ["shots/x{n}.png"], '{{"image": "shots/x{n}.png", "steer": {a}}}'),
    ],
)
def test_json_file_per_frame(write_image, import_ids, tmp_path, json_name, image_names, content):
    for n in range(8, 13):
        for index, name in enumerate(image_names):
            write_image(tmp_path / name.format(n=n), n + 20 * index)
        (path := tmp_path / json_name.format(n=n)).parent.mkdir(exist_ok=True)
        path.write_text(content.format(n=n, a=n / 100) if n != 11 else '{"ste')
    assert import_ids(tmp_path) == [8, 9, 10, 12]


def test_json_steering_key_can_be_named(write_image, import_ids, tmp_path):
    for n in range(3):
        write_image(tmp_path / f"{n}.png", n)
        (tmp_path / f"{n}.json").write_text(json.dumps({"rc": {"ch1": n / 100}}))
    with pytest.raises(DataError, match="give --steering-column"):
        import_ids(tmp_path)
    assert import_ids(tmp_path, steering_column="rc.ch1") == [0, 1, 2]


def test_carla_episodes_need_no_options(write_image, import_log, read_image_ids, tmp_path):
    for episode in (tmp_path / "episode_0", tmp_path / "episode_1"):
        for n in range(3):
            for index, camera in enumerate(("CentralRGB", "LeftRGB", "RightRGB", "CentralDepth")):
                write_image(episode / f"{camera}_{n:05d}.png", n + 10 * index)
            player = {"autopilotControl": {"steer": 1}} | ({"forwardSpeed": n} if n else {})
            values = {"steer": n / 4, "steer_noise": 1, "throttle": 0.5, "gameTimestamp": 200 * n}
            content = json.dumps(values | {"playerMeasurements": player})
            (episode / f"measurements_{n:05d}.json").write_text(content)
    dataset = import_log(tmp_path)
    assert read_image_ids(dataset) == dataset.labels["speed_mps"].tolist() == [0, 1, 2] * 2
    assert (dataset.steering.tolist(), dataset.side_cameras_m) == ([0, 0.25, 0.5] * 2, 0)
    assert dataset.labels["time_s"][:3] == pytest.approx([0, 0.2, 0.4])
    assert dataset.labels["drive"].tolist() == [0, 0, 0, 1, 1, 1]
