import io
import shutil
import tarfile
import zipfile

import pytest

import drive_il
from drive_il.deployment.sources import open_source
from drive_il.importers import archives
from drive_il.runtime.errors import DataError

SCALE_OPTIONS = {"full_lock": 1, "positive": "right"}


@pytest.fixture(autouse=True)
def temporary_directory(tmp_path_factory, monkeypatch):
    """Checks that every import, also a failed one, deletes its temporary files."""
    directory = tmp_path_factory.mktemp("temporary")
    monkeypatch.setattr("tempfile.tempdir", str(directory))
    yield directory
    assert list(directory.iterdir()) == []


@pytest.fixture
def write_archive(tmp_path, write_log):
    def write(kind, name="log"):
        write_log(tmp_path / "content/a/b/c/d/drive/log.csv", range(4))
        return tmp_path / shutil.make_archive(tmp_path / name, kind, tmp_path / "content")

    return write


def add_tar_member(path, name, content=b"", **fields):
    with tarfile.open(path, "a") as archive:
        member = tarfile.TarInfo(name)
        member.size = len(content)
        for field, value in fields.items():
            setattr(member, field, value)
        archive.addfile(member, io.BytesIO(content))


@pytest.mark.parametrize("kind", ["zip", "tar", "gztar", "bztar", "xztar"])
def test_archive_is_imported_unless_truncated(write_archive, import_ids, kind):
    path = write_archive(kind)
    assert import_ids(path) == import_ids(path / "a/b/c/d/drive/log.csv") == [0, 1, 2, 3]
    with open_source(path) as source:
        assert [frame.name for frame in source.frames] == [f"IMG/{n}.png" for n in range(4)]
    content = path.read_bytes()
    path.write_bytes(content[: len(content.rstrip(b"\0")) - 20])
    with pytest.raises(DataError, match="is damaged or incomplete"):
        import_ids(path)


def test_directory_of_archives_gives_separate_drives(write_archive, import_log, tmp_path):
    write_archive("zip", "logs/monday")
    write_archive("gztar", "logs/tuesday")
    dataset = import_log(tmp_path / "logs", **SCALE_OPTIONS)
    assert dataset.labels["drive"].tolist() == [0] * 4 + [1] * 4


def test_import_from_an_archive_can_be_resumed(write_archive, tmp_path):
    path = write_archive("zip")
    drive_il.import_log(path, tmp_path / "out", **SCALE_OPTIONS)
    assert len(drive_il.import_log(path, tmp_path / "out", resume=True)) == 4


def test_error_names_the_path_in_the_archive(write_archive, import_log):
    with pytest.raises(DataError, match=r"log.zip/a/b/c/d/drive/log.csv, line 4: the steering"):
        import_log(write_archive("zip"), full_lock=0.01, positive="left")


@pytest.mark.parametrize("name", ["../x.txt", "a/../../x.txt", "..\\x.txt", "{directory}/x.txt"])
@pytest.mark.parametrize("kind", ["zip", "tar"])
def test_path_outside_the_archive_is_rejected(write_archive, import_ids, tmp_path, kind, name):
    path, name = write_archive(kind), name.format(directory=tmp_path)
    if kind == "tar":
        add_tar_member(path, name, b"x")
    else:
        with zipfile.ZipFile(path, "a") as archive:
            archive.writestr(name, "x")
    with pytest.raises(DataError, match="unsafe path"):
        import_ids(path)
    assert not (tmp_path / "x.txt").exists()


def test_links_are_not_created(write_archive, import_log, tmp_path):
    path = write_archive("tar")
    add_tar_member(path, "link", type=tarfile.SYMTYPE, linkname=str(tmp_path))
    add_tar_member(path, "link/x.bin", b"x")
    assert "are ignored: 1." in import_log(path / "a", **SCALE_OPTIONS).log.notes[0]
    assert not (tmp_path / "x.bin").exists()


@pytest.mark.parametrize("kind", ["zip", "gztar"])
def test_limits_are_enforced(write_archive, import_ids, monkeypatch, tmp_path, kind):
    monkeypatch.setattr(archives, "FREE_BYTES", 100_000)
    assert import_ids(write_archive(kind)) == [0, 1, 2, 3]
    (tmp_path / "content/zeros").write_bytes(bytes(4_000_000))
    with pytest.raises(DataError, match="expands beyond its limit"):
        import_ids(write_archive(kind))
    (tmp_path / "content/zeros").unlink()
    monkeypatch.setattr(archives, "MAX_MEMBERS", 3)
    with pytest.raises(DataError, match="limit of 3 members"):
        import_ids(write_archive(kind))


def test_oversized_tar_header_is_rejected(write_archive, import_ids):
    add_tar_member(path := write_archive("tar"), "x", pax_headers={"comment": "x" * 2_000_000})
    with pytest.raises(DataError, match="a header is over the limit"):
        import_ids(path)
