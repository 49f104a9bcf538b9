"""Complete studies, in local processes and on a Dask cluster."""

import csv
import json
import os
import shutil
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import pytest
from distributed import Client, LocalCluster

from drive_il.ablation import directory, recordings
from drive_il.ablation.executors import connect_cluster
from drive_il.ablation.trial import MissingRecordingError
from drive_il.cli.main import main

TIMEOUT_S = 300
STUDY = """
base:
  - {config_path}
  - {{dagger.rounds: 0, eval.pushes: 2, threads: 1, camera: {{width: 32, height: 16}}}}
seeds: 2
horizon: {{steps: 20, cars: 4}}
arms:
  centre: {{side_views.mode: none}}
  custom: {{expert: "{code_directory}/expert.py:steer", dagger.rounds: 1}}
"""
# The preflight checks query an expert fewer than 20 times, so these fail only inside a trial.
FAULTY_EXPERTS = """
import itertools, os
calls = itertools.count(1)
def fail(car):
    return 0.0 if next(calls) < 20 else 1 / 0
def crash(car):
    return 0.0 if next(calls) < 20 else os._exit(9)
"""


def read_rows(study_directory):
    return list(csv.DictReader((study_directory / "results.csv").read_text().splitlines()))


def write_expert(code_directory):
    (code_directory / "expert.py").write_text(
        "from study_gain import GAIN\ndef steer(car): return GAIN * car.scripted_steering"
    )
    (code_directory / "study_gain.py").write_text("GAIN = 1")


@pytest.fixture(scope="module")
def study_path(tiny_config_path, tmp_path_factory):
    path = tmp_path_factory.mktemp("study") / "study.yaml"
    write_expert(path.parent)
    path.write_text(STUDY.format(config_path=tiny_config_path, code_directory=path.parent))
    return path


@pytest.fixture(scope="module")
def local_study(study_path):
    output_directory = study_path.with_name("local")
    assert main(["ablate", str(study_path), "--out", str(output_directory), "--jobs", "2"]) == 0
    return output_directory


@pytest.fixture
def study_copy(local_study, tmp_path):
    return shutil.copytree(local_study, tmp_path / "copy")


@pytest.fixture
def stub_figures(monkeypatch):
    """Plotting is most of the time that a report takes."""
    monkeypatch.setattr("drive_il.ablation.report.figures.render_svg", lambda plot: "<svg/>")


def test_results_csv_has_a_row_per_arm_seed_and_suite(local_study, run_command):
    rows = read_rows(local_study)
    assert [(row["arm"], row["seed"], row["suite"]) for row in rows] == [
        (arm, seed, suite)
        for arm in ("centre", "custom")
        for seed in "01"
        for suite in ("standard", "calm")
    ]
    assert {(row["expert_labels"], row["gradient_steps"]) for row in rows} == {("400", "20")}
    assert (local_study / "figures/horizon.svg").is_file()
    assert not (local_study / "datasets.partial").exists()
    flags = "--suite=calm", "--km=0.4", "--eval.pushes=0"
    offset_m = run_command("eval", local_study / rows[1]["run"], *flags)["mean_abs_offset_m"]
    assert offset_m == pytest.approx(float(rows[1]["mean_abs_offset_m"]), rel=0.01)


def test_a_trial_stores_its_logs_and_the_keys_of_earlier_releases(local_study, repository_root):
    stored, rows = repository_root / "tests/stored/study-1", read_rows(local_study)
    assert list(rows[0]) == list(read_rows(stored)[0])
    expected = json.loads(next(stored.glob("runs/*/result.json")).read_text())
    actual = json.loads((local_study / rows[0]["run"] / "result.json").read_text())
    assert list(actual) == [*expected, "checksum"]
    assert list(actual["suites"]["calm"]) == list(expected["suites"]["calm"])
    assert list((local_study / rows[0]["run"]).glob("logs/cloning/*/metrics.csv"))


def test_a_study_of_an_earlier_release_is_readable(repository_root, tmp_path):
    stored = shutil.copytree(repository_root / "tests/stored/study-1", tmp_path / "study")
    directory.check_output_directory(stored, resume=True)
    for row in read_rows(stored):
        result = directory.read_result(stored, row["run"].removeprefix("runs/"))
        for key in ("expert_labels", "interventions", "mean_abs_offset_m", "offline_mae"):
            assert result.get_metric(key, row["suite"]) == float(row[key])


