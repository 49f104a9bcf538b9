import av
import numpy as np
import pytest

from drive_il.deployment.sources import open_source
from drive_il.runtime.errors import ConfigError, DataError

ALL_FRAMES = list(range(20))


def write_video(path, image_ids=ALL_FRAMES):
    """Write 10 frames a second, in the colours of `write_image`."""
    with av.open(path, "w") as file:
        stream = file.add_stream("png", 10, width=48, height=32, pix_fmt="rgb24")
        for image_id in image_ids:
            pixels = np.full((32, 48, 3), (5 * image_id, 100, 0), np.uint8)
            file.mux(stream.encode(av.VideoFrame.from_ndarray(pixels)))
        file.mux(stream.encode())
    return path


def write_table(path, header, rows):
    path.write_text("\n".join([header, *rows, ""]))
    return path


@pytest.mark.parametrize(
    ("header", "format_row", "steps", "options", "expected"),
    [
        ("frame,steer", lambda n: f"{n},{n / 100}", range(20), {}, ALL_FRAMES),
        ("fps;10\nFrame;Steer", lambda n: f"{n + 1};0,{n:02d}", range(20), {}, ALL_FRAMES),
        ("frame,steer", lambda n: f"{n},{n / 100}", range(4, 12, 2), {}, [4, 6, 8, 10]),
        (
            "n,steer",
            lambda n: f"{n + 70},{n / 100}",
            [3, 4],
            {"frame_column": "n", "first_frame": 70},
            [3, 4],
        ),
        ("steering", lambda n: f"{n / 100}", range(20), {}, ALL_FRAMES),
        ("", lambda n: f"{n / 100}", range(20), {}, ALL_FRAMES),
        ("time,steer", lambda n: f"{n / 10},{n / 100}", range(3, 13, 3), {}, list(range(3, 13))),
        ("t,steer", lambda n: f"{n * 25},{n / 400}", range(78), {}, ALL_FRAMES),
        ("time,steer", lambda n: f"{17e11 + n * 50},{n / 200}", range(39), {}, ALL_FRAMES),
        (
            "time_ms,steer",
            lambda n: f"{9000 + n * 50},{n / 200}",
            range(-30, 70),
            {"video_start": 9000},
            ALL_FRAMES,
        ),
    ],
)
def test_labels_match_their_frames(
    import_ids, tmp_path, header, format_row, steps, options, expected
):
    video = write_video(tmp_path / "drive.mov")
    table = write_table(tmp_path / "labels.csv", header, map(format_row, steps))
    for source in (tmp_path, table, video):
        assert import_ids(source, **options) == expected


@pytest.mark.parametrize(
    ("header", "format_row", "cause"),
    [
        ("steer", lambda n: f"{n / 100}", "has 7 rows, but drive.mov has 20 frames"),
        ("time,steer", lambda n: f"{17e8 + n},0.1", "on different clocks; give --video-start"),
        ("frame,steer", lambda n: f"{10 * n},0.1", "rows without a video frame: 5"),
        ("frame,a,b", lambda n: f"{n},0.1,0.2", "give --steering-column"),
    ],
)
def test_table_that_cannot_be_aligned_is_rejected(import_ids, tmp_path, header, format_row, cause):
    write_video(tmp_path / "drive.mov")
    write_table(tmp_path / "labels.csv", header, map(format_row, range(7)))
    with pytest.raises(DataError, match=cause):
        import_ids(tmp_path)


def test_missing_first_label_does_not_shift_the_times(import_ids, tmp_path):
    write_video(tmp_path / "drive.mov")
    rows = (f"{17e8 + n / 20},{n / 200 if n > 1 else ''}" for n in range(39))
    assert import_ids(write_table(tmp_path / "labels.csv", "time,steer", rows)) == ALL_FRAMES[1:]


def test_videos_are_paired_with_their_tables_by_number(import_ids, tmp_path):
    for number, image_ids in ((1, [1, 2, 3]), (2, [7, 8])):
        write_video(tmp_path / f"out-video-{number}.mov", image_ids)
        write_table(tmp_path / f"out-key-{number}.csv", "angle", (f"{n / 100}" for n in image_ids))
        write_table(tmp_path / f"out-btn-{number}.csv", "btn,gear", ["1,1"] * len(image_ids))
    assert import_ids(tmp_path) == [1, 2, 3, 7, 8]
    assert import_ids(tmp_path / "out-video-2.mov") == [7, 8]
    with open_source(tmp_path) as source:
        assert [frame.name for frame in source.frames][2:4] == [
            "out-video-1.mov#2",
            "out-video-2.mov#0",
        ]


def test_one_of_two_videos_can_be_named(import_ids, tmp_path):
    write_video(tmp_path / "raw.mov", [1, 2, 3])
    write_video(tmp_path / "overlay.mov", [9, 9, 9])
    table = write_table(tmp_path / "labels.csv", "angle", ["0.01", "0.02", "0.03"])
    with pytest.raises(ConfigError, match=r"ambiguous among overlay\.mov, raw\.mov"):
        import_ids(tmp_path)
    assert import_ids(tmp_path / "raw.mov") == import_ids(table, video="raw.mov") == [1, 2, 3]


def test_video_option_applies_only_to_a_video(import_ids, write_log, tmp_path):
    with pytest.raises(ConfigError, match="--first-frame does not apply"):
        import_ids(write_log(tmp_path / "log.csv", range(3)), first_frame=1)
