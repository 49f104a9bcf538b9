"""The MSE head, users' losses, the backbone's learning rate, freezing, and no validation split."""

import numpy as np
import pytest
import torch
from torch import nn

import drive_il
from drive_il.config.sections import DaggerConfig
from drive_il.policy.heads import TYPICAL_STD, GaussianHead
from drive_il.policy.storage import copy_weights
from drive_il.runtime.seeds import Purpose, SeedStream
from drive_il.training.losses import check_loss, create_loss

CPU = torch.device("cpu")
SMALL_BATCH = {"train.batch_size": 8}
NO_AUGMENTATION = {"side_views.mode": "none", "augment": {"flip": False, "photometric_share": 0}}


def measure_changes(training, data):
    """Train, and return the largest change of each tensor."""
    before = copy_weights(training.policy)
    training.train(data)
    return {k: (v - before[k]).abs().max().item() for k, v in copy_weights(training.policy).items()}


def test_mse_head_reports_its_rms_error_as_uncertainty(make_training, data):
    overrides = NO_AUGMENTATION | {"network.head": "mse", "train.learning_rate": 1e-9}
    training = make_training(80, overrides | {"train.batch_size": 32, "train.optimizer": "adamw"})
    training.train(data)
    indices, _ = data.split(0.1)
    steering, uncertainty = training.policy.predict(data.frames(indices))
    errors = steering - data.steering[indices]
    assert uncertainty == pytest.approx(np.sqrt(np.square(errors).mean()), rel=0.1)
    assert uncertainty[0] > 2 * TYPICAL_STD
    distribution = training.policy(torch.from_numpy(data.frames(indices[:9])))
    labels = torch.from_numpy(data.steering[indices[:9]])
    expected = nn.functional.mse_loss(distribution.mean, labels)
    torch.testing.assert_close(create_loss("head", CPU)(distribution, labels), expected)


def test_user_loss_decides_what_is_learned(make_training, data):
    training = make_training(40, SMALL_BATCH | {"train.loss": lambda p, _: (p - 0.5) ** 2})
    training.train(data)
    steering, uncertainty = training.policy.predict(data.frames(np.arange(50)))
    assert steering.mean() == pytest.approx(0.5, abs=0.1)
    assert uncertainty.mean() > 1.2 * TYPICAL_STD  # it grows towards the error against the labels


@pytest.mark.parametrize("source", ["torch.nn.functional:l1_loss", "torch.nn:L1Loss", nn.L1Loss()])
def test_torch_losses_work_unchanged(source):
    head, features, labels = GaussianHead(4), torch.randn(6, 4), torch.randn(6)
    actual = create_loss(source, CPU)(head(features), labels)
    expected = (head(features).mean - labels).abs().mean()
    torch.testing.assert_close(actual, expected)
    gradients = (torch.autograd.grad(loss, head.linear.weight) for loss in (actual, expected))
    torch.testing.assert_close(*gradients)


def test_loss_that_takes_the_distribution_alone_trains_the_uncertainty():
    def compute_nll(prediction, steering, distribution):
        return -distribution.log_prob(steering)

    head, features, labels = GaussianHead(4), torch.randn(6, 4), torch.randn(6)
    actual = create_loss(compute_nll, CPU)(head(features), labels)
    prediction = head(features)
    expected = nn.functional.gaussian_nll_loss(prediction.mean, labels, prediction.stddev**2)
    gradients = (torch.autograd.grad(loss, [*head.parameters()]) for loss in (actual, expected))
    torch.testing.assert_close(*gradients)


@pytest.mark.parametrize(
    ("loss", "message"),
    [
        (lambda p, s: p[:, None] - s, r"not shape \(5, 5\)"),
        (lambda p, s: 1.0, "not float"),
        (lambda p, s: (p - s).detach(), "no gradient"),
        (lambda p, s: p * torch.nan, "returns nan"),
        (lambda p: p, "fails: TypeError"),
    ],
)
def test_bad_loss_is_rejected(loss, message):
    with pytest.raises(drive_il.InputError, match=f"train.loss: .*{message}"):
        check_loss(loss, GaussianHead(4))


@pytest.mark.parametrize("backbone", ["medium", "timm:test_resnet"])
def test_frozen_backbone_keeps_its_weights_and_statistics(make_training, data, backbone):
    overrides = SMALL_BATCH | {"network.backbone": backbone, "train.freeze_backbone": True}
    changes = measure_changes(training := make_training(3, overrides), data)
    assert any("running_mean" in name for name in changes)
    assert not any(change for name, change in changes.items() if name.startswith("backbone."))
    assert changes["head.linear.weight"] > 0
    assert all(parameter.requires_grad for parameter in training.policy.parameters())


def test_backbone_has_its_own_learning_rate_in_every_stage(make_training, data):
    """Adam's first step changes a weight by the learning rate."""
    rates = {"learning_rate": 0.01, "backbone_learning_rate": 0.001}
    config = rates | {"optimizer": "adamw", "weight_decay": 0, "batch_size": 8}
    changes = measure_changes(training := make_training(1, {"train": config}), data)
    assert changes["backbone.0.weight"] == pytest.approx(0.001, rel=0.01)
    assert changes["head.linear.weight"] == pytest.approx(0.01, rel=0.01)
    dagger, stream = DaggerConfig(steps=1, learning_rate=0.005), SeedStream(0, Purpose.TRAINING, "")
    tuned, _ = training.trainer.train_round(dagger, training.policy, data, stream, 1)
    change = (tuned.backbone[0].weight - training.policy.backbone[0].weight).abs().max()
    assert change.item() == pytest.approx(0.0005, rel=0.01)


def test_without_a_split_the_curve_has_no_validation(make_training, data):
    overrides = SMALL_BATCH | {"train.validation_share": 0}
    curve = (training := make_training(25, overrides)).train(data)
    assert [point.step for point in curve] == [*range(3, 25, 3), 25]
    assert {point[2:] for point in curve} == {(None, None)}
    assert np.isin(data.get_column("drive"), training.policy.trained_on).all()
    assert training.train(data) == curve  # from the checkpoint
