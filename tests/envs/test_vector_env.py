import gymnasium
import numpy as np
import pytest

from drive_il.runtime.errors import ConfigError


def create_vector_env(env_count, **options):
    return gymnasium.make_vec("drive_il:DriveIL-v0", num_envs=env_count, **options)


@pytest.mark.parametrize("suite", ["standard", "hard"])
def test_vector_env_of_one_car_matches_the_single_env_until_termination(suite):
    vector_env = create_vector_env(1, suite=suite)
    single_env = gymnasium.make("drive_il:DriveIL-v0", suite=suite)
    assert vector_env.single_observation_space == single_env.observation_space
    assert vector_env.single_action_space == single_env.action_space
    vector_env.reset(seed=3)
    _, info = single_env.reset(seed=3)
    for step in range(200):
        action = np.float32([info["expert_steering"] if step < 40 else 0.3])
        frames, *outcomes, infos = vector_env.step(action[None])
        frame, *outcome, info = single_env.step(action)
        assert [values[0] for values in outcomes] == pytest.approx(outcome, abs=2e-2)
        assert {name: infos[name][0] for name in info} == pytest.approx(info, abs=2e-2)
        assert np.abs(frames[0].astype(int) - frame).mean() < 1
        if outcome[1]:
            break
    assert 40 < step < 199


def test_car_autoresets_in_the_step_after_its_episode_ends():
    envs = create_vector_env(4, track="racetrack", max_episode_steps=30)
    _, info = envs.reset(seed=0)
    is_done, lengths, history = np.zeros(4, bool), np.zeros(4, int), []
    for _ in range(70):
        actions = np.where([True, False, False, False], 1, info["expert_steering"])
        frames, reward, terminated, truncated, info = envs.step(actions)
        assert frames in envs.observation_space
        assert not np.stack([reward, info["offset_m"], terminated])[:, is_done].any()
        lengths, is_done = np.where(is_done, 0, lengths + 1), terminated | truncated
        assert np.array_equal(truncated, lengths == 30)
        history.append([terminated, truncated])
    terminations, truncations = np.sum(history, axis=0)
    assert terminations[0] > 2 and not terminations[1:].any()
    assert truncations.tolist() == [0, 2, 2, 2]


def test_reset_is_reproducible_and_invalid_actions_are_rejected():
    envs = create_vector_env(3)
    first, repeated, other = (envs.reset(seed=seed)[0] for seed in (1, 1, 2))
    assert np.array_equal(first, repeated) and not np.array_equal(first, other)
    for actions in ([0, 0], [0, np.nan, 0]):
        with pytest.raises(ConfigError, match="3 finite steering values"):
            envs.step(actions)
