"""Each directory in `stored/` is a tiny run or study, written by the release of that format."""

import numpy as np
import pytest

from drive_il import load_policy, open_dataset
from drive_il.config.loading import build_settings, read_run_config

SHORT_EVALUATION = (
    *("--km=0.01", "--eval.laps=0.01", "--dagger.validation_km=0.01"),
    *("--eval.pushes=0", "--eval.diagnosis_frames=0"),
)


@pytest.fixture
def stored_directory(repository_root):
    return repository_root / "tests/stored"


def test_version_1_reproduces_its_release(stored_directory):
    dataset = open_dataset(stored_directory / "version-1/datasets/demonstrations")
    assert dataset.frames(slice(None)).sum() == 3833408
    assert dataset.steering[[0, 5, 23]] == pytest.approx(
        [0.0375006, 0.1668657, 0.3623677], abs=1e-6
    )
    steering, uncertainty = load_policy(stored_directory / "version-1").predict(
        dataset.frames([0, 5, 23])
    )
    assert steering == pytest.approx([-0.0840775, 0.2682899, 0.3129978], abs=1e-5)
    assert np.allclose(uncertainty, 0.05)


def test_version_2_reproduces_its_release(stored_directory):
    dataset = open_dataset(stored_directory / "version-2/datasets/demonstrations")
    assert dataset.frames(slice(None), "left").sum() == 1345922
    assert dataset.steering.sum() == pytest.approx(2.3056035)
    steering = load_policy(stored_directory / "version-2").steer(dataset.frames([0, 5, 10]))
    assert steering == pytest.approx([0.0930814, 0.2050982, -0.0517525], abs=1e-5)


def test_version_3_reproduces_its_release(stored_directory):
    dataset = open_dataset(stored_directory / "version-3/datasets/demonstrations")
    recording = open_dataset(stored_directory / "version-3/recording")  # its frames, saved as a log
    assert dataset.frames(slice(None)).sum() == 1342586
    assert np.array_equal(recording.frames(slice(None)), dataset.frames(slice(None)))
    assert np.array_equal(recording.steering, dataset.steering)
    steering = load_policy(stored_directory / "version-3").steer(dataset.frames([0, 5, 10]))
    assert steering == pytest.approx([-0.0817327, 0.2290730, -0.0387226], abs=1e-5)


@pytest.mark.parametrize(
    ("name", "label_count"), [("version-1", 24 + 16 + 16), ("version-2", 32), ("version-3", 32)]
)
def test_old_run_can_be_evaluated_and_continued(
    stored_directory, run_command, disable_report, tmp_path, name, label_count
):
    run = stored_directory / name
    assert run_command("eval", run, "--eval.pushes=0", "--km=0.4")["km"] == 0.4
    if name != "version-1":  # the report is tested with the oldest format
        disable_report()
    metrics = run_command("dagger", "--policy", run, *SHORT_EVALUATION, "--out", tmp_path)
    assert metrics["expert_labels"] == label_count


@pytest.mark.parametrize("name", ["version-1", "version-2", "version-3"])
def test_old_run_keeps_its_optimizer(stored_directory, name):
    assert build_settings(read_run_config(stored_directory / name)).train.optimizer == "adamw"


def test_old_dataset_has_offline_metrics_but_no_redrive(
    stored_directory, tiny_config_path, run_command, disable_report, tmp_path
):
    disable_report()
    data, run = ("--data", stored_directory / "version-1/datasets/demonstrations"), tmp_path / "run"
    run_command("train", *data, "--config", tiny_config_path, *SHORT_EVALUATION, "--out", run)
    metrics = run_command("eval", run, *data, "--out", tmp_path / "plot.png")
    assert metrics["offline"]["frames"] == 3
    assert "older format" in metrics["why_no_redrive"]


def test_old_trial_reproduces_its_intervention_count(stored_directory, run_command):
    (run,) = stored_directory.glob("study-1/runs/*")
    interventions = run_command("eval", run, "--eval.pushes=0", "--km=0.4")["interventions"]
    assert interventions == pytest.approx(22, abs=1)  # frames differ slightly between releases
