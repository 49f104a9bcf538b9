"""Independent random streams from one seed, and disjoint ranges of track seeds."""

from dataclasses import dataclass
from enum import IntEnum

import numpy as np

TRACK_SEEDS_PER_PURPOSE = 2**40


class Purpose(IntEnum):
    """The data split. The values enter the seeds, so changing one changes the results."""

    TRAINING = 0
    VALIDATION = 1
    EVALUATION = 2


@dataclass(frozen=True)
class SeedStream:
    """The source of one stage's randomness: tracks, appearances, gusts and batches."""

    seed: int
    purpose: Purpose
    stage: str

    def rng(self, name: str = "", skip: int = 0) -> np.random.Generator:
        """Return a new generator, which is a deterministic function of this stream and `name`.

        Args:
            name: Distinguishes the generators of one stage. Its bytes are part of the seed.
            skip: The number of 64-bit outputs to advance by.
        """
        key = (int(self.purpose), *f"{self.stage}/{name}".encode())
        bit_generator = np.random.PCG64(np.random.SeedSequence(self.seed, spawn_key=key))
        return np.random.Generator(bit_generator.advance(skip))


def sample_track_seed(rng: np.random.Generator, purpose: Purpose) -> int:
    """Sample from the seed range of `purpose`. The ranges are disjoint, so no track can leak."""
    return purpose * TRACK_SEEDS_PER_PURPOSE + int(rng.integers(TRACK_SEEDS_PER_PURPOSE))