def test_resume_runs_only_new_trials_and_isolates_failures(
    study_path, local_study, study_copy, tmp_path, capsys
):
    partial_run = study_copy / "runs/seed-0-0123456789abcdef.partial"
    (partial_run / "logs/cloning/version_0").mkdir(parents=True)
    (partial_run / "logs/cloning/version_0/metrics.csv").touch()
    (partial_run / "config.yaml.partial").touch()
    (study_copy / "report.html.partial").touch()
    (tmp_path / "faulty.py").write_text(FAULTY_EXPERTS)
    arms = "".join(f"  {n}: {{expert: '{tmp_path}/faulty.py:{n}'}}\n" for n in ("crash", "fail"))
    extended = tmp_path / "extended.yaml"
    extended.write_text(study_path.read_text().replace("centre:", "renamed:") + arms + "  new:\n")

    flags = "--resume", "--seeds=1", "--jobs=1", "--json"
    exit_status = main(["ablate", str(extended), "--out", str(study_copy), *flags])
    summary, rows = json.loads(capsys.readouterr().out), read_rows(study_copy)
    assert (exit_status, summary["ran"], summary["reused"]) == (1, 3, 2)
    crash_message, failure_message = (run["error"] for run in summary["failed"])
    assert "process died" in crash_message
    assert "ZeroDivisionError" in failure_message
    assert [row["status"] for row in rows[::2]] == ["done", "done", "failed", "failed", "done"]
    assert rows[0] == read_rows(local_study)[0] | {"arm": "renamed"}
    assert "2 of 5 runs failed" in (study_copy / "report.html").read_text()
    assert len(list(study_copy.glob("runs/*"))) == 5  # including the trials of seed 1


def test_a_changed_setting_reuses_no_trial(study_path, local_study, run_command):
    def list_done_flags(*flags):
        arguments = "ablate", study_path, "--out", local_study, "--resume", "--dry-run"
        return [run["done"] for run in run_command(*arguments, *flags)["runs"]]

    assert list_done_flags("--seeds", 3) == [True] * 4 + [False] * 2
    assert list_done_flags("--train.learning_rate", 0.001) == [False] * 4


@pytest.mark.usefixtures("stub_figures")
def test_resume_deletes_only_files_that_the_study_wrote(study_path, study_copy, run_command):
    user_files = [
        *("x.partial", "notes/user.partial", "runs/x.partial/a.txt", "datasets.partial/notes.txt"),
        "runs/seed-0-0123456789abcdef.partial/logs/cloning/version_0/notes.txt",
        *("figures/grid-7.svg", "figures/user.svg.partial"),
    ]
    stale_files = [
        *("study.json.partial", "results.csv.partial", "figures/seeds.svg.partial"),
        "datasets.partial/drive-il-ab_cd123/datasets/demonstrations/frames.npy.partial",
    ]
    for name in user_files + stale_files:
        (study_copy / name).parent.mkdir(parents=True, exist_ok=True)
        (study_copy / name).write_text("content")
    assert run_command("ablate", study_path, "--out", study_copy, "--resume")["reused"] == 4
    assert [name for name in user_files + stale_files if (study_copy / name).exists()] == user_files
    assert (study_copy / "figures/horizon.svg").is_file()

    directory.remove_reported_figures(study_copy)
    remaining = {path.name for path in study_copy.glob("figures/*")}
    assert remaining == {"grid-7.svg", "user.svg.partial"}


@pytest.mark.usefixtures("stub_figures")
def test_damaged_study_files_are_rejected(
    study_path, study_copy, run_command, run_rejected_command
):
    arguments = "ablate", study_path, "--out", study_copy, "--resume"
    study_file = study_copy / "study.json"
    study_file.write_text(study_file.read_text().replace("centre", "center"))
    assert "study.json is damaged" in run_rejected_command(*arguments)
    study_file.unlink()
    assert run_command(*arguments)["reused"] == 4

    first, second, *_ = study_copy.glob("runs/*")
    result = json.loads((first / "result.json").read_text())
    (first / "result.json").write_text(json.dumps(result | {"offline_mae": 0}))
    assert "result.json is damaged" in run_rejected_command(*arguments)
    lines = (second / "config.yaml").read_text().splitlines(keepends=True)
    (second / "config.yaml").write_text("".join(lines[:20]))
    assert "config.yaml is damaged" in run_rejected_command("eval", second)


def test_an_occupied_directory_is_rejected(study_path, local_study, run_rejected_command):
    arguments = "ablate", study_path, "--out"
    assert "--resume" in run_rejected_command(*arguments, local_study)
    assert "not empty" in run_rejected_command(*arguments, study_path.parent, "--resume")
    with directory.open_study(local_study):
        assert "locked by another process" in run_rejected_command(
            *arguments, local_study, "--resume"
        )


