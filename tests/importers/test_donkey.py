import json
import shutil

import numpy as np
import pytest

from drive_il.runtime.errors import DataError


def format_record(n, **overrides):
    values = {
        "_index": n,
        "_timestamp_ms": 1000 + 40 * n,
        "cam/image_array": f"{n}_cam.jpg",
        "user/angle": n / 20 - 0.5,
        "user/mode": "user",
        "user/throttle": 0.5,
    }
    return json.dumps(values | overrides)


@pytest.fixture
def write_tub(tmp_path, write_image):
    def write(*catalogs, record_count=20, deleted=()):
        for n in range(20):
            write_image(tmp_path / "tub/images" / f"{n}_cam.jpg", n)
        names = [f"catalog_{n}.catalog" for n in range(len(catalogs))]
        for name, catalog in zip(names, catalogs, strict=True):
            (tmp_path / "tub" / name).write_text(catalog)
        metadata = {"paths": names, "current_index": record_count, "deleted_indexes": list(deleted)}
        (tmp_path / "tub/manifest.json").write_text("[]\n[]\n{}\n{}\n" + json.dumps(metadata))
        return tmp_path / "tub"

    return write


def test_catalogs_are_read_in_numeric_order_from_any_source_path(
    write_tub, import_log, read_image_ids
):
    directory = write_tub(*(format_record(n) + "\n" for n in range(20)))
    (directory / "._catalog_0.catalog").write_bytes(b"\0\5\26\7 Mac OS X")
    for source in (directory, directory.parent, directory / "manifest.json"):
        dataset = import_log(source)
        assert (read_image_ids(dataset), dataset.log.skipped) == (list(range(20)), {})
    assert dataset.steering == pytest.approx([n / 20 - 0.5 for n in range(20)])
    assert dataset.labels["time_s"][-1] == pytest.approx(19 * 0.04)


def test_deletions_follow_the_index_when_lines_are_lost(write_tub, import_log, read_image_ids):
    lines = [format_record(n) + "\n" for n in range(20)]
    lines[2:5] = ["\0" * 400]
    dataset = import_log(write_tub("".join(lines)[:-30], "", deleted=[3, 10]))
    assert read_image_ids(dataset) == [0, 1, 5, 6, 7, 8, 9, *range(11, 19)]
    expected = {"damaged records": 3, "deleted records": 2, "empty or missing catalogs": 1}
    assert dataset.log.skipped == expected


def test_autopilot_records_are_skipped_but_not_counted_as_lost(
    write_tub, import_log, read_image_ids
):
    modes = ["user"] * 4 + ["local", "local_angle"] * 8
    lines = (format_record(n, **{"user/mode": mode}) for n, mode in enumerate(modes))
    dataset = import_log(write_tub("\n".join(lines).replace("user/angle", "user/steering")))
    assert read_image_ids(dataset) == [0, 1, 2, 3]
    assert dataset.log.skipped == {"frames that a model drove": 16}


def test_implausible_times_fall_back_to_the_default_rate(write_tub, import_log):
    dataset = import_log(
        write_tub("\n".join(format_record(n, _timestamp_ms=3 * n) for n in range(20)))
    )
    assert dataset.labels["time_s"][-1] == pytest.approx(19 / 20)
    assert any("20 frames a second" in note for note in dataset.log.notes)


def test_tub_with_a_corrupt_manifest_is_rejected(write_tub, import_log):
    (directory := write_tub(format_record(0))).joinpath("manifest.json").write_text("[]\n[]\n{")
    with pytest.raises(DataError, match="the deleted records are unknown"):
        import_log(directory)


def test_version_1_tub_is_imported(tmp_path, write_image, import_log, read_image_ids):
    for n in {*range(1, 13)} - {5}:
        write_image(tmp_path / f"{n}_cam.jpg", n)
        (tmp_path / f"record_{n}.json").write_text(format_record(n) if n != 3 else "{" + "\0" * 101)
    (tmp_path / "exclude.json").write_text("[8]")
    dataset = import_log(tmp_path)
    assert read_image_ids(dataset) == [1, 2, 4, 6, 7, 9, 10, 11, 12]
    assert dataset.log.skipped == {"damaged records": 1, "deleted records": 2}


