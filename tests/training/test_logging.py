import csv
import json
import sys

import pytest
from lightning import Callback
from lightning.pytorch.callbacks import (
    EarlyStopping,
    LambdaCallback,
    LearningRateMonitor,
    ModelCheckpoint,
)
from lightning.pytorch.loggers import CSVLogger
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

import drive_il
from drive_il.training.trainer import TrainerOptions

SHORT_EVALUATION = {"eval": {"km": 0.01, "laps": 0.01}}


def read_csv_series(directory, name):
    with (directory / "metrics.csv").open(newline="") as file:
        return {int(row["step"]): float(row[name]) for row in csv.DictReader(file) if row.get(name)}


def read_tensorboard_series(directory, name):
    return {e.step: e.value for e in EventAccumulator(str(directory)).Reload().Scalars(name)}


@pytest.mark.parametrize("read_series", [read_csv_series, read_tensorboard_series])
def test_the_logs_agree_with_the_metrics(simulated_run, read_series):
    metrics, logs = json.loads((simulated_run / "metrics.json").read_text()), simulated_run / "logs"
    for stage, first_step, round_ in zip(
        ("cloning", "round-1"), (0, 20), metrics["rounds"], strict=True
    ):
        expected = {first_step + p["step"]: p["validation_mae"] for p in round_["curve"]}
        directory = logs / stage / "version_0"
        assert read_series(directory, "val/mae") == pytest.approx(expected)
        assert list(read_series(directory, "train/loss")) == list(expected)
        learning_rates = list(read_series(directory, "learning_rate").values())
        assert learning_rates == sorted(learning_rates, reverse=True)
        assert 0 < learning_rates[-1] < learning_rates[0] / 10
    first, second = (round_["validation"]["mean_abs_offset_m"] for round_ in metrics["rounds"])
    offsets_m = read_series(logs / "driving/version_0", "driving/mean_abs_offset_m")
    assert offsets_m == pytest.approx({20: first, 30: second})
    assert read_series(logs / "driving/version_0", "test/km") == pytest.approx({30: metrics["km"]})


class StepCounter(Callback):
    def __init__(self):
        self.step_counts = []

    def on_train_end(self, trainer, module):
        self.step_counts.append(trainer.global_step)


@pytest.mark.usefixtures("no_report_or_video")
def test_callbacks_and_a_logger_reach_every_trainer(tiny_config_path, simulated_run, tmp_path):
    counter, logger = StepCounter(), CSVLogger(tmp_path, "mine", version=0)
    callbacks = [counter, LearningRateMonitor("step"), ModelCheckpoint(tmp_path / "checkpoints")]
    configs = tiny_config_path, SHORT_EVALUATION
    drive_il.run(tmp_path / "run", *configs, callbacks=callbacks, logger=logger)
    assert counter.step_counts == [20, 10]
    assert list((tmp_path / "checkpoints").glob("*.ckpt"))
    directory = tmp_path / "mine/version_0"
    assert list(read_csv_series(directory, "val/mae")) == [*range(2, 21, 2), *range(21, 31)]
    assert list(read_csv_series(directory, "driving/interventions")) == [20, 30]
    assert read_csv_series(directory, "lr-Muon")
    policies = (path / "policy.safetensors" for path in (tmp_path / "run", simulated_run))
    assert next(policies).read_bytes() == next(policies).read_bytes()


@pytest.mark.usefixtures("no_report_or_video")
def test_logger_false_writes_no_logs(tiny_config_path, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    drive_il.run("run", tiny_config_path, SHORT_EVALUATION, {"dagger.rounds": 0}, logger=False)
    assert [path for path in tmp_path.rglob("*") if "logs" in path.name] == []


def test_early_stopping_and_model_checkpoint_start_afresh_in_each_stage(
    data, make_training, tmp_path
):
    early_stopping = EarlyStopping("val/mae", min_delta=10, patience=1)
    options = TrainerOptions([early_stopping, ModelCheckpoint(tmp_path, every_n_train_steps=6)])
    training = make_training(30, {"train.batch_size": 8}, options)
    for stage in ("cloning", "round-1"):
        assert [point.step for point in training.train(data, stage=stage)] == [3, 6]
    assert len(list(tmp_path.glob("*.ckpt"))) == 2


def test_an_exit_in_user_code_is_not_reported_as_an_interrupt(data, make_training):
    options = TrainerOptions([LambdaCallback(on_train_start=lambda *_: sys.exit("my reason"))])
    with pytest.raises(SystemExit, match="my reason"):
        make_training(3, options=options).train(data)


@pytest.mark.parametrize("arguments", [{"callbacks": [print]}, {"logger": "wandb"}])
def test_other_objects_are_rejected_before_anything_is_written(tmp_path, arguments):
    with pytest.raises(drive_il.ConfigError, match=f"{next(iter(arguments))} takes Lightning"):
        drive_il.run(tmp_path / "run", **arguments)
    assert not (tmp_path / "run").exists()
