"""Benchmark augmented training, against per-image `DataLoader`s and the network step alone."""

import sys
import tempfile
import time
from collections.abc import Iterable, Iterator
from functools import cache
from itertools import repeat
from pathlib import Path
from typing import Any

import cv2
import numpy as np
import torch
from torch import Tensor
from torch.utils.data import DataLoader, Dataset, RandomSampler

from drive_il.augment.homography import compute_homographies
from drive_il.augment.photometric import PhotometricAugmentation
from drive_il.bench.plan import Case, Timers
from drive_il.bench.timing import STREAM, create_timer, create_untrained_policy
from drive_il.config.loading import build_settings
from drive_il.config.settings import Settings
from drive_il.data.aggregate import AggregatedDataset
from drive_il.data.dataset import open_dataset
from drive_il.pipeline.contexts import create_simulation, get_augmentation
from drive_il.pipeline.stages import collect_demonstrations
from drive_il.policy.policy import Policy
from drive_il.runtime.devices import select_device, to_device
from drive_il.runtime.parallelism import limit_library_threads
from drive_il.training.cloning import PolicyTrainer
from drive_il.training.trainer import TrainerOptions

_MAX_FRAMES = 12_800


def prepare_train(case: Case, directory: Path) -> Timers:
    """Train for `case.amount` steps. Only ours includes setup, validation, logs and checkpoints."""
    sample_count = case.amount * case.settings.train.batch_size
    frame_count = min(max(sample_count, 2), _MAX_FRAMES)
    overrides = {"train.steps": case.amount, "collect.frames": frame_count}
    settings = build_settings(dict(case.settings), overrides)
    context, _, expert = create_simulation(settings)
    collect_demonstrations(context, expert, settings, directory)
    data = AggregatedDataset([open_dataset(directory)], settings.network.shrink)
    device = select_device(settings.device)
    get_dataset = cache(lambda: _PerImageDataset(data, settings))

    def load_batches(worker_count: int) -> Iterator[list[Tensor]]:
        sampler = RandomSampler(get_dataset(), replacement=True, num_samples=sample_count)
        method = ("fork" if sys.platform == "linux" else "spawn") if worker_count else None
        options: dict[str, Any] = {"num_workers": worker_count, "multiprocessing_context": method}
        yield from DataLoader(get_dataset(), settings.train.batch_size, sampler=sampler, **options)

    def time_loop(batches: Iterable[list[Tensor]], precision: str = "") -> float:
        policy = create_untrained_policy(settings)
        policy = policy.copy_with_precision(precision or settings.train.precision)
        return _time_torch_loop(policy, batches) / sample_count

    def train() -> None:
        run = Path(tempfile.mkdtemp(dir=directory))  # an old checkpoint would skip the training
        augmentation, options = get_augmentation(settings), TrainerOptions(log_directory=run)
        trainer = PolicyTrainer(
            settings.network,
            settings.train,
            augmentation,
            run,
            options,
            cuda_kernels=settings.cuda_kernels,
        )
        trainer.train(create_untrained_policy(settings), data, STREAM)

    def time_default_loader() -> float:
        get_dataset()  # reading the frames into memory is not timed
        return time_loop(load_batches(0), "float32")

    def time_tuned_loader() -> float:
        """Use our precision, and the faster of no workers and one per two cores."""
        serial_s = time_loop(load_batches(0))
        worker_count = torch.get_num_threads() // 2
        with limit_library_threads(torch.get_num_threads() - worker_count):
            return min(serial_s, time_loop(load_batches(worker_count)))

    def time_network_step() -> float:
        rows = np.arange(settings.train.batch_size) % len(data)
        batch = [to_device(array, device) for array in (data.frames(rows), data.steering[rows])]
        return time_loop(repeat(batch, case.amount))

    return {
        "ours": create_timer(train, sample_count),
        "a customary DataLoader, in float32": time_default_loader,
        "a tuned DataLoader": time_tuned_loader,
        "the bare network step": time_network_step,
    }


def _time_torch_loop(policy: Policy, batches: Iterable[list[Tensor]]) -> float:
    """Return the seconds that a minimal PyTorch loop takes over `batches`."""
    optimizer = torch.optim.AdamW(policy.train().parameters(), fused=True)
    start_time = time.perf_counter()
    for batch in batches:
        frames, steering = (tensor.to(policy.device) for tensor in batch)
        optimizer.zero_grad()
        loss = policy(frames).loss(steering).mean()
        loss.backward()
        optimizer.step()
    loss.item()  # synchronizes with a GPU
    return time.perf_counter() - start_time


class _PerImageDataset(Dataset):
    """Warps, flips and recolours one image at a time, with a constant label correction."""

    def __init__(self, data: AggregatedDataset, settings: Settings) -> None:
        self._frames, self._steering = data.frames(np.arange(len(data))), data.steering
        self._camera, self._views, self._rng = data.camera, settings.side_views, STREAM.rng()
        self._transforms = PhotometricAugmentation(settings.augment, data.camera)

    def __len__(self) -> int:
        return len(self._frames)

    def __getitem__(self, index: int) -> tuple[Any, np.float32]:
        image, steering = self._frames[index], self._steering[index]
        rng, views = self._rng, self._views
        if rng.random() < views.share:
            offset_m, yaw_rad = rng.uniform(-1, 1, (2, 1)) * [[views.offset_m], [views.yaw_rad]]
            planes = compute_homographies(self._camera, offset_m, yaw_rad, np.zeros(1, bool))
            _, (matrix,) = planes[-1]
            flags = cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP
            image = cv2.warpPerspective(image, matrix, image.shape[1::-1], flags=flags)
            steering -= views.constant * offset_m[0]
        if rng.random() < 0.5:
            image, steering = cv2.flip(image, 1), -steering
        if rng.random() < self._transforms.fraction:
            image = self._transforms.transform_image(image)
        return image, np.float32(steering)
