import shutil
import subprocess
import sys

import numpy as np
import pytest

from drive_il.runtime.errors import ConfigError, DataError, InputError

ANGLES = [0, 11.5, -22.5, 45]
SCALE_OPTIONS = {"full_lock": 45, "positive": "right"}


@pytest.fixture
def write_table(tmp_path, write_image):
    def write(header, row, name="log.csv", directory=""):
        for n in range(4):
            write_image(tmp_path / directory / f"{n}.jpg", n)
        lines = (row.format(n=n, a=a, c=str(a).replace(".", ",")) for n, a in enumerate(ANGLES))
        (tmp_path / name).write_text("\n".join([header, *lines, ""]))
        return tmp_path / name

    return write


@pytest.mark.parametrize(
    "row",
    [
        "{n}.jpg {a:f}",
        "{n}.jpg {a:f},2018-07-01 17:09:44:{n}50",
        "{n}.jpg;{c};2018-07-01 17:09:44:{n}50",
        "{n}.jpg\t{c}",
    ],
)
def test_sullychen_format_is_imported(write_table, import_log, read_image_ids, row):
    path = write_table("", row, "data.txt")
    with pytest.raises(ConfigError, match=r"--full-lock.*degrees of the steering wheel"):
        import_log(path.parent)
    dataset = import_log(path.parent, full_lock=450)
    assert (dataset.log.format, read_image_ids(dataset)) == ("sullychen", [0, 1, 2, 3])
    assert dataset.steering == pytest.approx(np.divide(ANGLES, 450))
    assert dataset.labels["time_s"][-1] == pytest.approx(0.3 if "2018" in row else 0.15, abs=1e-5)


@pytest.mark.parametrize(
    ("header", "row", "options"),
    [
        ("", "{n}.jpg,{a}", {}),
        ("", "{a} {n}.jpg", {}),
        ("file,gas,steer\n# lap 1, steering by gamepad", "{n}.jpg,1,{a}", {}),
        ('"image","gas","steering"', '"{n}","{n}.jpg",1,{a}', {}),
        ("image,steering,center_offset", "{n}.jpg,{a},", {}),
        ("My drive\n\nID;File;Steering Angle", "{n};{n}.JPG;{c}", {}),
        ("# file|angle|gas", "C:\\old\\{n}.jpg|{a}|1", {}),
        ("bild,gas,lenkung", "{n}.jpg,1,{a}", {"steering_column": "Lenkung"}),
        ("file,steer,note", '{n}.jpg,{a},"a left,\n\nthen a ""right""\n"', {}),
        ('"the\nnote";file;steer', '"wet;\n3";{n}.jpg;{c}', {}),
        ('A 7" car\nfile,steer,note', '{n}.jpg,{a},5" gap', {}),
        ("file,steer,note", '{n}.jpg,{a},"never closed', {}),
        ("", "7,{n}.jpg,{a},2", {"steering_column": 3}),
        ("mask,photo,steer", "3.jpg,{n}.jpg,{a}", {"image_column": "photo"}),
    ],
)
def test_table_variants_are_imported(write_table, import_log, read_image_ids, header, row, options):
    dataset = import_log(write_table(header, row), **SCALE_OPTIONS, **options)
    assert read_image_ids(dataset) == [0, 1, 2, 3]
    assert dataset.steering == pytest.approx(np.divide(ANGLES, 45))


def test_truncated_angle_is_skipped(write_table, import_log):
    path = write_table("", "{n}.jpg {a:f}", "data.txt")
    path.write_text(path.read_text()[:-9])
    assert import_log(path, full_lock=450).log.skipped == {"damaged records": 1}


def test_sign_offset_time_and_speed_are_converted(write_table, import_log):
    path = write_table("timestamp,file,steer,v", "17{n}00000000,{n}.jpg,{a},36")
    options = {"positive": "left", "straight": 5, "speed_column": "v", "speed_unit": "km/h"}
    dataset = import_log(path, full_lock=50, **options)
    assert dataset.steering == pytest.approx([0.1, -0.13, 0.55, -0.8])
    assert dataset.labels["time_s"] == pytest.approx([0, 0.1, 0.2, 0.3])
    assert (dataset.labels["speed_mps"].tolist(), dataset.log.speed_assumed) == ([10] * 4, False)


