import json
import shutil

import cv2
import numpy as np
import pytest

from drive_il import load_policy, open_dataset
from drive_il.cli.main import main
from drive_il.config.loading import build_settings, list_config_names, read_config

RUN_FILES = {"job.json", "config.yaml", "policy.safetensors", "metrics.json", "logs"}
RUN_FILES |= {"report.html", "drive.mp4"}
# Every setting that these configs change is overridden by the tiny config.
SIZE_ONLY_CONFIGS = {"default", "quick"}
OVAL = "data/tracks/oval.yaml"


def read_metrics(run):
    return json.loads((run / "metrics.json").read_text())


def read_weights(run):
    return (run / "policy.safetensors").read_bytes()


@pytest.fixture(scope="module")
def customized_run(repository_root, tiny_config_path, tmp_path_factory):
    """A run at night, on two fixed tracks, with true side cameras."""
    directory = tmp_path_factory.mktemp("customized")
    flags = "--night=1", "--side_views.mode=recorded", "--track", "racetrack", OVAL
    with pytest.MonkeyPatch.context() as monkeypatch:
        monkeypatch.chdir(repository_root)
        monkeypatch.setattr("drive_il.pipeline.run.write_report", lambda *_: None)
        assert main(["run", f"--config={tiny_config_path}", *flags, f"--out={directory}"]) == 0
    return directory


def test_run_writes_its_files_and_metrics(simulated_run):
    assert {path.name for path in simulated_run.iterdir()} == RUN_FILES | {"datasets"}
    metrics = read_metrics(simulated_run)
    assert (metrics["km"], metrics["tracks_trained_on"]) == (0.4, 0)
    assert metrics["interventions"] > 0 < metrics["mean_abs_offset_m"]
    assert list(metrics["suites"]) == ["standard", "highway-env"]
    assert (metrics["expert_labels"], metrics["gradient_steps"]) == (600, 30)


def test_saved_policy_is_that_of_the_selected_round(simulated_run):
    """A policy records the tracks of the datasets that it was trained on."""
    metrics = read_metrics(simulated_run)
    datasets = [open_dataset(simulated_run / path) for path in metrics["datasets"]]
    tracks = [set(dataset.labels["track"].tolist()) for dataset in datasets]
    assert tracks[1] - tracks[0]
    expected = set().union(*tracks[: metrics["selected_round"] + 1])
    assert load_policy(simulated_run).trained_tracks == expected


@pytest.mark.usefixtures("no_report_or_video")
def test_saved_config_reproduces_the_run_unless_the_seed_changes(
    simulated_run, run_command, tmp_path
):
    command = "run", "--config", simulated_run / "config.yaml"
    metrics = run_command(*command, "--out", tmp_path / "same")
    assert read_weights(tmp_path / "same") == read_weights(simulated_run)
    assert metrics | {"seconds": 0} == read_metrics(simulated_run) | {"seconds": 0}
    run_command(*command, "--seed", 1, "--out", tmp_path / "reseeded")
    assert read_weights(tmp_path / "reseeded") != read_weights(simulated_run)


@pytest.mark.parametrize("name", sorted(SIZE_ONLY_CONFIGS))
def test_size_only_configs_shrink_to_the_tiny_run(name, tiny_config_path):
    """So the `simulated_run` fixture is their reduced run."""
    tiny = read_config(tiny_config_path)
    assert build_settings(read_config(name), tiny) == build_settings(tiny)


@pytest.mark.parametrize("name", sorted(set(list_config_names()) - SIZE_ONLY_CONFIGS - {"hard"}))
def test_named_configs_run_at_reduced_size(name, tiny_config_path, tmp_path, capsys):
    """The `hard_run` fixture is the reduced run of `hard`."""
    flags = "--config", name, "--config", str(tiny_config_path), "--train.batch_size=16"
    steps = "--train.steps=2", "--dagger.steps=2"
    distances = "--km=0.05", "--eval.laps=0.01", "--dagger.validation_km=0.02"
    sizes = "--frames=64", "--dagger.frames=16", *steps, *distances
    assert main(["run", *flags, *sizes, "--out", str(tmp_path)]) == 0
    summary = capsys.readouterr().out
    assert f"km of {build_settings(read_config(name)).sim.suite}" in summary
    assert str(tmp_path / "report.html") in summary


def test_collect_train_and_dagger_in_sequence_equal_run(
    simulated_run, run_command, tiny_config_path, tmp_path, monkeypatch, request
):
    config, cloned = ("--config", tiny_config_path), tmp_path / "cloned"
    monkeypatch.chdir(tmp_path)
    assert run_command("collect", "--frames=400", "--device=cpu", "--out=demos")["frames"] == 400
    trained = run_command("train", *config, "--data", "demos", "--out", "cloned")
    assert {path.name for path in cloned.iterdir()} == RUN_FILES

    monkeypatch.chdir(simulated_run)
    request.getfixturevalue("no_report_or_video")
    improved = run_command("dagger", "--policy", cloned, *config, "--out", tmp_path / "improved")
    assert trained["rounds"][0] == read_metrics(simulated_run)["rounds"][0]
    assert improved["rounds"][1] == read_metrics(simulated_run)["rounds"][1]
    assert read_weights(tmp_path / "improved") == read_weights(simulated_run)


