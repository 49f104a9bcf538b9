"""Reads the layers of an `nn.Sequential` as NumPy arrays, which are views where possible."""

from dataclasses import dataclass
from enum import IntEnum
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import nn

from drive_il.policy.backbones import Stem


class Activation(IntEnum):
    IDENTITY = 0
    RELU = 1
    ELU = 2


@dataclass(slots=True)
class Layer:
    """A convolution or a dense layer, with the normalisation and the activation that follow it."""

    weight: NDArray[np.float32]  # (outputs, inputs), or (outputs, rows, columns, inputs)
    bias: NDArray[np.float32]
    stride: tuple[int, ...] = ()
    padding: Any = ()
    activation: Activation = Activation.IDENTITY


class Network(NamedTuple):
    """An optional bilinear resize, convolutions, a flattening, and dense layers."""

    resized_size: Any  # (height, width), or None
    convolutions: list[Layer]
    dense_layers: list[Layer]


class UnsupportedLayerError(Exception):
    """The kernels cannot compute a module, so torch must."""


def read_network(backbone: nn.Sequential) -> Network:
    """Return `backbone` as a `Network`, or raise `UnsupportedLayerError`."""
    convolutions: list[Layer] = []
    dense_layers: list[Layer] = []
    resized_size, is_flat = None, False
    module: Any
    for index, module in enumerate(backbone):
        kind, layers = type(module), dense_layers or convolutions
        is_affine = bool(layers) and layers[-1].activation is Activation.IDENTITY
        if kind is nn.ReLU and is_affine:
            layers[-1].activation = Activation.RELU
        elif kind in (Stem, nn.Conv2d) and not is_flat and _is_plain_convolution(module):
            convolutions.append(_read_convolution(module))
        elif kind is nn.Linear and is_flat:
            dense_layers.append(read_dense_layer(module))
        elif kind is nn.Flatten and convolutions and (module.start_dim, module.end_dim) == (1, -1):
            is_flat = True
        elif kind is nn.ELU and is_affine and module.alpha == 1:
            layers[-1].activation = Activation.ELU
        elif kind is nn.BatchNorm2d and is_affine and not (is_flat or module.training):
            _fold_normalization(layers[-1], module)
        elif kind is nn.Upsample and index == 0 and _is_bilinear_resize(module):
            resized_size = module.size
        else:
            raise UnsupportedLayerError(module)
    if not dense_layers:
        raise UnsupportedLayerError(backbone)
    return Network(resized_size, convolutions, dense_layers)


def read_dense_layer(module: nn.Linear) -> Layer:
    """Return `module` as a `Layer`, or raise `UnsupportedLayerError`."""
    weight = np.ascontiguousarray(_read_tensor(module.weight))
    return Layer(weight, _read_bias(module, len(weight)))


def _read_convolution(module: nn.Conv2d) -> Layer:
    weight = np.ascontiguousarray(_read_tensor(module.weight).transpose(0, 2, 3, 1))
    return Layer(weight, _read_bias(module, len(weight)), module.stride, module.padding)


def _read_bias(module: nn.Module, output_count: int) -> NDArray[np.float32]:
    if (bias := module.bias) is None:
        return np.zeros(output_count, np.float32)
    if (array := _read_tensor(bias)).shape != (output_count,):
        raise UnsupportedLayerError(module)
    return np.ascontiguousarray(array)


def _read_tensor(tensor: Any) -> NDArray[np.float32]:
    if tensor is None or tensor.dtype is not torch.float32 or not tensor.is_cpu:
        raise UnsupportedLayerError(tensor)
    return tensor.data.numpy()


def _fold_normalization(layer: Layer, module: nn.BatchNorm2d) -> None:
    scale = _read_tensor(module.weight) / np.sqrt(_read_tensor(module.running_var) + module.eps)
    layer.weight = np.multiply(layer.weight, scale[:, None, None, None], dtype=np.float32)
    centered = layer.bias - _read_tensor(module.running_mean)
    layer.bias = centered * scale + _read_bias(module, len(scale))


def _is_plain_convolution(module: nn.Conv2d) -> bool:
    options = module.groups, module.dilation, module.padding_mode, type(module.padding)
    return options == (1, (1, 1), "zeros", tuple)


def _is_bilinear_resize(module: nn.Upsample) -> bool:
    return module.mode == "bilinear" and not module.align_corners and type(module.size) is tuple