@pytest.mark.parametrize(
    ("header", "row", "options", "cause"),
    [
        ("file,steer", "{n}.jpg,{a}", {}, r"--full-lock.*--positive"),
        ("file,steer", "{n}.jpg,{a}", {"full_lock": 45}, "--positive"),
        (
            "file,steer",
            "{n}.jpg,{a}",
            SCALE_OPTIONS | {"full_lock": 20},
            "line 4: the steering is -22.5",
        ),
        ("file,steer", "{n}.jpg,{c}", SCALE_OPTIONS, "line 3: '11,5' may be two columns"),
        ("file,a,b", "{n}.jpg,{a},1", SCALE_OPTIONS, "--steering-column: 'file', 'a', 'b'"),
        ("file,throttle", "{n}.jpg,{a}", SCALE_OPTIONS, "--steering-column"),
        ("file,yaw_angle,wheel", "{n}.jpg,1,{a}", SCALE_OPTIONS, "--steering-column"),
        ("Track 1, steering log", "{n}.jpg,1.5,{a}", SCALE_OPTIONS, "--steering-column"),
        ("center,steering,throttle", "{n}.jpg,{a},1", {}, "--full-lock"),
        ("file,a", "{n}.jpg,{a}", SCALE_OPTIONS | {"steering_column": "b"}, "no unique column 'b'"),
        (
            "file;steer",
            "{n}.jpg;1,500",
            SCALE_OPTIONS | {"full_lock": 2000},
            "decimals or thousands",
        ),
        ("file,steer", "{n}.png,{a}", SCALE_OPTIONS, "missing images: 4"),
        ("file,steer", "9{n},{a}", SCALE_OPTIONS, "is not a log: found 'log.csv'"),
        ("file,steer", "{n}.jpg,{a}", SCALE_OPTIONS | {"camera": {"width": 64}}, "images have 48"),
        ("file,steer", "{n}.jpg,{a}", SCALE_OPTIONS | {"format": "donkey"}, "has the format table"),
    ],
)
def test_ambiguous_or_invalid_table_is_rejected(
    write_table, import_log, header, row, options, cause
):
    with pytest.raises(InputError, match=cause):
        import_log(write_table(header, row), **options)


@pytest.mark.parametrize(
    ("lines", "cause"),
    [
        ("file,steer 0.jpg,1.0 1.jpg,0.5,2.0", "line 3: there are more columns"),
        ("file,steer, 0.jpg,1.0, 1.jpg,0.5,2.0", "line 3: there are more columns"),
        ("file,gas,steer 0.jpg,0.5,1.0 1,1.jpg,0.5,2.0", "line 3: there are more columns"),
        ("file,gas,steer,v 0.jpg,0.5,1.0,9 1.jpg,2.0,9 2.jpg,2.0,9", "damaged records: 2"),
        ("file,steer,note 0.jpg,1.0, 1.jpg,0.5,2.0,", "line 3: there are more columns"),
        ("file,gas,steer,brake,by 0.jpg,0.5,1.0,0.0,me 1.jpg,2.0,0.0,me", "damaged records: 1"),
        ('time,file,steer 900,0.jpg,1.0 "1,000",1.jpg,1.0', "line 3: the time '1,000' has"),
        ("time;file;steer 999.900;0.jpg;1 1.000.000;1.jpg;1", "'1.000.000' has thousands"),
    ],
)
def test_layout_change_within_a_table_is_rejected(write_table, import_log, lines, cause):
    (path := write_table("", "")).write_text(lines.replace(" ", "\n") + "\n")
    with pytest.raises(DataError, match=cause):
        import_log(path, **SCALE_OPTIONS)


@pytest.mark.parametrize(
    ("lines", "options"),
    [
        ("file,gas,steer 0.jpg,0.5,1.0,42 1.jpg,0.5,2.0 2.jpg,0.5,3.0", {}),
        ("file,gas,steer 0.jpg,0.5,1.0, 1.jpg,0.5,2.0 2.jpg,0.5,3.0,", {}),
        ("file,steer,v 0.jpg,1.0,9.5 1.jpg,2.0,9.5,cat 2.jpg,3.0,9.5", {}),
        ("file,steer,v 0.jpg,1.0 1.jpg,2.0,9.5 2.jpg,3.0", {}),
        ("0.jpg,1.0,9.5 1.jpg,2.0, 2.jpg,3.0,9.5", {"steering_column": 2}),
    ],
)
def test_ragged_rows_with_a_fixed_steering_column_are_imported(
    write_table, import_log, lines, options
):
    (path := write_table("", "")).write_text(lines.replace(" ", "\n") + "\n")
    assert import_log(path, **SCALE_OPTIONS, **options).steering * 45 == pytest.approx([1, 2, 3])


@pytest.mark.parametrize("time", ["1.234.{n}00", "12.{n}00", '"1,700,000,000,{n}00"', "1,{n}"])
def test_time_separators_and_optional_notes_are_accepted(write_table, import_log, time):
    path = write_table("time;file;gas;steer", time + ";{n}.jpg;1;{c}")
    path.write_text(path.read_text().replace("11,5", "11,5;a cat"))
    dataset = import_log(path, **SCALE_OPTIONS)
    assert dataset.steering == pytest.approx(np.divide(ANGLES, 45))
    assert dataset.labels["time_s"] == pytest.approx([0, 0.1, 0.2, 0.3])
    assert dataset.log.skipped == {}


