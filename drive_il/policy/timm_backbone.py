"""Backbones from timm's registry: `timm:NAME`. Only `load_weights` uses the network."""

import re
from typing import Any, NamedTuple

from torch import Tensor, nn

from drive_il.config.base import suggest_name
from drive_il.config.user_code import TIMM_PREFIX
from drive_il.runtime.errors import ConfigError

SIZE_MULTIPLE = 32  # the stride of most models; a fixed input size is padded to a multiple of it
FEATURE_NORM = 4.0  # at unit variance, AdamW's first steps deactivate the next layer's ReLUs
# It excludes `hf-hub:` and `local-dir:`, with which timm reads a configuration from elsewhere.
_NAME_PATTERN = re.compile(r"\w+(\.[\w.-]+)?", re.ASCII)


class Normalization(NamedTuple):
    """Of each RGB channel, for values in [0, 1]."""

    mean: tuple[float, ...]
    stddev: tuple[float, ...]


class TimmBackbone(nn.Module):
    """A model's last feature map, flattened and standardised. Pooling would discard positions.

    Args:
        source: `timm:NAME`, where NAME may have the tag of a checkpoint.
        load_weights: Start from the checkpoint, which timm downloads unless it is cached.
    """

    def __init__(self, source: str, height: int, width: int, load_weights: bool = False) -> None:
        super().__init__()
        import timm  # slow to import

        options: dict[str, Any] = {}
        self._padding = 0, 0, 0, 0
        if read_timm_config(source).fixed_input_size:
            self._padding = 0, -width % SIZE_MULTIPLE, -height % SIZE_MULTIPLE, 0  # right and top
            options["img_size"] = height + self._padding[2], width + self._padding[1]
        name = source.removeprefix(TIMM_PREFIX)
        self.model: Any = timm.create_model(name, load_weights, num_classes=0, **options)

    def forward(self, images: Tensor) -> Tensor:
        if any(self._padding):
            images = nn.functional.pad(images, self._padding)
        features = self.model.forward_features(images).flatten(1).float()
        standardized = nn.functional.layer_norm(features, features.shape[1:])
        return standardized * (FEATURE_NORM / features.shape[1] ** 0.5)


def is_timm_backbone(source: object) -> bool:
    """Return whether `source` is `timm:NAME`."""
    return isinstance(source, str) and source.startswith(TIMM_PREFIX)


def read_timm_config(source: str) -> Any:
    """Return the registry's `PretrainedCfg` for `timm:NAME`, or raise `ConfigError`."""
    import timm

    name = source.removeprefix(TIMM_PREFIX)
    if not (_NAME_PATTERN.fullmatch(name) and timm.is_model(name)):
        hint = suggest_name(name, timm.list_models()) or "see timm.list_models()"
        raise ConfigError(f"network.backbone: {name!r:.80} is not in timm's registry; {hint}")
    try:
        return timm.get_pretrained_cfg(name) or timm.models.PretrainedCfg()
    except RuntimeError:
        names = timm.list_pretrained(f"{name.partition('.')[0]}.*")
        raise ConfigError(
            f"network.backbone: timm has no checkpoint {name}; it has {', '.join(names) or 'none'}"
        ) from None


def read_normalization(source: str) -> Normalization:
    """Return what the checkpoint of `timm:NAME` was trained with: for most, ImageNet's."""
    config = read_timm_config(source)
    if not config.has_weights:
        raise ConfigError(f"network.pretrained: timm has no pretrained weights for {source}")
    return Normalization(config.mean, config.std)
