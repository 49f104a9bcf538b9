import random

import pytest

from drive_il.runtime.errors import DataError

SCALE_OPTIONS = {"full_lock": 1, "positive": "right", "camera": {"pitch_deg": 8}}
CAMERAS = ("center", "left", "right")


@pytest.fixture
def write_log(tmp_path, write_image):
    """Camera k's image of time step n has the id 10 k + n, and a delay of 11 k ms."""

    def write(header, name, cells, by_camera=False):
        rows = [(n, k) for n in range(5) for k in (0, 2, 1)]
        lines = [header]
        for n, k in sorted(rows, key=lambda row: row[1]) if by_camera else rows:
            values = {"n": n, "camera": CAMERAS[k], "ms": 1700000000000 + 50 * n + 11 * k}
            path = name.format(serial=10 * k + n, **values)
            write_image(tmp_path / path, 10 * k + n)
            lines.append(f"{path},{n / 10 + k / 100}{cells.format(**values)}")
        (tmp_path / "log.csv").write_text("\n".join(lines) + "\n")
        return tmp_path

    return write


@pytest.mark.parametrize(
    ("header", "name", "cells", "by_camera"),
    [
        ("file,angle,frame_id,timestamp", "{serial}.jpg", ",{camera}_camera,{ms}", True),
        ("file,angle,camera", "{serial}.jpg", ",{camera}", False),
        ("file,angle", "{camera}/{n}.jpg", "", True),
        ("file,angle", "{camera}_{ms}.jpg", "", False),
        ("", "img/{n}-{camera}.jpg", "", False),
    ],
)
def test_per_camera_rows_are_joined(
    write_log, import_log, read_image_ids, header, name, cells, by_camera
):
    path = write_log(header, name, cells, by_camera)
    dataset = import_log(path, side_cameras_m=0.5, **SCALE_OPTIONS)
    assert dataset.steering == pytest.approx([0, 0.1, 0.2, 0.3, 0.4])
    for index, camera in enumerate(("centre", "left", "right")):
        assert read_image_ids(dataset, camera) == [10 * index + n for n in range(5)]
    centre_only = import_log(path, **SCALE_OPTIONS)
    assert (read_image_ids(centre_only), centre_only.side_cameras_m) == ([0, 1, 2, 3, 4], 0)


def test_steering_directions_are_not_parsed_as_cameras(
    tmp_path, write_image, import_log, read_image_ids
):
    directions = ["center"] * 3 + ["left"] * 3 + ["right"] * 3
    lines = ["file,steering,command"]
    for index, direction in enumerate(directions):
        write_image(tmp_path / direction / f"{index % 3}.jpg", index)
        steering = {"center": 0, "left": -1, "right": 1}[direction]
        lines.append(f"{direction}/{index % 3}.jpg,{steering},{direction}")
    (tmp_path / "log.csv").write_text("\n".join(lines) + "\n")
    assert read_image_ids(import_log(tmp_path, **SCALE_OPTIONS)) == list(range(9))


@pytest.fixture
def write_cameras(tmp_path, write_image):
    """Write 12 time steps. Camera k's image of step n has the id 12 k + n and steering n / 20."""

    def write(cameras, name, has_column=False, by_camera=False, missing=()):
        rows = [(n, k) for n in range(12) for k in range(len(cameras)) if (n, k) not in missing]
        lines = ["file,angle" + ",camera" * has_column]
        for n, k in sorted(rows, key=lambda row: row[1]) if by_camera else rows:
            path = name.format(n=n, camera=cameras[k], serial=len(cameras) * n + k)
            write_image(tmp_path / path, 12 * k + n)
            lines.append(f"{path},{n / 20}" + f",{cameras[k]}" * has_column)
        (tmp_path / "log.csv").write_text("\n".join(lines) + "\n")
        return tmp_path

    return write


LAYOUTS = [
    ("{camera}/{n}.jpg", False, False),
    ("{camera}_{serial}.jpg", False, True),
    ("{serial}.jpg", True, False),
]


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize(
    "cameras",
    [
        (*CAMERAS, "rear"),
        (*CAMERAS, "center_depth"),
        ("front", "front_left", "front_right", "rear_left"),
        ("frontCenter", "frontLeft", "frontRight"),
        ("CentralRGB", "LeftRGB", "RightRGB"),
        ("middle", "left", "right"),
    ],
)
def test_camera_name_variants_are_recognized(
    write_cameras, import_log, read_image_ids, cameras, layout
):
    dataset = import_log(write_cameras(cameras, *layout), side_cameras_m=0.5, **SCALE_OPTIONS)
    for index, camera in enumerate(("centre", "left", "right")):
        assert read_image_ids(dataset, camera) == [12 * index + n for n in range(12)]


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("cameras", [("cam0", "cam1"), ("left", "right"), ("rgb", "rgb_left")])
def test_cameras_without_a_centre_name_are_rejected(write_cameras, import_log, cameras, layout):
    with pytest.raises(DataError, match="several cameras"):
        import_log(write_cameras(cameras, *layout), **SCALE_OPTIONS)


@pytest.mark.parametrize("cameras", [("left",), ("front", "rear")])
def test_camera_column_without_side_cameras_selects_one_camera(
    write_cameras, import_log, read_image_ids, cameras
):
    dataset = import_log(write_cameras(cameras, "{serial}.jpg", True), **SCALE_OPTIONS)
    assert read_image_ids(dataset) == list(range(12))


@pytest.mark.parametrize("camera_index", range(3))
def test_interleaved_cameras_are_paired_despite_a_missing_row(
    write_cameras, import_log, read_image_ids, camera_index
):
    path = write_cameras(CAMERAS, "{camera}_{serial}.jpg", missing=[(3, camera_index)])
    dataset = import_log(path, side_cameras_m=0.5, **SCALE_OPTIONS)
    assert read_image_ids(dataset, "right") == [24 + n for n in range(12) if n != 3]


def test_shuffled_cameras_without_common_names_are_rejected(write_cameras, import_log):
    path = write_cameras(CAMERAS, "{camera}_{serial}.jpg") / "log.csv"
    header, *lines = path.read_text().splitlines(keepends=True)
    random.Random(0).shuffle(lines)
    path.write_text("".join([header, *lines]))
    with pytest.raises(DataError, match="several cameras"):
        import_log(path, **SCALE_OPTIONS)
