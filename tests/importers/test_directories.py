"""Finding the logs in a directory, and a table's images."""

import shutil

import numpy as np
import pytest

from drive_il.deployment.sources import open_source
from drive_il.runtime.errors import ConfigError, DataError

SCALE_OPTIONS = {"full_lock": 1, "positive": "right"}


def test_each_log_has_its_own_drive_and_clock(write_log, import_log, read_image_ids, tmp_path):
    write_log(tmp_path / "day10/log.csv", [5, 6, 7])
    timed = {"row": "IMG/{n}.png,{a},{n}", "header": "file,steer,throttle"}
    write_log(tmp_path / "day2/run/log.csv", [1, 2, 3], **timed)
    dataset = import_log(tmp_path, **SCALE_OPTIONS)
    assert read_image_ids(dataset) == [1, 2, 3, 5, 6, 7]
    assert dataset.labels["drive"].tolist() == [0, 0, 0, 1, 1, 1]
    np.testing.assert_equal(dataset.throttle, [1, 2, 3, *[np.nan] * 3])
    with open_source(tmp_path) as source:
        assert [frame.starts_drive for frame in source.frames] == [True, False, False] * 2


def test_other_tables_beside_the_log_are_ignored(write_log, import_ids, import_log, tmp_path):
    write_log(tmp_path / "merged.csv", range(6))
    write_log(tmp_path / "copy.csv", range(3))
    write_log(tmp_path / "camera.csv", range(6), row="IMG/{n}.png,48,32", header="file,w,h")
    write_log(tmp_path / "submit.csv", [8, 9], row="IMG/{n}.png,0")
    (tmp_path / "steering.csv").write_text("timestamp,angle\n1,0.5\n2,0.6\n")
    (tmp_path / "notes.txt").write_text("See track.png\n")
    assert import_ids(tmp_path) == [0, 1, 2, 3, 4, 5]
    notes = import_log(tmp_path, **SCALE_OPTIONS).log.notes
    assert "submit.csv is not imported: its steering is constant." in notes


def test_tables_that_disagree_are_rejected(write_log, import_ids, tmp_path):
    write_log(tmp_path / "raw.csv", range(4))
    write_log(tmp_path / "smooth.csv", range(4), row="IMG/{n}.png,-{a}")
    with pytest.raises(DataError, match=r"\(smooth.csv, raw.csv\) that differ but share images"):
        import_ids(tmp_path)


def test_a_table_for_each_camera_is_rejected(write_log, import_ids, tmp_path):
    for camera in ("center", "left"):
        write_log(tmp_path / f"{camera}.csv", range(4), camera, camera + "/{n}.png,{a}")
    with pytest.raises(DataError, match="of different cameras"):
        import_ids(tmp_path)


@pytest.mark.parametrize("row", ["{n}.png,{a}", "{n},{a}", "C:\\old\\{n}.png,{a}", "00{n}.0,{a}"])
@pytest.mark.parametrize("directory", ["shots", "data/data", "../images", "../frames/run"])
def test_images_are_found_in_another_directory(write_log, import_ids, tmp_path, row, directory):
    assert import_ids(write_log(tmp_path / "x/log.csv", range(4), directory, row)) == [0, 1, 2, 3]


def test_images_of_an_unrelated_log_are_not_used(write_log, import_ids, tmp_path):
    path = write_log(tmp_path / "x/log.csv", range(4), "../other-images", "{n}.png,{a}")
    with pytest.raises(DataError, match=r"missing images: 4.*--image-directory"):
        import_ids(path)
    assert import_ids(path, image_directory=tmp_path / "other-images") == [0, 1, 2, 3]


def test_ambiguous_image_directory_is_rejected(write_log, write_image, import_ids, tmp_path):
    path = write_log(tmp_path / "log.csv", range(4), "train_set", "{n}.png,{a}")
    for n in range(4):
        write_image(tmp_path / f"test_set/{n}.png", 20)
    with pytest.raises(DataError, match=r"\(test_set, train_set\); give --image-directory"):
        import_ids(path)
    assert import_ids(path.rename(tmp_path / "train.csv")) == [0, 1, 2, 3]


@pytest.mark.parametrize(
    ("row", "options"),
    [
        ("{a},{n}_depth.png;{n}.png", {}),
        ("{a},{n}.png|{n}.pfm", {}),
        ("{a},\"['{n}.png', 'rear_{n}.png']\"", {}),
        ("{a},\"['{n}.png']\"", {}),
        ("{a},x{n}.jpg {n}.png", {"image_match": "png"}),
    ],
)
def test_list_of_images_in_one_cell(write_log, import_ids, tmp_path, row, options):
    path = write_log(tmp_path / "log.csv", range(4), "images", row, "steer,files")
    assert import_ids(path, **options) == [0, 1, 2, 3]
    if options:
        with pytest.raises(ConfigError, match="give --image-match"):
            import_ids(path)


def test_either_of_two_image_sizes_can_be_selected(write_log, write_image, import_ids, tmp_path):
    path = write_log(tmp_path / "log.csv", range(5))
    for n in (3, 4):
        write_image(tmp_path / f"IMG/{n}.png", n, size=(40, 64))
    with pytest.raises(DataError, match=r"48×32 \(3\), 64×40 \(2\); select a size with --camera"):
        import_ids(path)
    assert import_ids(path, camera={"width": 48}) == [0, 1, 2]
    assert import_ids(path, camera={"width": 64, "height": 40}) == [3, 4]


@pytest.mark.parametrize(
    ("names", "message"),
    [
        ([], "found no files"),
        (["a.jpg", "b.jpg"], "found 2 .jpg files such as 'a.jpg'.*--name-pattern"),
        (["drive.mp4"], "put a CSV file beside the video"),
        (["log.h5"], "found 'log.h5'; write its frames"),
        (["log.7z"], "unpack it"),
    ],
)
def test_error_names_what_was_found_and_the_next_step(import_ids, tmp_path, names, message):
    for name in names:
        (tmp_path / name).write_bytes(b"\1")
    with pytest.raises(DataError, match=message):
        import_ids(tmp_path)


def test_predict_reads_a_log_without_its_label_options(write_log, tmp_path):
    write_log(tmp_path / "log.csv", [2, 1, 3], row="IMG/{n}.png,{a},36", header="file,a,speed")
    shutil.move(tmp_path / "IMG/3.png", tmp_path / "plot.png")
    with open_source(tmp_path) as source:
        frames = [(frame.name, frame.pixels is not None) for frame in source.frames]
    assert frames == [("IMG/1.png", True), ("IMG/2.png", True), ("IMG/3.png", False)]
