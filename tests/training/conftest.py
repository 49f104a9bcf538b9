from functools import partial

import pytest

from drive_il.config.loading import build_settings
from drive_il.data.aggregate import AggregatedDataset
from drive_il.pipeline.contexts import get_augmentation
from drive_il.runtime.seeds import Purpose, SeedStream
from drive_il.training.cloning import PolicyTrainer
from drive_il.training.initialization import create_policy
from drive_il.training.trainer import TrainerOptions

STREAM = SeedStream(0, Purpose.TRAINING, "test")


class Training:
    """A new policy and its trainer. `train(data)` trains it, and returns the learning curve."""

    def __init__(self, directory, step_count, overrides=(), options=TrainerOptions()):  # noqa: B008
        self.settings = settings = build_settings({"train.steps": step_count}, dict(overrides))
        self.policy = create_policy(settings.camera, settings.network, STREAM)
        self.trainer = PolicyTrainer(
            settings.network,
            settings.train,
            get_augmentation(settings),
            directory,
            options,
            settings.cuda_kernels,
        )
        self.train = partial(self.trainer.train, self.policy, stream=STREAM)


@pytest.fixture
def make_training(tmp_path_factory):
    def make(*arguments, directory=None, **keywords):
        return Training(directory or tmp_path_factory.mktemp("training"), *arguments, **keywords)

    return make


@pytest.fixture
def data(dataset):
    return AggregatedDataset([dataset])
