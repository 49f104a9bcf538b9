"""Frame history, a user's loss and `train.validation_share 0`, through the commands."""

import copy
import csv
import shutil

import cv2
import numpy as np
import pytest
import torch
from lightning.pytorch.callbacks import EarlyStopping

import drive_il
from drive_il.config.history import History
from drive_il.data.aggregate import AggregatedDataset
from drive_il.evaluation.offline import predict_segments, predict_steering
from drive_il.evaluation.redrive import RedriveSimulator
from drive_il.pipeline.fingerprints.user_code import UserCode
from drive_il.sim.rollout import create_policy_driver, rollout

SHORT = "--train.steps=2", "--train.batch_size=8", "--dagger.steps=2"
LOSS = "def compute_loss(prediction, steering):\n    return (prediction - steering).abs()\n"


@pytest.fixture(scope="module")
def history_run(recording, tmp_path_factory):
    """It trains on the whole recording."""
    directory = tmp_path_factory.mktemp("history")
    train = {"steps": 5, "batch_size": 8, "validation_share": 0}
    network = {"frames": 3, "frame_interval_s": 0.2, "shrink": 2}
    options = {"train": train, "network": network, "dagger": {"rounds": 0}, "device": "cpu"}
    return directory, drive_il.run(directory, data=recording.path, **options)


def test_recording_without_held_out_frames_gets_no_score(history_run):
    directory, metrics = history_run
    assert (metrics["offline"], metrics["interventions"], metrics["km"]) == (None, None, None)
    assert "train.validation_share is 0" in (directory / "report.html").read_text(encoding="utf-8")
    assert "val/" not in (directory / "logs/cloning/version_0/metrics.csv").read_text()


def test_offline_steering_uses_the_past_frames(history_run, recording):
    policy, data = drive_il.load_policy(history_run[0]), AggregatedDataset([recording], 2)
    rows = np.arange(40, 60)
    expected = policy(
        torch.from_numpy(data.frames((rows[:, None] - [4, 2, 0]).ravel())).unflatten(0, (-1, 3))
    )
    expected = expected.mean.detach().numpy()
    assert predict_steering(policy, data, rows) == pytest.approx(expected, abs=1e-5)
    longer, _ = predict_segments(policy, data, [np.arange(36, 60), np.arange(5)], "centre")
    assert longer[4:] == pytest.approx(expected, abs=1e-5)
    assert expected.std() > 1e-4


def test_redrive_stacks_frames_by_the_recording_rate(history_run, recording):
    """The recording is made to run at 20 Hz, so frames 0.2 s apart are 4 steps apart."""
    policy, faster = drive_il.load_policy(history_run[0]), copy.copy(recording)
    faster.labels = recording.labels.copy()
    faster.labels["time_s"] /= 2
    simulator = RedriveSimulator(
        AggregatedDataset([faster], 2), [np.arange(10)], 0, np.random.default_rng(0)
    )
    steps = list(rollout(simulator, create_policy_driver(policy), 9, np.inf))
    stack = torch.stack([step.observation.frames for step in steps[::4]], dim=1)
    assert steps[8].steering.item() == pytest.approx(policy(stack).mean.item(), abs=1e-5)


@pytest.mark.parametrize(("flags", "stride"), [((), 1), (("--rate-hz", 10), 2)])
def test_predict_stacks_images_by_their_rate(
    history_run, udacity_log, run_command, tmp_path, flags, stride
):
    (tmp_path / "images").mkdir()
    paths = [
        shutil.copy(p, tmp_path / "images") for p in sorted(udacity_log.glob("IMG/center*"))[:60:10]
    ]
    arguments = history_run[0], tmp_path / "images", "--no-video", "--out", tmp_path / "out.csv"
    run_command("predict", *arguments, *flags)
    rows = csv.DictReader((tmp_path / "out.csv").read_text().splitlines())
    frames = np.array([cv2.imread(path)[..., ::-1] for path in paths])
    stacks = frames[(np.arange(6)[:, None] - stride * np.array([2, 1, 0])).clip(0)]
    expected = drive_il.load_policy(history_run[0]).steer(stacks)
    assert [float(row["steering"]) for row in rows] == pytest.approx(expected, abs=1e-5)


def test_recording_with_too_low_a_frame_rate_is_rejected(recording):
    with pytest.raises(drive_il.InputError, match=r"every 0\.1 s, but network\.frame_interval_s"):
        AggregatedDataset([recording]).find_stacks(History(2, 0.05))


@pytest.mark.usefixtures("no_report_or_video")
def test_loss_is_executed_only_if_named_and_resumed_only_if_unchanged(
    run_command, run_rejected_command, tiny_config_path, tmp_path
):
    (path := tmp_path / "loss.py").write_text(LOSS)
    run, loss = tmp_path / "run", ("--train.loss", f"{path}:compute_loss")
    options = "--network.frames=2", "--dagger.method=gated", "--train.validation_share=0"
    command = "run", "--config", tiny_config_path, *SHORT, *options, *loss, "--out", run
    metrics = run_command(*command)
    path.write_text(LOSS.replace("abs", "square"))
    assert "loss.py" in run_rejected_command(*command, "--resume")
    path.write_text("raise SystemError")
    assert run_command("eval", run, "--config", tiny_config_path)["km"] == metrics["km"]
    dagger = "dagger", "--policy", run, "--out", tmp_path / "dagger"
    assert "name it with --train.loss" in run_rejected_command(*dagger)


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (("--network.head=mse", "--dagger.method=gated"), "choose the gate mirror or random"),
        (("--network.frames=2", "--network.frame_interval_s=0.05"), "a frame every 0.1 s"),
        (("--train.loss=mse",), "set network.head to mse"),
    ],
)
def test_conflicting_settings_are_rejected(run_rejected_command, tmp_path, flags, message):
    assert message in run_rejected_command("run", *flags, "--out", tmp_path / "run")
    assert not (tmp_path / "run").exists()


def test_callback_that_needs_held_out_frames_is_rejected(tmp_path):
    with pytest.raises(drive_il.InputError, match="EarlyStopping monitors val/mae"):
        drive_il.run(tmp_path, train={"validation_share": 0}, callbacks=EarlyStopping("val/mae"))


def test_torch_loss_is_fingerprinted_by_its_arguments_and_not_by_torch_source():
    def compute_fingerprint(loss):
        with UserCode({"train.loss": loss}) as code:
            return code.compute_fingerprint()

    for loss in ("torch.nn:HuberLoss", torch.nn.functional.l1_loss):
        assert not compute_fingerprint(loss).files
    first, second = (compute_fingerprint(torch.nn.HuberLoss(delta=delta)) for delta in (1, 2))
    assert first.values != second.values
