import subprocess
import sys

import cv2
import numpy as np
import pytest
import torch
from scipy.stats import ks_2samp

from drive_il.augment.color_tables import apply_tables_
from drive_il.augment.photometric import (
    POINT_OPERATIONS,
    TABLES_PER_TRANSFORM,
    PhotometricAugmentation,
)
from drive_il.config.loading import build_settings
from drive_il.runtime.errors import ConfigError


def build_augmentation(transforms, fraction=1.0):
    config = {"photometric": transforms, "photometric_share": fraction}
    settings = build_settings({"augment": config})
    return PhotometricAugmentation(settings.augment, settings.camera)


def create_frames(count):
    return torch.tensor([10, 60, 200], dtype=torch.uint8).expand(count, 4, 6, 3).clone()


def apply_on_host(augmentation, frames, rng):
    return augmentation.apply_(frames, rng)


def apply_as_tables(augmentation, frames, rng):
    tables = torch.from_numpy(augmentation.sample_tables(rng))
    uniforms = rng.random((augmentation.uniform_count, len(frames)))
    apply_tables_(frames, tables, augmentation.select_tables(uniforms))
    return frames


@pytest.mark.parametrize("apply", [apply_on_host, apply_as_tables])
def test_configured_fraction_of_frames_is_transformed(apply):
    augmentation = build_augmentation([{"name": "InvertImg", "args": {"p": 1}}], fraction=0.25)
    changed = apply(augmentation, create_frames(400), np.random.default_rng(0))
    assert set(changed[..., 0].unique().tolist()) == {10, 245}
    assert (changed[:, 0, 0, 0] == 245).float().mean().item() == pytest.approx(0.25, abs=0.06)


@pytest.mark.parametrize(
    ("apply", "second"), [(apply_on_host, "ToGray"), (apply_as_tables, "Posterize")]
)
def test_transforms_are_independent_and_deterministic_by_seed(apply, second):
    transforms = [{"name": name, "args": {"p": 0.5}} for name in ("InvertImg", second)]

    def augment_pixels(seed):
        rng = np.random.default_rng(seed)
        return apply(build_augmentation(transforms), create_frames(100), rng)[:, 0, 0]

    assert len(augment_pixels(0).unique(dim=0)) == 4
    assert torch.equal(augment_pixels(0), augment_pixels(0))
    assert not torch.equal(augment_pixels(0), augment_pixels(1))


@pytest.mark.parametrize(
    ("name", "arguments"),
    [
        *((name, {}) for name in POINT_OPERATIONS),
        ("MultiplicativeNoise", {"per_channel": True}),
        ("RandomBrightnessContrast", {"ensure_safe_range": True}),
        ("RandomToneCurve", {"per_channel": True}),
    ],
)
def test_tables_equal_albumentations_on_frames(monkeypatch, name, arguments):
    """The same generator gives the n-th table and the n-th frame the same parameters."""
    monkeypatch.setattr("drive_il.augment.photometric.TABLES_PER_TRANSFORM", 8)
    augmentation = build_augmentation([{"name": name, "args": {"p": 1, **arguments}}])
    assert augmentation.is_point_operation
    # The frames' histograms differ from that of the ramp, and from each other.
    frames = (torch.rand(8, 48, 128, 3) ** torch.arange(2, 10).view(8, 1, 1, 1) * 256).byte()
    expected = augmentation.apply_(frames.clone(), np.random.default_rng(0))
    rng = np.random.default_rng(0)
    rng.random(len(frames))  # as `apply_` selects its frames
    apply_tables_(
        frames, torch.from_numpy(augmentation.sample_tables(rng)), np.arange(1, 9)[:, None]
    )
    assert torch.equal(frames, expected)


def test_tables_are_composed_in_order(two_threads):
    tables = torch.randint(256, (4, 256, 3), dtype=torch.uint8)
    tables[0] = torch.arange(256)[:, None]
    frames = torch.randint(256, (80, 48, 128, 3), dtype=torch.uint8)
    indices = np.random.default_rng(0).integers(4, size=(80, 2))
    expected = [
        cv2.LUT(cv2.LUT(frame, first[None]), second[None])
        for frame, (first, second) in zip(frames.numpy(), tables.numpy()[indices], strict=True)
    ]
    apply_tables_(frames, tables, indices)
    assert np.array_equal(frames, expected)


def test_default_tables_have_the_distribution_of_albumentations():
    settings, rng = build_settings({"augment.photometric_share": 1}), np.random.default_rng(0)
    augmentation = PhotometricAugmentation(settings.augment, settings.camera)
    assert augmentation.is_point_operation
    expected, actual = (
        apply(augmentation, create_frames(2000), rng)[:, 0, 0].numpy()
        for apply in (apply_on_host, apply_as_tables)
    )
    assert ks_2samp(expected, actual).statistic.max() < 0.06
    assert len(np.unique(actual, axis=0)) > 4 * TABLES_PER_TRANSFORM


@pytest.mark.parametrize(
    "transform",
    [
        {"name": "RandomBrightnessContrast", "args": {"brightness_by_max": False}},
        {"name": "MultiplicativeNoise", "args": {"elementwise": True}},
        {"name": "AdditiveNoise", "args": {"spatial_mode": "per_pixel"}},
        *({"name": name} for name in ("Blur", "Equalize", "ToGray", "ChannelShuffle")),
    ],
)
def test_spatial_or_content_dependent_transform_is_not_tabulated(transform):
    assert not build_augmentation([{"name": "RandomGamma"}, transform]).is_point_operation
    assert build_augmentation([transform], fraction=0).is_point_operation


@pytest.mark.parametrize(
    ("transform", "cause"),
    [
        ({"name": "Sparkle"}, "not an albumentations transform"),
        ({"name": "HorizontalFlip"}, "invalidates the labels"),
        ({"name": "RandomGamma", "args": {"gama_limit": [80, 120]}}, "gama_limit"),
        ({"name": "RandomGamma", "args": {"p": 2}}, "less than or equal to 1"),
        ({"name": "Normalize"}, "keep frames uint8"),
    ],
)
def test_invalid_transform_is_rejected(transform, cause):
    with pytest.raises(ConfigError, match=cause):
        build_augmentation([transform])


def test_importing_albumentations_makes_no_network_request(monkeypatch):
    code = (
        "import os, sys\n"
        "sys.addaudithook(lambda event, _: event == 'urllib.Request' and os._exit(3))\n"
        "import drive_il.augment.photometric"
    )
    monkeypatch.delenv("NO_ALBUMENTATIONS_UPDATE")
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0
