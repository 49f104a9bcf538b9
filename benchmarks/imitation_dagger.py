"""DAgger's labels per second: imitation's `SimpleDAggerTrainer` on highway-env, beside drive_il.

imitation needs older libraries, so this runs in an environment of its own and calls the other's
`drive-il`. docs/performance.md has the commands.
"""

import argparse
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from contextlib import redirect_stdout

os.environ.setdefault("PYGAME_HIDE_SUPPORT_PROMPT", "1")

import gymnasium
import highway_env  # noqa: F401 - it registers the envs
import numpy as np
import torch
from imitation.algorithms.bc import BC
from imitation.algorithms.dagger import SimpleDAggerTrainer
from imitation.util.logger import configure
from stable_baselines3.common.policies import ActorCriticCnnPolicy, BasePolicy
from stable_baselines3.common.vec_env import DummyVecEnv

ENVS = 4
LABELS = 1200
REPEATS = 3
LOOK_AHEAD_M = 6.0
CONFIG = {
    "observation": {
        "type": "GrayscaleObservation",
        "observation_shape": (128, 48),
        "stack_size": 1,
        "weights": [0.2989, 0.5870, 0.1140],
    },
    "other_vehicles": 1,  # the fewest that this version takes
    "policy_frequency": 10,
    "simulation_frequency": 10,
    "duration": 10,  # seconds, as in drive_il's drives
    "offscreen_rendering": True,
}


class EmptyRoad(gymnasium.Wrapper):
    """This version always adds a car ahead, which would slow it down."""

    def reset(self, **options):
        first = super().reset(**options)
        del self.unwrapped.road.vehicles[1:]
        return first


class PurePursuit(BasePolicy):
    """Reads the cars' true state, as drive_il's expert does."""

    def __init__(self, envs):
        super().__init__(envs.observation_space, envs.action_space)
        self.envs = envs.envs

    def _predict(self, observation, deterministic=False):
        return torch.tensor([[self.steering(env.unwrapped.vehicle)] for env in self.envs])

    @staticmethod
    def steering(car):
        along_m, _ = car.lane.local_coordinates(car.position)
        dx, dy = car.lane.position(along_m + LOOK_AHEAD_M, 0) - car.position
        bearing = np.arctan2(dy, dx) - car.heading
        wheel_rad = np.arctan(2 * car.LENGTH * np.sin(bearing) / np.hypot(dx, dy))
        return float(np.clip(wheel_rad / (np.pi / 4), -1, 1))


class Gathering(SimpleDAggerTrainer):
    def extend_and_update(self, bc_train_kwargs=None):
        """Neither side's training is timed."""


def imitation_labels_per_s():
    envs = DummyVecEnv([lambda: EmptyRoad(gymnasium.make("racetrack-v0", config=CONFIG))] * ENVS)
    spaces = {"observation_space": envs.observation_space, "action_space": envs.action_space}
    rng = np.random.default_rng(0)
    with tempfile.TemporaryDirectory() as directory:
        logger = configure(directory, format_strs=[])
        learner = ActorCriticCnnPolicy(**spaces, lr_schedule=lambda _: 1e-3)
        trainer = Gathering(
            venv=envs,
            scratch_dir=directory,
            expert_policy=PurePursuit(envs),
            rng=rng,
            bc_trainer=BC(**spaces, policy=learner, rng=rng, device="cpu", custom_logger=logger),
            beta_schedule=lambda _: 0.25,
            custom_logger=logger,
        )
        started = time.perf_counter()
        trainer.train(1, rollout_round_min_timesteps=LABELS)
        seconds = time.perf_counter() - started
        return logger.default_logger.name_to_value["dagger/round_timestep_count"] / seconds


def drive_il_labels_per_s(command):
    line = [command, "bench", "--only", "dagger", "--device", "cpu", "--json"]
    rows = json.loads(subprocess.run(line, stdout=subprocess.PIPE, check=True).stdout)["rows"]
    return {row["case"]: row["value"] for row in rows}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("drive_il", help="the path of the drive-il command")
    command = parser.parse_args().drive_il
    with redirect_stdout(sys.stderr):
        theirs = statistics.median(imitation_labels_per_s() for _ in range(REPEATS))
    ours = drive_il_labels_per_s(command)
    speedups = {suite: rate / theirs for suite, rate in ours.items()}
    print(json.dumps({"imitation": theirs, "drive_il": ours, "speedup": speedups}, indent=2))


if __name__ == "__main__":
    main()
