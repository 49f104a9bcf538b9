"""A run directory: damaged outputs are detected, and the user's files are never deleted."""

import json
import shutil

import pytest
from hypothesis import given
from hypothesis import strategies as st

from drive_il import InputError
from drive_il.config.loading import build_settings, read_config, read_run_config, write_settings
from drive_il.runtime.errors import ConfigError, DataError
from drive_il.storage.dataset_files import DATASET_FILES
from drive_il.storage.files import require_new_file, write_text
from drive_il.storage.run_config import read_job
from drive_il.storage.run_directory import list_run_files, read_metrics


@pytest.fixture
def run_copy(simulated_run, tmp_path):
    return shutil.copytree(simulated_run, tmp_path / "run")


def create_files(directory, names):
    for name in names:
        (directory / name).parent.mkdir(parents=True, exist_ok=True)
        (directory / name).write_text("content")


def read_files(directory):
    return {path: path.read_bytes() for path in directory.rglob("*") if path.is_file()}


def test_lists_of_output_files_are_complete(simulated_run, recording):
    paths = {path for path in simulated_run.rglob("*") if path.is_file()}
    log_paths = paths - set(list_run_files(simulated_run, 1))
    assert log_paths == set(simulated_run.glob("logs/*/version_0/*"))
    assert {path.parent.parent.name for path in log_paths} == {"cloning", "round-1", "driving"}
    assert {path.name for path in recording.path.iterdir()} <= {"job.json", *DATASET_FILES}


def test_resume_deletes_no_user_files(run_copy, run_command, tmp_path):
    user_files = [
        *("notes/mine.partial", "notes/config.yaml.partial", "x.partial", "y.partial/a.txt"),
        *("datasets/x.partial", "datasets/round-1/x.partial", "datasets/mine/frames.npy.partial"),
        *("checkpoints/mine.pt", "checkpoints/round-9.safetensors", "frames.npy.partial"),
        *("logs/notes.txt", "logs/x.partial", "logs/cloning/version_0/metrics.csv.partial"),
    ]
    stale_paths = [
        *("report.html.partial", "policy.safetensors.partial"),
        *("datasets/round-1/frames.npy.partial", "datasets/round-1/checksums.npy.partial"),
        *("checkpoints/cloning.safetensors", "checkpoints/round-1.safetensors.partial"),
    ]
    create_files(run_copy, user_files + stale_paths)
    (run_copy / "drive.mp4.partial").symlink_to(run_copy / "x.partial")
    run_command("run", "--out", run_copy, "--resume")
    assert [name for name in user_files + stale_paths if (run_copy / name).exists()] == user_files
    assert (run_copy / "drive.mp4.partial").is_symlink()


def test_resume_of_a_finished_run_changes_no_file(run_copy, run_command):
    expected = read_files(run_copy)
    run_command("run", "--out", run_copy, "--resume")
    assert read_files(run_copy) == expected


def test_collect_deletes_no_user_files(run_command, tmp_path):
    expected = run_command(*(arguments := ("collect", "--frames=8", "--out", tmp_path, "--resume")))
    (tmp_path / "dataset.json").rename(tmp_path / "dataset.json.partial")
    create_files(tmp_path, ["frames.npy.partial", "mine.npy.partial"])
    assert run_command(*arguments) == expected
    assert [path.name for path in tmp_path.glob("*.partial")] == ["mine.npy.partial"]


def test_round_without_labels_deletes_no_user_files_or_logs(
    tiny_config_path, run_command, disable_report, tmp_path
):
    unreachable = "--dagger.takeover_offset_m=1", "--dagger.takeover_heading_rad=1.5"
    options = "--dagger.method=takeover", "--dagger.frames=1", "--sim.cars=1", *unreachable
    sizes = "--frames=40", "--train.steps=2", "--dagger.validation_km=0.01", "--km=0.01"
    arguments = (
        "run",
        "--config",
        tiny_config_path,
        *options,
        *sizes,
        "--eval.laps=0.01",
        "--out",
        tmp_path,
    )
    assert run_command(*arguments)["rounds"][1]["labels_spent"] == 0
    assert not (tmp_path / "datasets/round-1").exists()
    (tmp_path / "metrics.json").unlink()
    create_files(tmp_path, ["datasets/round-1/notes.txt", "logs/driving/version_1/metrics.csv"])
    disable_report()
    old_logs = read_files(tmp_path / "logs")
    run_command(*arguments, "--resume")
    assert old_logs.items() < read_files(tmp_path / "logs").items()
    assert [path.name for path in tmp_path.glob("datasets/round-1/*")] == ["notes.txt"]


