import signal

import numpy as np
import pytest
import torch
from lightning import Callback
from torch import nn

from drive_il import DivergenceError, InputError
from drive_il.data.aggregate import AggregatedDataset
from drive_il.training.trainer import TrainerOptions


@pytest.fixture(scope="module")
def small_dataset(make_dataset):
    return make_dataset(160)


@pytest.mark.parametrize(("backbone", "shrink"), [("medium", 1), ("pilotnet", 1), ("resnet18", 2)])
def test_the_other_backbones_train(small_dataset, make_training, backbone, shrink):
    overrides = {"network": {"backbone": backbone, "shrink": shrink}, "train.batch_size": 8}
    overrides["train.optimizer"] = "adamw" if backbone == "resnet18" else "muon"  # for speed
    curve = make_training(30, overrides).train(AggregatedDataset([small_dataset], shrink))
    assert curve[-1].step == 30
    assert curve[-1].training_nll < curve[0].training_nll


def test_dropout_follows_the_seed_and_not_torchs_global_generator(data, make_training):
    overrides = {"network.backbone": nn.Sequential(nn.Dropout(), nn.Flatten())}
    expected = make_training(3, overrides).train(data)
    torch.rand(1)
    assert make_training(3, overrides).train(data) == expected


def test_max_frames_limits_the_frames_trained_on(data, make_training, monkeypatch):
    read_into, indices = data.read_into, set()

    def record_indices(frames, positions, rows, camera):
        indices.update(rows)
        read_into(frames, positions, rows, camera)

    monkeypatch.setattr(data, "read_into", record_indices)
    make_training(10).train(data, max_frames=100)
    assert len(indices - set(data.split(0.1)[1])) == 100


def test_held_out_frames_are_never_trained_on(data, make_training):
    training = make_training(23)
    clean = training.train(data)
    data.steering[data.split(training.settings.train.validation_share)[1]] = 1
    corrupted = make_training(23).train(data)
    assert [point.training_nll for point in corrupted] == [point.training_nll for point in clean]
    assert corrupted[-1].validation_mae > clean[-1].validation_mae + 0.3
    assert [point.step for point in clean] == [*range(3, 23, 3), 23]


@pytest.mark.parametrize(
    "overrides", [{}, {"network.head": "categorical"}, {"train.optimizer": "adamw"}], ids=str
)
def test_a_nan_loss_is_a_divergence_and_not_bad_input(data, make_training, overrides):
    data.steering[::2] = np.nan
    with pytest.raises(DivergenceError, match="loss is not finite") as caught:
        make_training(10, overrides).train(data)
    assert not isinstance(caught.value, InputError)


class FailAtSteps(Callback):
    """Fails before each of these steps of the whole training, once."""

    def __init__(self, steps):
        self.steps, self.step = set(steps), 0

    def on_train_batch_start(self, *_):
        if self.step in self.steps:
            self.steps.remove(self.step)
            raise ZeroDivisionError
        self.step += 1


@pytest.mark.parametrize("config", [{"optimizer": "muon"}, {"optimizer": "adamw"}], ids=str)
def test_training_resumes_exactly_inside_an_epoch_and_at_its_end(
    data, make_training, tmp_path, monkeypatch, config
):
    overrides = {"train": {"batch_size": 8, **config}}
    expected = make_training(23, overrides)
    expected_curve = expected.train(data)
    monkeypatch.setattr("drive_il.training.callbacks.CHECKPOINT_INTERVAL_S", 0)
    monkeypatch.setattr("drive_il.training.callbacks.MAX_CHECKPOINT_TIME_FRACTION", np.inf)
    options = TrainerOptions([failure := FailAtSteps([4, 9, 22])])
    for _ in range(3):
        with pytest.raises(ZeroDivisionError):
            make_training(23, overrides, options, directory=tmp_path).train(data)
    resumed = make_training(23, overrides, options, directory=tmp_path)
    assert resumed.train(data) == expected_curve
    assert failure.step == 23  # no step was repeated
    weights = resumed.policy.state_dict(), expected.policy.state_dict()
    torch.testing.assert_close(*weights, rtol=0, atol=0)


@pytest.mark.parametrize(
    ("signal_number", "exception", "arguments"),
    [(signal.SIGTERM, SystemExit, (143,)), (signal.SIGINT, KeyboardInterrupt, ())],
)
def test_a_signal_during_training_is_not_reported_as_success(
    data, make_training, signal_number, exception, arguments
):
    training = make_training(50)
    training.policy.backbone.register_forward_hook(lambda *_: signal.raise_signal(signal_number))
    handler = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        with pytest.raises(exception) as caught:
            training.train(data)
        assert caught.value.args == arguments
        assert signal.getsignal(signal.SIGINT) is signal.default_int_handler
    finally:
        signal.signal(signal.SIGINT, handler)
