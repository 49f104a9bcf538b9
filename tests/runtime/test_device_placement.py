"""The GPU code paths, without a GPU.

`meta` tensors have no data, so a stray CPU tensor or a device-to-host copy raises an exception.
"""

from dataclasses import replace

import numpy as np
import pytest
import torch

from drive_il.augment.side_views import ViewPerturbations, synthesize_views
from drive_il.collection.labeler import ExpertLabeler
from drive_il.collection.methods import METHODS, Learner
from drive_il.config.loading import build_settings
from drive_il.data.aggregate import AggregatedDataset
from drive_il.pipeline.contexts import get_augmentation
from drive_il.policy.policy import Policy
from drive_il.runtime.seeds import Purpose, SeedStream
from drive_il.sim.experts import query_scripted_expert
from drive_il.sim.rollout import create_policy_driver, rollout

META, CPU = torch.device("meta"), torch.device("cpu")
STREAM = SeedStream(0, Purpose.TRAINING, "test")
INDICES = np.arange(80)


@pytest.fixture(scope="module")
def data(make_dataset):
    return AggregatedDataset([make_dataset(len(INDICES), {"collect.side_cameras_m": 0.5})])


@pytest.mark.parametrize(("suite", "head"), [("standard", "gaussian"), ("hard", "categorical")])
def test_rollout_and_training_step_stay_on_the_device(make_context, data, monkeypatch, suite, head):
    if suite == "hard":  # the host does read the counts of visible faces and spans
        monkeypatch.setattr(torch.Tensor, "nonzero", lambda t: t.new_empty(9, t.ndim).long())
        monkeypatch.setattr(torch, "repeat_interleave", lambda counts: counts.new_empty(50))
    settings = build_settings({"network.head": head})
    fleet = replace(make_context({"sim.suite": suite}), device=META).create_fleet(STREAM, 32, 4)
    policy = Policy(settings.camera, settings.network).to(META)
    *_, step = rollout(fleet, create_policy_driver(policy), 2)
    perturbations = ViewPerturbations(*(np.full(4, value) for value in (0.5, 0.1, True, 0)))
    views, labels = synthesize_views(
        data, INDICES[:4], data.steering[:4], perturbations, get_augmentation(settings), META
    )
    policy(views).loss(labels).mean().backward()
    tensors = *step.observation, step.intervened, views, labels, policy.head.linear.weight.grad
    assert {tensor.device for tensor in tensors} == {META}
    assert views.shape == (4, 48, 128, 3)


@pytest.mark.parametrize("frame_count", [1, 2])
@pytest.mark.parametrize("name", METHODS)
def test_collection_copies_nothing_to_the_host(make_context, name, frame_count):
    settings, batches = build_settings({"network.frames": frame_count}), []
    fleet = replace(make_context(), device=META).create_fleet(STREAM, 8, 4)
    policy = Policy(settings.camera, settings.network).to(META)
    method = METHODS[name](Learner(policy, settings.camera, 0.1, 0.5), settings.dagger)
    labeler = ExpertLabeler(
        fleet, query_scripted_expert, 10, batches.append, 0.5, STREAM.rng(), META
    )
    list(rollout(fleet, method.create_driver(labeler, STREAM.rng()), 2))
    tensors = [tensor for batch in batches for tensor in (*batch.frames, *batch.columns.values())]
    assert (len(batches), {tensor.device for tensor in tensors}) == (2, {META})