@pytest.mark.parametrize(
    ("name", "options", "expected_mps"),
    [
        ("Speed", {"speed_unit": "km/h"}, 10),
        ("Speed", {"speed_mps": 7}, 7),
        ("speed (km/h)", {}, 10),
        ("speed_mps", {}, 36),
        ("Velocity [mph]", {}, 16.09344),
        ("v_kph", {"speed_column": "v_kph"}, 10),
    ],
)
def test_speed_column_is_converted_to_mps(write_table, import_log, name, options, expected_mps):
    dataset = import_log(
        write_table(f"file,steer,{name}", "{n}.jpg,{a},36"), **SCALE_OPTIONS, **options
    )
    assert dataset.labels["speed_mps"] == pytest.approx(expected_mps)


@pytest.mark.parametrize(
    ("header", "options", "cause"),
    [
        ("file,steer,Speed", {}, "line 2: the speed is '36', and its unit is not known"),
        ("file,steer,x", {"speed_unit": "mph"}, "--speed-unit is given, but no speed"),
        ("file,steer,speed", {"speed_unit": "mph", "speed_mps": 3}, "--speed-mps replaces"),
        ("file,steer,x", {"side_cameras_m": 0.5}, "has no side images"),
        ("file,steer,x", {"left_column": "x"}, "need a --side-cameras-m"),
        ("file,steer,x", {"left_column": "x", "side_cameras_m": 1}, "4 of 4 rows lack"),
        ("file,steer,x", {"time_column": "x"}, "does not hold the times"),
    ],
)
def test_inapplicable_option_is_rejected(write_table, import_log, header, options, cause):
    with pytest.raises(InputError, match=cause):
        import_log(write_table(header, "{n}.jpg,{a},36"), **SCALE_OPTIONS, **options)


def test_duplicate_rows_are_dropped_and_must_agree(write_table, import_log, read_image_ids):
    path = write_table("file,steer", "{n}.jpg,{a}\n{n}.jpg,{a}")
    dataset = import_log(path, **SCALE_OPTIONS)
    assert (read_image_ids(dataset), dataset.log.skipped) == ([0, 1, 2, 3], {"repeated rows": 4})
    path.write_text(path.read_text() + "1.jpg,-5\n")
    with pytest.raises(DataError, match=r"line 10: 1.jpg has the steering -5, but 11.5 at line 4"):
        import_log(path, **SCALE_OPTIONS)


def test_second_log_in_the_directory_is_rejected(write_table, import_log, tmp_path):
    path = write_table("", "{n}.jpg {a:f}", "data.txt")
    shutil.copy(path, tmp_path / "backup.txt")
    assert len(import_log(tmp_path, **SCALE_OPTIONS)) == 4
    write_table("file,steer", "{n}.jpg,{a}", "day2/log.csv", directory="day2")
    with pytest.raises(DataError, match=r"holds 2 logs \(data.txt, day2/log.csv\)"):
        import_log(tmp_path, **SCALE_OPTIONS)
    assert len(import_log(path, **SCALE_OPTIONS)) == 4


def test_missing_image_is_not_resolved_in_another_directory(
    write_table, import_log, write_image, read_image_ids, tmp_path
):
    path = write_table("file,steer", "day/{n}.jpg,{a}", directory="day")
    (tmp_path / "day/0.jpg").rename(tmp_path / "0.jpg")
    assert read_image_ids(import_log(path, **SCALE_OPTIONS)) == [1, 2, 3]
    path.write_text("/old/monday/0.jpg,1\n/old/tuesday/0.jpg,2\n")
    with pytest.raises(DataError, match="images of one name in '/old/monday' and '/old/tuesday'"):
        import_log(path, **SCALE_OPTIONS)


def test_import_command_does_not_load_torch(write_table, tmp_path):
    arguments = ["import", str(write_table("", "{n}.jpg,{a}")), "--out", str(tmp_path / "out")]
    arguments += ["--full-lock=45", "--positive=left"]
    script = (
        "import sys; from drive_il.cli.main import main; "
        f"sys.exit(main({arguments}) or 'torch' in sys.modules)"
    )
    assert subprocess.run([sys.executable, "-c", script], capture_output=True).returncode == 0


@pytest.mark.parametrize("header", ["speed_mps", "GPS speed (m/s)", "current_speed_mps"])
def test_drive_at_standstill_keeps_its_recorded_speed(tmp_path, write_image, import_log, header):
    lines = [f"image,steering,time,{header}"]
    for index in range(8):
        write_image(tmp_path / f"{index}.jpg", index)
        lines.append(f"{index}.jpg,0.5,{index / 10 + 100 * (index > 3)},{4 * (index > 3)}")
    (tmp_path / "log.csv").write_text("\n".join(lines) + "\n")
    dataset = import_log(tmp_path, full_lock=1, positive="right")
    assert dataset.labels["speed_mps"].tolist() == [0] * 4 + [4] * 4