@contextmanager
def start_dask_worker(address, working_directory, worker_count):
    """Yield a worker process, once the scheduler at `address` has `worker_count` workers."""
    command = [sys.executable, "-m", "dask", "worker", address, "--nthreads=1", "--no-nanny"]
    loopback = ["--host=127.0.0.1", "--no-dashboard", "--dashboard-address=127.0.0.1:0"]
    environment = os.environ | {"TMPDIR": str(working_directory)}
    with subprocess.Popen([*command, *loopback], cwd=working_directory, env=environment) as worker:
        try:
            with Client(address, set_as_default=False) as client:
                client.wait_for_workers(worker_count, timeout=TIMEOUT_S)
            yield worker
        finally:
            worker.kill()


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    """Yield a scheduler's address, and the working directory of its one worker process."""
    worker_directory = tmp_path_factory.mktemp("project")
    options = {"host": "127.0.0.1", "dashboard_address": None, "scheduler_port": 0}
    http = {"dashboard": False, "dashboard_address": "127.0.0.1:0"}
    with (
        LocalCluster(n_workers=0, scheduler_kwargs=http, **options) as scheduler,
        start_dask_worker(scheduler.scheduler_address, worker_directory, 1),
    ):
        yield scheduler.scheduler_address, worker_directory


@pytest.mark.usefixtures("stub_figures")
def test_a_cluster_reproduces_local_results_despite_a_killed_worker(
    cluster, study_path, local_study, run_command, tmp_path, monkeypatch, request
):
    def kill_during_trial(worker):
        deadline = time.monotonic() + TIMEOUT_S
        while not any(tmp_path.glob("drive-il-*/datasets")):
            assert time.monotonic() < deadline
            time.sleep(0.02)
        worker.kill()

    def connect_without_code(*arguments):
        """The trials are packed by now. The workers must not find the expert at its path."""
        for path in study_path.parent.glob("*.py"):
            path.unlink()
        return connect_cluster(*arguments)

    request.addfinalizer(lambda: write_expert(study_path.parent))
    monkeypatch.setattr("drive_il.ablation.runner.connect_cluster", connect_without_code)
    with start_dask_worker(cluster[0], tmp_path, 2) as worker, ThreadPoolExecutor(1) as pool:
        killed = pool.submit(kill_during_trial, worker)
        flags = "--seeds=1", "--scheduler", cluster[0]  # one trial for each worker
        run_command("ablate", study_path, "--out", tmp_path / "study", *flags)
        killed.result()
    expected = [row for row in read_rows(local_study) if row["seed"] == "0"]
    assert read_rows(tmp_path / "study") == expected


def test_a_worker_finds_a_recording_in_its_data_directory(
    cluster, recording, build_recording_trial, run_command, tmp_path
):
    address, worker_directory = cluster
    path = shutil.copytree(recording.path, tmp_path / "clone/data/lake")
    trial = build_recording_trial(path)
    worker_path = shutil.move(path, worker_directory / "data/lake")
    with connect_cluster(address, 1) as submit:
        output = submit(trial).result(TIMEOUT_S)
    assert not list(worker_directory.rglob("recordings"))

    shutil.move(worker_path, path)
    directory.write_result(tmp_path, trial.name, trial.settings, *output)
    assert directory.read_result(tmp_path, trial.name) == output.result
    metrics = run_command("eval", tmp_path / "runs" / trial.name, "--out", tmp_path / "plot.png")
    assert metrics["offline"]["mae"] == pytest.approx(output.result.offline_mae, abs=1e-5)


def test_a_recording_is_sent_once_in_chunks(
    cluster, recording, build_recording_trial, tmp_path, monkeypatch
):
    address, worker_directory = cluster
    path = shutil.copytree(recording.path, tmp_path / "client/data/lake")
    trial = build_recording_trial(path)
    path.parents[1].rename(tmp_path / "hidden")  # only the client finds it, as data/lake
    monkeypatch.chdir(tmp_path / "hidden")
    monkeypatch.setattr(recordings, "CHUNK_BYTES", 500_000)
    with connect_cluster(address, 1) as submit:
        futures = [submit(trial.copy_with(seed=seed)) for seed in (0, 1)]
        assert [future.result(TIMEOUT_S).result.expert_labels for future in futures] == [300, 300]
    (copy,) = worker_directory.rglob("recordings/*")
    assert (copy / "images.npy").read_bytes() == (recording.path / "images.npy").read_bytes()

    shutil.rmtree(copy.parent)
    shutil.rmtree("data")
    error = pytest.raises(MissingRecordingError, match="changed since the study started")
    with connect_cluster(address, 1) as submit, error:
        submit(trial).result(TIMEOUT_S)


def test_modules_and_data_files_are_sent_with_a_trial(cluster, build_code_trial, tmp_path):
    trial = build_code_trial("client")
    with connect_cluster(cluster[0], 1) as submit:
        expected = submit(trial).result(TIMEOUT_S).result.suites
        shutil.rmtree(tmp_path / "client")
        assert submit(trial).result(TIMEOUT_S).result.suites == expected
