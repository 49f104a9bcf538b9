"""A custom backbone: drive-il run --network.backbone examples/own_backbone.py:Net --out RUN"""

from torch import nn


class Net(nn.Module):
    """Maps (N, 3, height, width) images to (N, features). drive_il adds the head."""

    def __init__(self, height, width):
        super().__init__()
        self.convolutions = nn.Sequential(
            nn.Conv2d(3, 24, 4, stride=4), nn.GELU(), nn.Conv2d(24, 32, 2, stride=2), nn.GELU()
        )
        self.linear = nn.Linear(32 * (height // 8) * (width // 8), 96)

    def forward(self, images):
        return self.linear(self.convolutions(images).flatten(1)).relu()
