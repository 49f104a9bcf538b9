"""A policy's initial weights: random, pretrained, or copied from another run."""

import numpy as np
import torch
from torch import Tensor, nn

from drive_il.config.camera import Camera
from drive_il.config.sections import NetworkConfig
from drive_il.data.aggregate import AggregatedDataset, Indices
from drive_il.policy.policy import Policy
from drive_il.policy.storage import read_policy
from drive_il.runtime.errors import ConfigError
from drive_il.runtime.seeds import SeedStream


def create_policy(
    camera: Camera, network: NetworkConfig, stream: SeedStream, load_weights: bool = True
) -> Policy:
    """Return a new policy on the CPU. torch's global generator is left as it was.

    Args:
        load_weights: With `network.pretrained`, download the weights unless they are cached.
    """
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(int(stream.rng("weights").integers(2**63)))
        return Policy(camera, network, load_weights)


def transfer_weights(run: str, policy: Policy, network: NetworkConfig) -> float:
    """Copy into `policy` each layer of the same shape from `run`. Return the fraction copied.

    A network for another camera has a first dense layer of another size, which stays random.
    """
    source = read_policy(run, network.backbone).policy  # its backbone's code may have changed
    if source.network.pretrained != network.pretrained:
        raise ConfigError(
            f"network.pretrained must stay {str(source.network.pretrained).lower()}, because it "
            f"selects the normalisation that {run} was trained with"
        )
    source_layers, copied_count = dict(source.named_modules()), 0
    for name, layer in policy.named_modules():
        tensors = _get_direct_tensors(source_layers.get(name, nn.Module()))
        is_compatible = _get_shapes(_get_direct_tensors(layer)) == _get_shapes(tensors)
        if is_compatible and layer is not policy.window:
            layer.load_state_dict(tensors, strict=False)
            copied_count += sum(tensor.numel() for tensor in layer.parameters(recurse=False))
    if not copied_count:
        raise ConfigError(f"no layer of {run} fits this network")
    policy.trained_tracks, policy.trained_on = source.trained_tracks, source.trained_on
    policy.trained_frames = source.trained_frames
    return copied_count / sum(tensor.numel() for tensor in policy.parameters())


def record_training_data(policy: Policy, data: AggregatedDataset, training: Indices) -> None:
    """Store in `policy` which car it steers, and which frames it may not be evaluated on."""
    is_simulated = data.get_column("image") == 0
    policy.car, policy.steering_scale = data.car, data.rig.steering_scale
    policy.trained_tracks |= set(np.unique(data.get_column("track")[is_simulated]).tolist())
    policy.trained_on = np.union1d(policy.trained_on, data.get_frame_ids(training))
    is_training = np.isin(np.arange(len(data)), training)
    for recording, rows in data.iterate_recordings():
        policy.trained_frames = policy.trained_frames.add(recording.signatures, is_training[rows])


def _get_direct_tensors(layer: nn.Module) -> dict[str, Tensor]:
    return {name: tensor for name, tensor in layer.state_dict().items() if "." not in name}


def _get_shapes(tensors: dict[str, Tensor]) -> dict[str, torch.Size]:
    return {name: tensor.shape for name, tensor in tensors.items()}
