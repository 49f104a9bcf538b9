import hashlib
import shutil

import cv2
import numpy as np
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from drive_il import open_dataset, side_view
from drive_il.runtime.errors import DataError

CAMERAS = ("center", "left", "right")
STEERING = [0, -0.05, 0.1744773, 1, -1, 1.266877e-05, 0, 0.35, -0.6500001, 0, 0.2, 0]
SPEED_MPH = 24.89605
FIXED_CAMERA = {"camera": {"pitch_deg": 8.5}}  # skips calibration on these blank images


def format_image_name(camera, n):
    return f"{camera}_2020_06_08_05_01_{10 + n // 10}_{n % 10}00.jpg"


def create_rows(prefix="IMG/", steering=STEERING):
    return [
        [
            *(prefix + format_image_name(c, n) for c in CAMERAS),
            f"{value:.7G}",
            "0.5",
            "0",
            f"{SPEED_MPH}",
        ]
        for n, value in enumerate(steering)
    ]


def format_table(table, separator=",", end="\n"):
    return "".join(separator.join(row) + end for row in table)


def use_decimal_commas(table):
    return [[*row[:3], *(cell.replace(".", ",") for cell in row[3:])] for row in table]


HEADER = ["center", "left", "right", "steering", "throttle", "brake", "speed"]
VARIANTS = {
    "clean": format_table(create_rows()),
    "header": format_table([HEADER, *create_rows()], ", ", "\r\n"),
    "title": "\ufeffLap 1, wet\n\n"
    + format_table([[h.upper() for h in HEADER], [""] * 7, *create_rows()]),
    "steering title": "Steering data, lake track\n" + format_table(create_rows()),
    "note": format_table([HEADER, *create_rows()[:3]])
    + "# lap 2, steering by mouse\n"
    + format_table(create_rows()[3:]),
    "old mac": format_table(create_rows(), end="\r"),
    "windows": format_table(create_rows("C:\\Users\\Doe, J\\Masaüstü\\img\\")),
    "elsewhere": format_table(create_rows("/home/someone/data/IMG/")),
    "bare names": format_table(create_rows("")),
    "semicolons": "sep=;\n" + format_table(use_decimal_commas(create_rows()), ";"),
    "tabs": format_table(create_rows(), "\t"),
    "spaced commas": format_table(use_decimal_commas(create_rows()), ", "),
    "bare commas": format_table(use_decimal_commas(create_rows())),
    "quoted commas": format_table(
        [[f'"{cell}"' for cell in row] for row in use_decimal_commas(create_rows())]
    ),
    "one cell": format_table([[f'"{",".join(row)}"'] for row in create_rows()]),
    "true minus": format_table(create_rows()).replace(",-", ",−"),
    "appended": format_table([HEADER, *create_rows()[:6]])
    + format_table([HEADER, *use_decimal_commas(create_rows("D:/x/IMG/"))[6:]], ";"),
    "added midway": format_table(
        [*create_rows()[:5], *([*row, "7", "1:2:3"] for row in create_rows()[5:])]
    ),
    "indexed": format_table([[str(n), *row] for n, row in enumerate([HEADER, *create_rows()])]),
    "rearranged": format_table([row[::-1] for row in [HEADER, *create_rows()]]),
    "left first": format_table([[r[1], r[0], *r[2:]] for r in create_rows()]),
    "sides swapped": format_table([[r[0], r[2], r[1], *r[3:]] for r in create_rows()]),
    "sides swapped under a header": format_table(
        [HEADER, *([r[0], r[2], r[1], *r[3:]] for r in create_rows())]
    ),
    "a row for each camera": format_table(
        [
            ["image", "steering", "throttle", "speed"],
            *([r[n], r[3], r[4], r[6]] for r in create_rows() for n in (1, 0, 2)),
        ]
    ),
    "sorted": format_table(sorted(create_rows(), key=lambda row: float(row[3]))),
    "no line end": format_table(create_rows()).rstrip(),
}


@pytest.fixture
def write_log(tmp_path, write_image):
    for n in range(len(STEERING)):
        for side, camera in enumerate(CAMERAS):
            write_image(tmp_path / "IMG" / format_image_name(camera, n), n + 12 * side)

    def write(content, encoding="utf-8"):
        (tmp_path / "driving_log.csv").write_text(content, encoding, newline="")
        return tmp_path

    return write


@pytest.mark.parametrize(
    ("variant", "encoding"),
    [*((variant, "utf-8") for variant in VARIANTS), ("tabs", "utf-16"), ("windows", "cp1252")],
)
def test_every_variant_gives_the_same_dataset(
    write_log, import_log, read_image_ids, variant, encoding
):
    dataset = import_log(write_log(VARIANTS[variant], encoding), **FIXED_CAMERA)
    assert (dataset.log.format, dataset.log.skipped) == ("udacity", {})
    assert dataset.steering == pytest.approx(STEERING, rel=1e-6)
    assert dataset.labels["speed_mps"] == pytest.approx(SPEED_MPH * 1609.344 / 3600)
    assert dataset.labels["time_s"] == pytest.approx(np.arange(12) / 10, abs=1e-5)
    image_ids = [read_image_ids(dataset, camera) for camera in ("centre", "left", "right")]
    assert image_ids == np.arange(36).reshape(3, 12).tolist()


