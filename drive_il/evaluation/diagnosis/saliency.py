"""Saliency maps: the pixels that the steering depends on."""

import numpy as np
import torch
from numpy.typing import NDArray
from scipy.ndimage import gaussian_filter, zoom
from torch import Tensor

from drive_il.policy.policy import Policy

_SAMPLE_COUNT = 16
_NOISE_STDDEV = 0.15  # relative to the standard deviation of the preprocessed input


def compute_saliency(policy: Policy, frames: Tensor) -> NDArray[np.float32]:
    """Return the SmoothGrad (Smilkov et al., 2017) saliency of (N, H, W, 3) uint8 `frames`.

    Returns:
        (N, H, W): |∂ steering / ∂ pixel|, averaged over noisy copies, blurred, and scaled to a
        maximum of 1 per frame. Pixels that preprocessing masks are 0, and all pixels are if the
        backbone propagates no gradient.
    """
    generator = torch.Generator().manual_seed(0)
    inputs, mask = policy.window(frames.to(policy.device)), policy.window.mask.permute(2, 0, 1)
    gradient_sum = torch.zeros_like(inputs)
    for _ in range(_SAMPLE_COUNT):
        noise = torch.randn(inputs.shape, generator=generator).to(inputs)
        noisy = (inputs + _NOISE_STDDEV * mask * noise).requires_grad_()
        steering = policy.compute_distribution(noisy.clone()).mean  # a backbone may work in place
        gradient_sum += torch.autograd.grad(steering.sum(), noisy, materialize_grads=True)[0]
    saliency = (gradient_sum * mask).abs().sum(1).numpy(force=True)
    saliency = gaussian_filter(saliency, policy.window.size[1] / 128, axes=(1, 2))
    saliency *= mask[0].numpy(force=True) / (saliency.max(axis=(1, 2), keepdims=True) + 1e-20)
    height, rows = policy.camera.height // policy.network.shrink, policy.window.rows
    padded = np.pad(saliency, ((0, 0), (rows.start, height - rows.stop), (0, 0)))
    return zoom(padded, np.divide(frames.shape[:3], padded.shape), order=0)
