"""Train a steering network on side views in plain PyTorch, and score it by driving.

drive-il collect --out data/demos
python examples/pytorch_loop.py data/demos
"""

import sys

import torch
from torch import nn
from torch.utils.data import DataLoader, WeightedRandomSampler

import drive_il


def train_and_evaluate(path: str, epoch_count: int = 6, km: float = 100) -> dict:
    torch.manual_seed(0)  # seeds the weights, the order and the views
    dataset = drive_il.open_dataset(path)
    training = drive_il.SideViewDataset(dataset, split="train")
    validation = drive_il.SideViewDataset(dataset, split="validation")
    weights = 0.1 + abs(dataset.steering[training.indices])  # oversample the rare tight bends
    loader = DataLoader(training, 64, sampler=WeightedRandomSampler(weights, len(training)))
    network = nn.Sequential(
        training.create_preprocessor(),  # masks the warp's padding, which would reveal the label
        *(nn.Conv2d(3, 32, 4, stride=4), nn.ReLU()),
        *(nn.Conv2d(32, 48, 3, stride=2, padding=1), nn.ReLU()),
        *(nn.Conv2d(48, 64, 3, stride=2, padding=1), nn.ReLU()),
        *(nn.Flatten(), nn.LazyLinear(128), nn.ReLU(), nn.Linear(128, 1), nn.Flatten(0)),
    )
    optimizer = torch.optim.AdamW(network.parameters())
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, 2e-3, epoch_count * len(loader))
    for epoch in range(epoch_count):
        for views, labels in loader:
            optimizer.zero_grad()
            nn.functional.mse_loss(network(views), labels).backward()
            optimizer.step()
            schedule.step()
        with torch.no_grad():
            errors = [network(frames) - labels for frames, labels in DataLoader(validation, 256)]
        print(f"epoch {epoch + 1}: validation error {torch.cat(errors).abs().mean():.4f}")
    return drive_il.evaluate(network, suite="standard", km=km, camera=dataset.camera)


if __name__ == "__main__":
    print(train_and_evaluate(sys.argv[1]))