@settings(suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(
    st.lists(
        st.tuples(
            *[st.sampled_from([0, 1, 0.1, 0.05, 0.25])] * 3, st.sampled_from([0, 9, 1.5, 30.19])
        ),
        min_size=1,
        max_size=3,
    )
)
def test_unquoted_decimal_commas_are_parsed_correctly_or_rejected(write_log, import_log, controls):
    table = [
        [*row[:3], *map(str, values)] for row, values in zip(create_rows(), controls, strict=False)
    ]
    try:
        dataset = import_log(write_log(format_table(use_decimal_commas(table))), **FIXED_CAMERA)
    except DataError as error:
        assert "line" in str(error) and "decimal marks" in str(error)
    else:
        assert dataset.steering == pytest.approx([values[0] for values in controls])


@pytest.mark.parametrize(
    ("controls", "cause"),
    [
        ("0,1,0,0,9", "commas are both separators and decimal marks"),
        ("#VALUE!,0,0,9.5", "the steering is '#VALUE!'"),
        ("12.5,0,0,9.5", "the steering is 12.5, but full lock is 1"),
    ],
)
def test_invalid_row_is_rejected_with_its_line_number(
    write_log, run_rejected_command, tmp_path, controls, cause
):
    table = create_rows()
    table[2][3:] = [controls]
    assert f"line 3: {cause}" in run_rejected_command(
        "import", write_log(format_table(table)), "--out", tmp_path / "out"
    )
    assert not list(tmp_path.glob("out/*"))


@pytest.mark.parametrize(
    ("columns", "steering", "cause"),
    [
        (
            (4, 3, 5, 6),
            STEERING,
            "line 2: column 5 should be the throttle, from 0 to 1, but is -0.05",
        ),
        ((4, 5, 3, 6), STEERING, "line 2: column 6 should be the brake"),
        ((4, 3, 5, 6), np.abs(STEERING), "column 4 should be the steering, but is never negative"),
    ],
)
def test_permuted_controls_require_the_steering_column(
    write_log, import_log, columns, steering, cause
):
    path = write_log(
        format_table(
            [[*row[:3], *(row[n] for n in columns)] for row in create_rows(steering=steering)]
        )
    )
    with pytest.raises(DataError, match=cause):
        import_log(path)
    dataset = import_log(path, steering_column=4 + columns.index(3), **FIXED_CAMERA)
    assert dataset.steering == pytest.approx(steering, rel=1e-6)
    assert dataset.labels["speed_mps"] == pytest.approx(SPEED_MPH * 0.44704)


def test_column_inserted_before_the_steering_column_is_rejected(write_log, import_log):
    table = [*create_rows()[:6], *([*row[:3], "0.5", *row[3:]] for row in create_rows()[6:])]
    with pytest.raises(DataError, match="line 7: there are more columns"):
        import_log(write_log(format_table(table)), steering_column=4)


def test_damaged_records_are_skipped_and_counted_by_reason(
    write_log, import_log, read_image_ids, write_image
):
    lines = format_table(create_rows()).splitlines(keepends=True)
    directory = write_log("".join(lines[:4]) + "\0" * 300 + "".join(lines[5:])[:-14])
    paths = [directory / "IMG" / format_image_name("center", n) for n in range(12)]
    paths[0].unlink()
    paths[1].write_bytes(b"")
    paths[2].write_bytes(paths[2].read_bytes()[:-5])
    write_image(paths[3], 3, size=(32, 50))
    (directory / "IMG" / format_image_name("left", 6)).unlink()

    def hash_files():
        return {p: hashlib.sha256(p.read_bytes()).digest() for p in directory.rglob("*.*")}

    before = hash_files()
    with pytest.raises(DataError, match=r"7 of 12 records are lost .*missing images: 2"):
        import_log(directory)
    dataset = import_log(directory, max_lost=1, **FIXED_CAMERA)
    assert read_image_ids(dataset) == [5, 7, 8, 9, 10]
    assert dataset.log.skipped == {
        "damaged records": 2,
        "missing images": 2,
        "empty images": 1,
        "cut or unreadable images": 1,
        "images of another size": 1,
    }
    assert hash_files() == before


def test_log_without_side_images_imports_the_centre_camera(write_log, import_log):
    directory = write_log(VARIANTS["clean"])
    for path in directory.glob("IMG/left*"):
        path.unlink()
    dataset = import_log(directory)
    assert (len(dataset), dataset.side_cameras_m) == (12, 0)
    assert "12 rows lack" in dataset.log.notes[0]


@pytest.mark.parametrize("filler", ["", "0", "None"])
def test_placeholder_side_columns_are_ignored(write_log, import_log, filler):
    dataset = import_log(
        write_log(format_table([HEADER, *([r[0], filler, filler, *r[3:]] for r in create_rows())]))
    )
    assert (dataset.steering.tolist(), dataset.side_cameras_m) == (pytest.approx(STEERING), 0)


def test_drive_appended_to_a_truncated_row_is_recovered(write_log, import_log, read_image_ids):
    dataset = import_log(
        write_log(format_table(create_rows()[:3])[:-8] + format_table(create_rows()[3:])),
        **FIXED_CAMERA,
    )
    assert read_image_ids(dataset) == [0, 1, *range(3, 12)]
    assert dataset.log.skipped == {"damaged records": 1}
    assert dataset.steering == pytest.approx(np.delete(STEERING, 2))


def test_numbers_split_by_a_spreadsheet_are_rejected(write_log, import_log):
    with pytest.raises(DataError, match="line 1: a spreadsheet seems to have split"):
        import_log(write_log(VARIANTS["bare commas"].replace(",", ";")))


def test_pause_starts_a_new_drive(write_log, import_log, write_image):
    directory = write_log(
        VARIANTS["clean"]
        + format_table([[f"IMG/{format_image_name(c, 400)}" for c in CAMERAS] + ["0"] * 4])
    )
    for camera in CAMERAS:
        write_image(directory / "IMG" / format_image_name(camera, 400), 0)
    assert import_log(directory, **FIXED_CAMERA).labels["drive"].tolist() == [0] * 12 + [1]


def test_frames_match_opencv_after_the_log_is_deleted(udacity_log, run_command, tmp_path):
    shutil.copytree(udacity_log, tmp_path / "log")
    assert run_command("import", tmp_path / "log", "--out", tmp_path / "data")["frames"] == 300
    shutil.rmtree(tmp_path / "log")
    dataset = open_dataset(tmp_path / "data")
    frames = np.array([cv2.imread(str(p))[..., ::-1] for p in sorted(udacity_log.glob("IMG/c*"))])
    for index in (7, [3, -1, 3], slice(5, 20, 7), [], dataset.steering > 0.2):
        assert np.array_equal(dataset.frames(index), frames[index])


def test_height_and_pitch_are_fitted_to_the_side_cameras(recording):
    """The log was rendered at 1.6 m and 12°; the format's defaults are 1.3 m and 8.5°."""
    camera = recording.camera
    assert camera.height_m == pytest.approx(1.6, rel=0.01)
    assert camera.pitch_deg == pytest.approx(12, abs=0.2)
    centre, left = (recording.frames(slice(0, None, 10), side) for side in ("centre", "left"))
    road = np.s_[:, 30:64, 40:120]
    warped = side_view(centre, camera, -0.815)[road].astype(int)
    assert abs(warped - left[road]).mean() < 0.45 * abs(centre.astype(int) - left)[road].mean()


def test_swapped_cameras_are_rejected_and_overrides_disable_calibration(
    udacity_log, import_log, tmp_path
):
    table = [line.split(",") for line in (udacity_log / "driving_log.csv").read_text().split()]
    (tmp_path / "IMG").mkdir()
    for row in table:
        for link, target in zip(row, (row[0], row[2], row[1]), strict=False):
            (tmp_path / link).symlink_to(udacity_log / target)
    (tmp_path / "swapped.csv").write_text(format_table(table))
    with pytest.raises(DataError, match="left images are taken from the right"):
        import_log(tmp_path / "swapped.csv")
    corrected = import_log(tmp_path / "swapped.csv", left_column=3, right_column=2)
    assert corrected.camera.height_m == pytest.approx(1.6, rel=0.01)
    camera = import_log(udacity_log, camera={"height_m": 2, "crop_bottom": 3}).camera
    assert (camera.height_m, camera.pitch_deg, camera.crop_bottom) == (2, 8.5, 3)


@pytest.mark.parametrize(
    ("cells", "steering_column"), [("-0.5,20,0,0.8", 4), ("20,-0.5,0.8,0", 5), ("0.8,0,20,-0.5", 7)]
)
def test_the_speed_is_found_among_permuted_columns(
    tmp_path, write_image, import_log, cells, steering_column
):
    names = [f"{camera}_2020_01_01_00_00_00_000.jpg" for camera in ("center", "left", "right")]
    for path in names:
        write_image(tmp_path / path, 0)
    (tmp_path / "driving_log.csv").write_text(f"{','.join(names)},{cells}\n")
    labels = import_log(tmp_path, steering_column=steering_column, **FIXED_CAMERA).labels
    assert (labels["steering"][0], labels["speed_mps"][0]) == pytest.approx((-0.5, 8.9408))
