"""Training and evaluation on recordings, end to end."""

import csv
import json
import shutil

import av
import numpy as np
import pytest
import torch

import drive_il
from drive_il.cli.main import main
from drive_il.data.aggregate import AggregatedDataset
from drive_il.data.splits import split_recording
from drive_il.evaluation.recording import evaluate_recording
from drive_il.evaluation.unseen_frames import select_unseen_segments
from drive_il.pipeline.api import resolve_settings
from drive_il.pipeline.checks import create_initial_policy
from drive_il.policy.storage import save_policy
from drive_il.sim.suites import SUITES

SHORT_RUN_FLAGS = "--train.steps=5", "--eval.video_s=1", "--network.shrink=2"


@pytest.fixture(scope="module")
def metrics(recording_run):
    return json.loads((recording_run / "metrics.json").read_text())


def evaluate_dataset(run, dataset):
    policy = drive_il.load_policy(run)
    segments = select_unseen_segments(policy, [dataset])
    return evaluate_recording(policy, [dataset], segments, SUITES["standard"], 0).to_dict()


def read_log_rows(udacity_log):
    """Return the log's rows, with absolute image paths."""
    text = (udacity_log / "driving_log.csv").read_text().replace("IMG/", f"{udacity_log}/IMG/")
    return text.splitlines(keepends=True)


def test_run_is_evaluated_on_its_held_out_segments(recording_run, recording, metrics):
    held_out = split_recording(recording, 0.2)[1]
    errors = drive_il.load_policy(recording_run).steer(recording.frames(held_out))
    errors -= recording.steering[held_out]
    assert metrics["offline"]["frames"] == 60
    assert metrics["offline"]["rmse"] == pytest.approx(np.sqrt(np.mean(errors**2)), abs=1e-3)
    assert metrics["offline"]["side_camera_agreement"] > 0.85
    assert metrics["km"] == pytest.approx(0.001 * (60 - metrics["tracks"]), rel=1e-4)
    assert metrics["interventions"] < metrics["straight_interventions"]


@pytest.mark.parametrize("has_data_flag", [False, True])
def test_eval_reproduces_the_run(
    recording_run, recording, metrics, run_command, tmp_path, has_data_flag
):
    flags = ["--data", recording.path] if has_data_flag else []
    result = run_command("eval", recording_run, *flags, "--out", tmp_path / "plot.png")
    assert (result["offline"], result["km"]) == (metrics["offline"], metrics["km"])
    assert (tmp_path / "plot.png").read_bytes().startswith(b"\x89PNG")


def test_run_writes_a_report_and_a_video(recording_run):
    page = (recording_run / "report.html").read_text(encoding="utf-8")
    assert "&lt;b&gt;real" in page
    assert "<b>real" not in page
    assert "Always straight" in page
    with av.open(str(recording_run / "drive.mp4")) as video:
        assert sum(1 for _ in video.decode(video=0)) == 10


def test_training_frames_are_recognised_in_another_dataset(
    recording_run, udacity_log, run_command, run_rejected_command, tmp_path
):
    (tmp_path / "start.csv").write_text("".join(read_log_rows(udacity_log)[:30]))
    run_command("import", tmp_path / "start.csv", "--out", tmp_path / "start")
    message = run_rejected_command("eval", recording_run, "--data", tmp_path / "start")
    assert "has trained on all of" in message


def test_simulated_training_tracks_are_excluded(simulated_run, run_command, tmp_path):
    dataset = drive_il.open_dataset(simulated_run / "datasets/demonstrations")
    result = run_command("eval", simulated_run, "--data", dataset.path, "--out", tmp_path / "a.png")
    assert result["offline"]["frames"] == len(AggregatedDataset([dataset]).split(0.1)[1])
    assert "km" in run_command("eval", simulated_run, "--config", simulated_run / "config.yaml")


