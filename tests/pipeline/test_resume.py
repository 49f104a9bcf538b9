import json
import shutil
from types import SimpleNamespace

import pytest
import torch

import drive_il
from drive_il.cli.main import main
from drive_il.data.dataset import open_dataset
from drive_il.evaluation.critical_push import measure_critical_push
from drive_il.runtime.seeds import Purpose, SeedStream


@pytest.fixture(scope="module")
def stopped_run(tiny_config_path, tmp_path_factory):
    """A run whose training is done, and whose evaluation failed."""
    directory = tmp_path_factory.mktemp("stopped_run")
    with pytest.MonkeyPatch.context() as patch, pytest.raises(ZeroDivisionError):
        patch.setattr("drive_il.pipeline.stages.evaluate_suite", lambda *_: 1 / 0)
        drive_il.run(directory / "run", tiny_config_path)
    return directory / "run"


@pytest.fixture
def unfinished_run(stopped_run, tmp_path):
    return shutil.copytree(stopped_run, tmp_path / "run")


def read_files(directory):
    return {path: path.read_bytes() for path in directory.rglob("*") if path.is_file()}


def truncate_file(path):
    path.write_bytes(path.read_bytes()[:-100])


@pytest.mark.usefixtures("no_report_or_video")
def test_a_moved_run_resumes_with_no_settings_and_then_stays_as_it_is(
    unfinished_run, simulated_run, run_command
):
    metrics = run_command("run", "--out", unfinished_run, "--resume")
    expected = json.loads((simulated_run / "metrics.json").read_text())
    assert metrics | {"seconds": 0} == expected | {"seconds": 0}
    assert not (unfinished_run / "checkpoints").exists()
    before = read_files(unfinished_run)
    assert drive_il.run(unfinished_run, resume=True) == metrics
    assert read_files(unfinished_run) == before


@pytest.mark.parametrize(
    ("damaged_file", "arguments", "cause"),
    [
        (None, ["run"], "give --resume"),
        (None, ["collect", "--resume"], "the work of `drive-il run`"),
        (None, ["run", "--resume", "--train.steps=21"], "started with train.steps 20, not 21"),
        ("datasets/round-1/frames.npy", ["run", "--resume"], "frames.npy is missing or damaged"),
        ("checkpoints/round-1.safetensors", ["run", "--resume"], "is damaged; delete it"),
        ("job.json", ["run", "--resume"], "job.json is damaged"),
    ],
)
def test_a_resume_that_would_be_wrong_is_refused(
    unfinished_run, capsys, damaged_file, arguments, cause
):
    if damaged_file:
        truncate_file(unfinished_run / damaged_file)
    before = read_files(unfinished_run)
    assert main([*arguments, "--out", str(unfinished_run)]) == 2
    assert cause in capsys.readouterr().err.splitlines()[-1]
    assert read_files(unfinished_run) == before


def test_only_a_jobs_own_directory_is_resumed(run_rejected_command, tmp_path):
    (tmp_path / "config.yaml").write_text("seed: 1")
    (tmp_path / "thesis.partial").write_text("mine")
    assert "is not empty" in run_rejected_command("run", "--resume", "--out", tmp_path)
    assert len(read_files(tmp_path)) == 2


def test_a_changed_track_file_is_detected(
    repository_root, run_command, run_rejected_command, tmp_path
):
    track = shutil.copy(repository_root / "data/tracks/oval.yaml", tmp_path / "track.yaml")
    arguments = "collect", "--frames=8", "--track", track, "--out", tmp_path / "data", "--resume"
    assert run_command(*arguments) == run_command(*arguments)
    shutil.copy(repository_root / "data/tracks/chicane.yaml", track)
    assert "track.yaml has changed" in run_rejected_command(*arguments)


def test_an_import_resumes_only_with_its_original_options(
    udacity_log, run_command, run_rejected_command, tmp_path
):
    arguments = "import", udacity_log, "--out", tmp_path, "--resume"
    first = run_command(*arguments, "--wheelbase-m=5")
    (tmp_path / "dataset.json").rename(tmp_path / "dataset.json.partial")
    with pytest.raises(drive_il.InputError, match="is unfinished"):
        open_dataset(tmp_path)
    assert "wheelbase_m 5.0, not 4.0" in run_rejected_command(*arguments, "--wheelbase-m=4")
    assert run_command(*arguments) == first


@pytest.mark.parametrize("changed", ["value", "image"])
def test_a_finished_import_is_not_returned_for_a_changed_log(
    udacity_log, run_command, run_rejected_command, tmp_path, changed
):
    log = shutil.copytree(udacity_log, tmp_path / "log")
    arguments = "import", log, "--out", tmp_path / "data", "--resume"
    assert run_command(*arguments) == run_command(*arguments)
    before, table = read_files(tmp_path / "data"), log / "driving_log.csv"
    if changed == "value":
        table.write_text(table.read_text().replace("22.36936", "22.36937", 1))
    else:
        shutil.copy(*sorted(log.glob("IMG/right*"))[:2])
    line = run_rejected_command(*arguments)
    assert f"{table} has changed" in line if changed == "value" else "images of" in line
    assert read_files(tmp_path / "data") == before


def test_an_unfinished_run_is_reported_as_such(unfinished_run, capsys, run_rejected_command):
    assert main(["eval", str(unfinished_run), "--km=0.01", "--eval.pushes=0"]) == 0
    assert "the run is unfinished" in capsys.readouterr().err
    assert "--resume" in run_rejected_command(
        "dagger", "--policy", unfinished_run, "--out", unfinished_run / "more"
    )


def test_nan_steering_is_never_driven(make_context):
    policy = SimpleNamespace(act=lambda frames, is_reset: torch.full([len(frames)], torch.nan))
    with pytest.raises(drive_il.DivergenceError, match="steering is not finite"):
        measure_critical_push(policy, make_context(), SeedStream(0, Purpose.VALIDATION, "test"), 2)
