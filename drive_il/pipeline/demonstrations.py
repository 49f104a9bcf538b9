"""The pipeline's first stage. `drive-il collect` runs it without importing Lightning."""

from pathlib import Path

from drive_il.collection.collect import CollectionRequest, CollectionStats, collect_dataset
from drive_il.collection.methods import create_demonstration_method
from drive_il.config.settings import Settings
from drive_il.config.user_code import is_user_code
from drive_il.envs.user_env import UserEnv
from drive_il.interfaces import Expert, SimulatorFactory
from drive_il.pipeline.contexts import create_env_simulation, create_training_context
from drive_il.runtime.seeds import Purpose, SeedStream
from drive_il.sim.experts import load_expert


def prepare_collection(settings: Settings, env: UserEnv | None) -> tuple[SimulatorFactory, Expert]:
    """Return the training context and the expert, after a check of any user code."""
    if env:
        simulation = create_env_simulation(settings, env)
        return simulation.training, simulation.expert
    context, expert = create_training_context(settings), load_expert(settings.expert)
    if is_user_code(settings.expert):
        from drive_il.pipeline.checks import check_expert  # it imports albumentations

        check_expert(context, expert)
    return context, expert


def collect_demonstrations(
    factory: SimulatorFactory,
    expert: Expert,
    settings: Settings,
    directory: Path,
    keep_cached: bool = True,
) -> CollectionStats:
    """Store `collect.frames` frames of the expert's driving as the dataset `directory`."""
    stream = SeedStream(settings.seed, Purpose.TRAINING, "demonstrations")
    request = CollectionRequest(
        directory, settings.collect.frames, settings.side_cameras_m, keep_cached=keep_cached
    )
    method = create_demonstration_method(settings.collect.noise)
    return collect_dataset(factory, expert, method, stream, request)
