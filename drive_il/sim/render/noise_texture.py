"""The texture of road and verge: a repeating tile of noise, with a mipmap for distant rows."""

from functools import cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

from drive_il.kernels.language import KernelArray, f32, interpolate_bilinear, kernel_function

_TEXELS = 128  # a power of two
_STRIDE = _TEXELS + 1  # an extra row and column let the interpolation wrap
_TEXELS_PER_M = f32(_TEXELS / 19)
_LEVEL_COUNT = 8


@cache
def create_noise_texture() -> NDArray[np.float32]:
    """Return the flattened levels. Level k suits samples 2^k texels apart; level 0 has σ = 1."""
    frequency = np.hypot(*np.meshgrid(np.fft.fftfreq(_TEXELS), np.fft.fftfreq(_TEXELS)))
    white = np.fft.fft2(np.random.default_rng(0).normal(size=(_TEXELS, _TEXELS)))
    spectrum = white * (frequency > 0) / (frequency + 0.02) ** 0.8
    sigma = 0.4 * 2.0 ** np.arange(_LEVEL_COUNT)[:, None, None]
    levels = np.fft.ifft2(spectrum * np.exp(-2 * (np.pi * sigma * frequency) ** 2)).real
    padded = np.pad(levels / levels[0].std(), ((0, 0), (0, 1), (0, 1)), mode="wrap")
    return padded.astype(np.float32).ravel()


def select_levels(spacing_m: NDArray[np.float64]) -> NDArray[np.int32]:
    """Return the mipmap level for samples that are `spacing_m` apart."""
    return np.log2(spacing_m * _TEXELS_PER_M).round().clip(0, _LEVEL_COUNT - 1).astype(np.int32)


@kernel_function
def locate_texel(level: int, x: Any, y: Any) -> tuple[Any, Any, Any]:
    """Return the index of the texel at a world point, and the point's fractions within it."""
    column, row = np.floor(x * _TEXELS_PER_M), np.floor(y * _TEXELS_PER_M)
    texel_row = level * _STRIDE + (np.int32(row) & (_TEXELS - 1))
    index = np.int32(texel_row * _STRIDE + (np.int32(column) & (_TEXELS - 1)))
    return index, x * _TEXELS_PER_M - column, y * _TEXELS_PER_M - row


@kernel_function
def sample_noise(texture: KernelArray, index: Any, column_weight: Any, row_weight: Any) -> Any:
    """Interpolate the texture at the result of `locate_texel`."""
    return interpolate_bilinear(texture, index, _STRIDE, column_weight, row_weight)