def test_labels_of_another_car_are_converted(
    recording_run, udacity_log, metrics, run_command, tmp_path
):
    """The same drive, logged by a car whose full lock is 60° instead of 45°."""
    flags = "--wheelbase-m=5", "--wheel-angle-deg=60", f"--full-lock={60 / 45}"
    run_command("import", udacity_log, *flags, "--out", tmp_path / "data")
    result = evaluate_dataset(recording_run, drive_il.open_dataset(tmp_path / "data"))
    assert result["offline"] == pytest.approx(metrics["offline"], abs=1e-5)
    assert result["mean_abs_offset_m"] == pytest.approx(metrics["mean_abs_offset_m"], abs=1e-3)


def test_collapsed_policy_is_reported(recording_run, recording, capsys, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    shutil.copytree(recording_run, "run")
    policy = drive_il.load_policy("run")
    policy.head.linear.weight.data *= 1e-3
    save_policy(policy, tmp_path / "run/policy.safetensors")
    assert main(["eval", "run", "--data", str(recording.path)]) == 0
    assert "has collapsed to a constant" in capsys.readouterr().out
    assert (tmp_path / "run-steering.png").is_file()


def test_policy_ignores_the_bonnet_and_the_sky(recording_run, recording):
    policy, frames = drive_il.load_policy(recording_run), recording.frames(slice(4))
    painted = frames.copy()
    painted[:, -14:], painted[:, : recording.camera.sky_rows - 1] = 0, 255
    assert np.array_equal(policy.steer(painted), policy.steer(frames))


def test_simulated_dataset_is_redriven_only_if_its_labels_were_executed(
    simulated_run, make_dataset, run_command, tmp_path
):
    calm, noisy = (make_dataset(160, {"seed": 9, "collect.noise": noise}) for noise in (0, 0.2))
    result = evaluate_dataset(simulated_run, calm)
    assert result["km"] == pytest.approx(0.001 * (160 - result["tracks"]))
    result = run_command("eval", simulated_run, "--data", noisy.path, "--out", tmp_path / "a.png")
    assert (result["km"], result["offline"]["frames"]) == (None, 160)


def test_options_that_do_not_apply_to_the_data_are_rejected(
    recording_run, recording, dataset, simulated_run, run_rejected_command, tmp_path
):
    real, simulated = ("--data", recording.path), ("--data", dataset.path)
    output, no_dagger = ("--out", tmp_path / "out"), "DAgger needs a simulator and an expert"
    for expected, *arguments in (
        (no_dagger, "dagger", "--policy", recording_run, *output),
        (no_dagger, "run", *real, *output),
        (no_dagger, "ablate", "gating", *real, *output),
        ("frames of 160×80, but the policy's camera has 128×48", "eval", simulated_run, *real),
        ("for the simulator", "eval", recording_run, *real, "--km=1"),
        ("takes no suite", "train", *real, "--eval.suite=calm", *output),
        ("sim.suite is for the simulator", "train", *real, "--suite=hard", *output),
        ("has no effect", "run", *simulated, "--collect.noise=0.1", *output),
        ("a recording as its data", "ablate", "recording", *simulated, *output),
    ):
        assert expected in run_rejected_command(*arguments)
    assert not (tmp_path / "out").exists()


def test_training_starts_from_the_weights_of_another_run(recording_run, simulated_run, recording):
    def initialize_from(run):
        layer = {"data": recording.path, "init": run, "network.shrink": 2}
        return create_initial_policy(resolve_settings(layer))

    policy, inherited_fraction = initialize_from(recording_run)
    assert inherited_fraction == 1
    assert np.array_equal(policy.trained_on, drive_il.load_policy(recording_run).trained_on)
    assert resolve_settings({"init": recording_run}).network.shrink == 1
    # With another camera, the first dense layer is new.
    policy, inherited_fraction = initialize_from(simulated_run)
    assert 0.1 < inherited_fraction < 0.9
    source = drive_il.load_policy(simulated_run)
    assert torch.equal(policy.backbone[0].weight, source.backbone[0].weight)


def test_recording_and_simulated_data_train_together(
    recording, make_dataset, simulated_run, run_command, tmp_path
):
    simulated = make_dataset(80, {"collect.side_cameras_m": 0.5})
    flags = "--data", recording.path, simulated.path, "--side_views.mode=both", "--train.balance=1"
    result = run_command(
        "train", *flags, "--init", simulated_run, *SHORT_RUN_FLAGS, "--out", tmp_path
    )
    assert (result["expert_labels"], result["offline"]["frames"]) == (380, 60)


def test_downsampling_policy_trains_and_drives_in_the_simulator(
    tiny_config_path, tmp_path, monkeypatch
):
    # The figures are built but not rasterised, and the recovery map has a single row.
    monkeypatch.setattr("drive_il.report.figures.encode_png", lambda figure: b"")
    monkeypatch.setattr("drive_il.evaluation.diagnosis.recovery.MAP_YAWS_RAD", np.zeros(1))
    overrides = {"camera.width": 131, "network.shrink": 2, "eval.diagnosis_frames": 40}
    assert drive_il.run(tmp_path, tiny_config_path, overrides)["km"] == 0.4


class InProcessWorker[T]:
    """Replaces a spawned `Worker`, whose imports take longer than the trials."""

    def __init__(self, function, start_method):
        self._function = function

    def submit(self, *arguments):
        self._arguments = arguments

    def result(self):
        return self._function(*self._arguments)

    def is_alive(self):
        return True

    def kill(self):
        pass


def test_study_on_a_recording(udacity_log, run_command, tmp_path, monkeypatch, two_threads):
    """The trials set torch's thread count, which `two_threads` restores."""
    monkeypatch.setattr("drive_il.ablation.executors.Worker", InProcessWorker)
    run_command("import", udacity_log, "--side-cameras-m=0", "--out", tmp_path / "data")
    study_path, output_directory = tmp_path / "study.yaml", tmp_path / "study"
    study_path.write_text(
        "arms: {none: {side_views.mode: none}, warped: , real: {side_views.mode: recorded}}"
    )
    flags = "--data", tmp_path / "data", "--seeds=1", "--jobs=1", "--threads=1", *SHORT_RUN_FLAGS
    summary = run_command("ablate", study_path, *flags, "--out", output_directory)
    assert (summary["left_out"], summary["ran"], summary["failed"]) == (["real"], 2, [])
    rows = list(csv.DictReader((output_directory / "results.csv").read_text().splitlines()))
    assert [row["suite"] for row in rows] == ["re-drive", "re-drive (gust_rad 0)"] * 2
    result = run_command("eval", output_directory / rows[0]["run"], "--out", tmp_path / "plot.png")
    assert result["offline"]["mae"] == pytest.approx(float(rows[0]["offline_mae"]), abs=1e-5)


def test_inspect_warns_about_unbalanced_labels_and_standstill(udacity_log, run_command, tmp_path):
    def import_labels(name, steering, speeds_mph):
        images = [row.split(",")[0] for row in read_log_rows(udacity_log)]
        rows = zip(images, steering, speeds_mph, strict=False)
        (tmp_path / f"{name}.csv").write_text("".join("{},,,{},0,0,{}\n".format(*r) for r in rows))
        return run_command("import", tmp_path / f"{name}.csv", "--out", tmp_path / name)

    import_labels("keyboard", [0.4] * 120 + [0] * 180, [0] * 30 + [20] * 270)
    summary = run_command("inspect", tmp_path / "keyboard", "--out", tmp_path / "sheet.png")
    fractions = [summary[f"{kind}_share"] for kind in ("zero", "left", "right", "standstill")]
    assert fractions == pytest.approx([0.6, 0, 0.4, 0.1])
    for fragment in (
        "labels are zero",
        "for 12 s",
        "stands still in 10%",
        "40% of the frames steer right",
    ):
        assert sum(fragment in warning for warning in summary["warnings"]) == 1
    assert "Every label is 0.25" in import_labels("constant", [0.25] * 30, [9] * 30)["warnings"][0]
