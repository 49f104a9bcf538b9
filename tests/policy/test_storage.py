import numpy as np
import pytest
import torch
from safetensors.torch import save_file

from drive_il import Camera, load_policy
from drive_il.augment.side_views import compute_valid_mask
from drive_il.config.loading import build_settings
from drive_il.config.sections import NetworkConfig
from drive_il.pipeline.contexts import get_augmentation
from drive_il.policy.backbones import BACKBONES
from drive_il.policy.policy import Policy
from drive_il.policy.storage import save_policy
from drive_il.runtime.errors import DataError


@pytest.mark.parametrize("backbone", BACKBONES)
@pytest.mark.parametrize(
    "camera", [Camera(), Camera(width=201, height=67), Camera(width=16, height=16)]
)
def test_loaded_policy_steers_identically(tmp_path, backbone, camera):
    frames = np.random.default_rng(0).integers(256, size=(5, *camera.frame_shape), dtype=np.uint8)
    policy = Policy(camera, NetworkConfig(backbone=backbone))
    policy.window.restrict_mask(compute_valid_mask(camera, get_augmentation(build_settings())))
    policy.head.linear.weight.data /= 10  # or an untrained ResNet may saturate on every frame
    policy.trained_tracks = frozenset({3, 4})
    save_policy(policy, tmp_path / "policy.safetensors")
    loaded = load_policy(tmp_path)
    steering = loaded.steer(frames)
    assert (loaded.camera, loaded.trained_tracks, steering.shape) == (camera, {3, 4}, (5,))
    assert np.array_equal(steering, policy.steer(frames))
    assert loaded.steer(frames[3:4]) == pytest.approx(steering[3], abs=1e-5)
    assert len(set(steering)) > 1


def test_loaded_policy_has_the_same_head(tmp_path, dataset):
    policy = Policy(Camera(), NetworkConfig(head="categorical", bins=7))
    save_policy(policy, tmp_path / "policy.safetensors")
    frames = dataset.frames(slice(4))
    assert np.array_equal(load_policy(tmp_path).predict(frames), policy.predict(frames))


def test_invalid_policy_files_are_rejected(repository_root, simulated_run, tmp_path):
    path = tmp_path / "policy.safetensors"
    old = (repository_root / "tests/stored/version-3" / path.name).read_bytes()
    intact, diverged = (simulated_run / path.name).read_bytes(), load_policy(simulated_run)
    diverged.head.linear.bias.data[0] = torch.nan
    for write_file, cause in (
        (lambda: None, "has no policy.safetensors"),
        (lambda: path.write_bytes(intact[:-100]), "damaged"),
        (lambda: torch.save({}, path), "not a policy"),
        (lambda: save_file({"x": torch.zeros(1)}, path), "not written by drive_il"),
        (lambda: path.write_bytes(intact.replace(b'version\\":4', b'version\\":5')), "version 5"),
        (lambda: path.write_bytes(intact.replace(b'width\\":128', b'width\\":256')), "checksum"),
        (lambda: path.write_bytes(intact[:-9000] + bytes(4096) + intact[-4904:]), "checksum"),
        (lambda: path.write_bytes(old.replace(b'width\\":16', b'width\\":96')), "do not fit"),
        (lambda: save_policy(diverged, path), "not finite"),
    ):
        write_file()
        with pytest.raises(DataError, match=cause):
            load_policy(tmp_path)