@pytest.mark.usefixtures("no_report_or_video")
def test_dagger_on_a_moved_run_reuses_its_datasets_and_samples_new_tracks(
    simulated_run, run_command, tmp_path
):
    moved = shutil.copytree(simulated_run, tmp_path / "moved")
    metrics = run_command("dagger", "--policy", moved, "--out", tmp_path / "out")
    datasets = [open_dataset(tmp_path / "out" / path) for path in metrics["datasets"]]
    assert [len(dataset) for dataset in datasets] == [400, 200, 200]
    assert datasets[0].path.is_relative_to(moved)
    assert not set(datasets[1].labels["track"]) & set(datasets[2].labels["track"])


@pytest.mark.usefixtures("no_report_or_video")
def test_train_uses_the_camera_of_its_datasets(
    run_command, run_rejected_command, tiny_config_path, tmp_path, monkeypatch
):
    monkeypatch.chdir(tmp_path)
    for seed in (0, 1):
        run_command("collect", "--frames=50", "--camera.width=64", "--seed", seed, "--out", seed)
    metrics = run_command("train", "--config", tiny_config_path, "--data", 0, 1, "--out", "run")
    assert metrics["expert_labels"] == 100
    assert load_policy("run").camera.width == 64
    message = run_rejected_command("run", "--data", 0, "--camera.width", 128, "--out", "rejected")
    assert "camera.width is 128, but the data's camera has 64" in message


def test_eval_reproduces_the_runs_score_and_writes_nothing(simulated_run, run_command):
    mtimes = {path: path.stat().st_mtime_ns for path in simulated_run.rglob("*")}
    command = "eval", simulated_run, "--eval.pushes=0"
    score = run_command(*command, "--km", 0.4, "--device", "cpu")
    assert score == {"suite": "standard", **read_metrics(simulated_run)["suites"]["standard"]}
    assert run_command(*command, "--suite", "calm", "--km", 0.4) != score | {"suite": "calm"}
    racetrack_score = run_command(*command, "--suite", "highway-env", "--km", 0.2)
    assert racetrack_score["km"] == pytest.approx(0.2, abs=0.01)
    assert {path: path.stat().st_mtime_ns for path in simulated_run.rglob("*")} == mtimes


@pytest.mark.parametrize(
    ("flags", "expected"),
    [
        ([], "standard (night 1)"),
        (["--suite", "standard"], "standard"),
        (["--suite", "hard", "--gust_rad", 0], "hard (gust_rad 0)"),
    ],
)
def test_eval_inherits_the_training_conditions_unless_a_suite_is_specified(
    customized_run, run_command, flags, expected
):
    assert read_metrics(customized_run)["suite"] == "standard (night 1)"
    score = run_command("eval", customized_run, "--eval.pushes=0", "--km=0.02", *flags)
    assert score["suite"] == expected


def test_eval_on_hard_prints_the_breakdown_and_the_critical_push(hard_run, capsys):
    assert main(["eval", str(hard_run), "--km", "1", "--eval.pushes", "4", "--device", "cpu"]) == 0
    text, metrics = capsys.readouterr().out, read_metrics(hard_run)
    assert f"{metrics['critical_push_m']:.2f} m" in text
    assert text.split()[:2] == ["Suite", metrics["suite"]] == ["Suite", "hard"]
    assert "(" not in text.splitlines()[0]  # the training conditions are not inherited
    assert metrics["by_condition"]
    assert all(f"\n{condition} " in text for condition in metrics["by_condition"])


def test_true_side_cameras_are_recorded_in_every_round_and_trained_on(customized_run):
    paths = read_metrics(customized_run)["datasets"]
    assert [open_dataset(customized_run / path).side_cameras_m for path in paths] == [0.8, 0.8]
    assert load_policy(customized_run).window.mask[-1].all()


def test_evaluation_counts_the_tracks_that_were_trained_on(
    customized_run, repository_root, run_command, monkeypatch
):
    monkeypatch.chdir(repository_root)
    scores = read_metrics(customized_run)["suites"].values()
    assert [score["tracks_trained_on"] for score in scores] == [0, 1]
    score = run_command("eval", customized_run, "--eval.pushes=0", "--km=0.1", "--track", OVAL, 4)
    assert score["tracks_trained_on"] == 1
    saved_tracks = build_settings(read_config(customized_run / "config.yaml")).sim.tracks
    assert saved_tracks == ("racetrack", str(repository_root / OVAL))


def test_inspect_counts_frames_and_never_overwrites_its_contact_sheet(
    dataset, run_command, tmp_path, monkeypatch
):
    monkeypatch.chdir(tmp_path)
    first, second = run_command("inspect", dataset.path), run_command("inspect", dataset.path)
    assert first["frames"] == sum(first["histogram"]["counts"]) == 1200
    assert first["steering_std"] == pytest.approx(np.std(dataset.steering))
    assert first["contact_sheet"] != second["contact_sheet"]
    assert cv2.imread(first["contact_sheet"]).std() > 20
