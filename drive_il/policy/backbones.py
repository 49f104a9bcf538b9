"""Feature extractors. Each builder's module maps (N, 3, height, width) images to (N, F)."""

import copy
from collections.abc import Callable
from functools import partial
from itertools import pairwise
from math import ceil
from typing import Any

import torch
from torch import Tensor, nn

from drive_il.config import user_code
from drive_il.policy.timm_backbone import TimmBackbone, is_timm_backbone, read_timm_config
from drive_il.runtime.errors import ConfigError, look_up_option


class Stem(nn.Conv2d):
    """A 4×4 convolution with a stride of 4."""

    def __init__(self, channels: int, bias: bool = True) -> None:
        super().__init__(3, channels, 4, stride=4, bias=bias)

    def forward(self, images: Tensor) -> Tensor:
        if images.dtype != torch.bfloat16:
            return super().forward(images)
        # An equivalent convolution: 3 input channels underuse the bfloat16 units, and 12 do not.
        images, weight = _fold_columns(images), _fold_columns(self.weight)
        return nn.functional.conv2d(images, weight, self.bias, (4, 1))


def _fold_columns(images: Tensor) -> Tensor:
    """Reshape (N, 3, H, W) to (N, 12, H, W // 4). In channels-last layout, nothing is copied."""
    pixels = images[..., : images.shape[3] // 4 * 4].permute(0, 2, 3, 1)
    return pixels.unflatten(2, (-1, 4)).flatten(3).permute(0, 3, 1, 2)


def build_small(height: int, width: int) -> nn.Module:
    """Build three convolutions and a dense layer, with F = 128. The stem's stride makes it fast."""
    cell_count = ceil(height // 4 / 4) * ceil(width // 4 / 4)
    return nn.Sequential(
        Stem(32),
        nn.ReLU(inplace=True),
        nn.Conv2d(32, 48, 3, stride=2, padding=1),
        nn.ReLU(inplace=True),
        nn.Conv2d(48, 64, 3, stride=2, padding=1),
        nn.Flatten(),  # before the ReLU, or its gradient has a slower memory layout
        nn.ReLU(inplace=True),
        nn.Linear(64 * cell_count, 128),
        nn.ReLU(inplace=True),
    )


def build_medium(height: int, width: int) -> nn.Module:
    """Build five convolutions with batch normalisation and a dense layer, with F = 128."""
    layers: list[nn.Module] = []
    for convolution in (
        Stem(32, bias=False),
        nn.Conv2d(32, 48, 3, stride=2, padding=1, bias=False),
        nn.Conv2d(48, 48, 3, padding=1, bias=False),
        nn.Conv2d(48, 64, 3, stride=2, padding=1, bias=False),
        nn.Conv2d(64, 64, 3, padding=1, bias=False),
    ):
        layers += [convolution, nn.BatchNorm2d(convolution.out_channels), nn.ReLU(inplace=True)]
    cell_count = ceil(height // 4 / 4) * ceil(width // 4 / 4)
    layers.insert(-1, nn.Flatten())  # before the ReLU, as in `build_small`
    return nn.Sequential(*layers, nn.Linear(64 * cell_count, 128), nn.ReLU(inplace=True))


def build_pilotnet(height: int, width: int) -> nn.Module:
    """Build NVIDIA's PilotNet (Bojarski et al., 2016), with F = 10. It resizes to 200×66."""
    layers: list[nn.Module] = [nn.Upsample(size=(66, 200), mode="bilinear")]
    for depth, (in_channels, out_channels) in enumerate(pairwise((3, 24, 36, 48, 64, 64))):
        kernel, stride = (5, 2) if depth < 3 else (3, 1)
        layers += [nn.Conv2d(in_channels, out_channels, kernel, stride), nn.ELU(inplace=True)]
    layers.append(nn.Flatten())
    for in_features, out_features in pairwise((64 * 18, 100, 50, 10)):
        layers += [nn.Linear(in_features, out_features), nn.ELU(inplace=True)]
    return nn.Sequential(*layers)


def build_resnet18(height: int, width: int) -> nn.Module:
    """Build an untrained ResNet-18, with F = 128. Global pooling would discard positions."""
    import torchvision  # slow to import, and needed only here

    network = torchvision.models.resnet18(weights=None)
    network.avgpool = network.fc = nn.Identity()
    feature_count = 512 * ceil(height / 32) * ceil(width / 32)
    return nn.Sequential(network, nn.Linear(feature_count, 128), nn.ReLU(inplace=True))


BACKBONES: dict[str, Callable[[int, int], nn.Module]] = {
    "small": build_small,
    "medium": build_medium,
    "pilotnet": build_pilotnet,
    "resnet18": build_resnet18,
}


def build_backbone(
    source: user_code.Source, height: int, width: int, load_weights: bool = False
) -> tuple[nn.Module, int]:
    """Return the backbone that `source` names, and its feature count F.

    Args:
        source: A key of `BACKBONES`, `timm:NAME`, or user code: a builder, or a module, which is
            copied.
        load_weights: Download and load the pretrained weights of `timm:NAME`.

    Raises:
        ConfigError: It fails on test images, or its output is not float32 of shape (N, F).
    """
    name = user_code.get_source_name(source)
    if user_code.is_user_code(source):
        build = user_code.load_source("network.backbone", source)
    elif is_timm_backbone(source):
        read_timm_config(name)
        build = partial(TimmBackbone, name)
    else:
        build = look_up_option("backbone", name, BACKBONES)
    try:
        module = copy.deepcopy(build) if isinstance(build, nn.Module) else build(height, width)
        is_module = isinstance(module, nn.Module)
        outputs: list[Any] = _probe_module(module.cpu(), height, width) if is_module else [None]
    except Exception as error:
        context = f"network.backbone: {name} fails on images of 3×{height}×{width}"
        raise user_code.wrap_user_error(context, error) from error
    for batch_size, output in enumerate(outputs, start=1):
        is_float32 = isinstance(output, torch.Tensor) and output.dtype == torch.float32
        if not is_float32 or output.ndim != 2 or len(output) != batch_size:
            raise ConfigError(
                f"network.backbone: {name}(height, width) must return an nn.Module that maps "
                "(N, 3, height, width) images to float32 (N, features), in training and for N = 1"
            )
    if load_weights:  # after the checks, so that a model that fails them is not downloaded
        module = _load_pretrained(name, height, width)
    return module, outputs[0].shape[1]


def _load_pretrained(name: str, height: int, width: int) -> nn.Module:
    try:
        return TimmBackbone(name, height, width, load_weights=True)
    except Exception as error:  # of the hub's client, of the cache, or of timm
        cause = f"{type(error).__name__}: {str(error).strip().partition('\n')[0]}"
        raise ConfigError(
            f"network.pretrained: cannot load the weights of {name}: {cause}"
        ) from error


def _probe_module(module: nn.Module, height: int, width: int) -> list[Any]:
    """Return the outputs for one image in evaluation mode, and for two in training mode."""
    images = torch.zeros(2, height, width, 3).permute(0, 3, 1, 2)  # as from `Preprocessor`
    with torch.no_grad():
        return [module.eval()(images[:1]), copy.deepcopy(module).train()(images)]