def test_symbolic_link_is_never_replaced(tmp_path):
    (link := tmp_path / "a.csv").symlink_to("unmounted/a.csv")
    with pytest.raises(ConfigError, match="exists already"):
        require_new_file(link)
    with pytest.raises(DataError, match="symbolic link"):
        write_text(link, "text")
    assert link.is_symlink()


@pytest.mark.parametrize("name", ["new", "version-1", "version-2", "version-3", "study-1/runs/*"])
def test_config_truncated_at_any_line_is_rejected(repository_root, tmp_path, name):
    path = tmp_path / "config.yaml"
    if name == "new":
        write_settings(build_settings(), path)
    else:
        shutil.copy(next(repository_root.glob(f"tests/stored/{name}/config.yaml")), path)
    assert read_run_config(tmp_path)["seed"] == 0
    lines = path.read_bytes().splitlines(keepends=True)
    for content in [*(b"".join(lines[:n]) for n in range(len(lines))), b"".join(lines)[:-3]]:
        path.write_bytes(content)
        with pytest.raises(InputError, match=r"config\.yaml"):
            read_run_config(tmp_path)


@pytest.mark.parametrize(
    ("name", "read_file"),
    [("config.yaml", read_run_config), ("metrics.json", read_metrics), ("job.json", read_job)],
)
@given(data=st.data())
def test_damage_is_rejected_or_harmless(simulated_run, tmp_path_factory, name, read_file, data):
    content, directory = (simulated_run / name).read_bytes(), tmp_path_factory.mktemp("damaged")
    index = data.draw(st.integers(0, len(content) - 1))
    patch = data.draw(st.sampled_from([None, b"\0" * 64, b"7", b" ", b"#"]))
    tail = patch + content[index + len(patch) :] if patch else b""
    (directory / name).write_bytes(content[:index] + tail)
    try:
        actual = dict(read_file(directory))
    except InputError as error:
        assert name in str(error)
    else:
        assert actual | {"seconds": 0} == dict(read_file(simulated_run)) | {"seconds": 0}


def test_every_command_rejects_a_truncated_config(run_copy, run_rejected_command, tmp_path):
    path, output_option = run_copy / "config.yaml", ("--out", tmp_path / "out")
    path.write_text(path.read_text().partition("train:")[0])
    for arguments in (
        ("eval", run_copy),
        ("dagger", "--policy", run_copy, *output_option),
        ("run", "--init", run_copy, *output_option),
        ("run", "--config", path, *output_option),
    ):
        assert "config.yaml is damaged" in run_rejected_command(*arguments)


def test_copy_of_the_config_may_be_edited(simulated_run, tmp_path):
    text = (simulated_run / "config.yaml").read_text().replace("seed: 0", "seed: 5")
    (tmp_path / "config.yaml").write_text(text)
    assert build_settings(read_config(tmp_path / "config.yaml")).seed == 5


def test_old_config_is_compared_with_its_job(repository_root, tmp_path):
    run = shutil.copytree(repository_root / "tests/stored/version-3", tmp_path / "run")
    path = run / "config.yaml"
    path.write_text(path.read_text().replace("seed: 0", "seed: 8"))
    with pytest.raises(DataError, match=r"seed is 0 in job\.json"):
        read_run_config(run)


@pytest.mark.parametrize("key", ["suites", "checksum"])
def test_metrics_that_lack_a_key_are_rejected(run_copy, run_rejected_command, key):
    metrics = json.loads((run_copy / "metrics.json").read_text())
    del metrics[key]
    (run_copy / "metrics.json").write_text(json.dumps(metrics))
    assert "metrics.json is damaged" in run_rejected_command("run", "--out", run_copy, "--resume")