def test_nested_tubs_are_separate_drives(write_tub, import_log, read_image_ids, tmp_path):
    for name, indices in (("tub_10", range(8, 12)), ("tub_2", range(3, 8))):
        write_tub("\n".join(map(format_record, indices)), record_count=0).rename(tmp_path / name)
    outer = write_tub("\n".join(map(format_record, range(3))), record_count=3)
    for name in ("tub_10", "tub_2"):
        (tmp_path / name).rename(outer / name)
    dataset = import_log(outer)
    assert read_image_ids(dataset) == list(range(12))
    assert dataset.labels["drive"].tolist() == [0] * 3 + [1] * 5 + [2] * 4
    assert read_image_ids(import_log(outer / "manifest.json")) == [0, 1, 2]


@pytest.mark.parametrize("options", [{}, {"rate_hz": 10}])
@pytest.mark.parametrize(
    "overrides",
    [
        lambda n: {"_session_id": f"day_{n // 12}"},
        lambda n: {"_timestamp_ms": 40 * n + 10**8 * (n // 12)},
        lambda n: {"_timestamp_ms": 3 * n + 10**8 * (n // 12)},
        lambda n: {
            "_timestamp_ms": None,
            "timestamp": f"2019-01-0{1 + n // 12} 12:00:{n / 25:06.3f}",
        },
    ],
    ids=["session id", "times", "times of a conversion", "dates"],
)
def test_sessions_are_separate_drives(write_tub, import_log, overrides, options):
    dataset = import_log(
        write_tub("\n".join(format_record(n, **overrides(n)) for n in range(20))), **options
    )
    assert dataset.labels["drive"].tolist() == [0] * 12 + [1] * 8
    if options:
        assert np.diff(dataset.labels["time_s"][:12]) == pytest.approx(0.1)


@pytest.mark.parametrize("key", ["enc/speed", "pos/speed"])
def test_recorded_speed_is_used_unless_overridden(write_tub, import_log, key):
    coasting = {"user/throttle": 0}
    path = write_tub("\n".join(format_record(n, **{key: n / 4}, **coasting) for n in range(20)))
    dataset = import_log(path)
    assert dataset.labels["speed_mps"].tolist() == [n / 4 for n in range(20)]
    assert not dataset.log.speed_assumed
    assert import_log(path, speed_unit="km/h").labels["speed_mps"][18] == pytest.approx(1.25)
    assert import_log(path, speed_mps=2).labels["speed_mps"].tolist() == [0] + [2] * 19


def test_constant_zero_odometer_is_ignored(write_tub, import_log):
    lines = (format_record(n, **{"enc/speed": 0, "user/throttle": n // 2}) for n in range(20))
    dataset = import_log(write_tub("\n".join(lines)))
    assert dataset.labels["speed_mps"].tolist() == [0, 0] + [1.5] * 18
    assert dataset.log.speed_assumed


def test_directory_of_several_tubs_gives_separate_drives(write_tub, import_log, tmp_path):
    write_tub("\n".join(map(format_record, range(4)))).rename(tmp_path / "first")
    write_tub("\n".join(format_record(n, **{"user/throttle": n / 4}) for n in range(3)))
    dataset = import_log(tmp_path, max_lost=1)
    assert dataset.labels["drive"].tolist() == [0] * 4 + [1] * 3
    assert dataset.throttle.tolist() == [0.5] * 4 + [0, 0.25, 0.5]


def test_symlink_to_a_nested_tub_adds_no_frames(write_tub, import_log, read_image_ids):
    directory = write_tub("\n".join(format_record(n) for n in range(20)))
    shutil.copytree(directory, directory.with_name("copy")).rename(directory / "tub_1")
    (directory / "latest").symlink_to("tub_1")
    assert read_image_ids(import_log(directory)) == 2 * list(range(20))


def test_session_without_times_uses_the_rate_of_other_sessions(write_tub, import_log):
    lines = [format_record(n, _session_id="a") for n in range(16)]
    lines += [format_record(n, _session_id="b", _timestamp_ms=None) for n in range(16, 20)]
    assert np.diff(import_log(write_tub("\n".join(lines))).labels["time_s"][16:]) == pytest.approx(
        0.04
    )
