import numpy as np
import torch

import drive_il
from drive_il.data.aggregate import AggregatedDataset
from drive_il.evaluation.redrive import RedriveSimulator
from drive_il.evaluation.redrive_view import synthesize_redrive_views
from drive_il.geometry.arcs import local_from_world, offset_pose
from drive_il.sim.rollout import drive_with_expert, rollout


def create_simulator(recording, segments, gust_rad=0, render_frames=True):
    data, rng = AggregatedDataset([recording]), np.random.default_rng(0)
    return RedriveSimulator(data, segments, gust_rad, rng, render_frames)


def test_virtual_car_matches_a_simulated_car(recording, make_fleet):
    """A fleet on the recording's track receives the same steering."""
    simulator = create_simulator(recording, [np.arange(61)])
    fleet = make_fleet(1, {"camera": recording.camera, "sim.suite": "calm"})
    assert np.abs(recording.steering[:60]).max() > 0.1  # it includes a bend
    offsets_m, road = [], np.s_[:, 32:64, 50:110]
    for step in range(25):
        observation = simulator.observe()
        if step == 15:
            expected, unwarped = fleet.observe().frames, torch.from_numpy(recording.frames([step]))
            warped_error, unwarped_error = (
                (frames.float() - expected)[road].abs().mean()
                for frames in (observation.frames, unwarped)
            )
            assert warped_error < 0.7 * unwarped_error
        correction = -0.1 * observation.offset_m - observation.heading_error_rad
        steering = observation.expert_steering + correction + 0.07 * np.sin(step / 5)
        offsets_m.append([simulator.step(steering).item(), fleet.step(steering).item()])
    virtual_m, expected_m = np.transpose(offsets_m)
    assert np.abs(expected_m).max() > 0.3
    assert np.abs(virtual_m - expected_m).max() < 0.05


def test_ground_outside_the_frame_is_filled_from_an_earlier_frame(make_fleet):
    fleet, camera = make_fleet(8, {"sim.suite": "calm"}), drive_il.Camera()
    earlier, *_, current = (step.observation for step in rollout(fleet, drive_with_expert, 5))
    world_pose = torch.tensor(np.array(offset_pose(current.pose.numpy().T, 0.8, 0.15))).T
    frames = current.frames.numpy()
    expected = fleet.render(world_pose, current.station_m).numpy().astype(int)
    dx, dy, yaw = (world_pose - earlier.pose).unbind(1)
    ahead, right = local_from_world(dx, dy, earlier.pose[:, 2].cos(), earlier.pose[:, 2].sin())
    pose, past_pose = np.tile([0, 0.8, 0.15], (8, 1)), torch.stack([ahead, right, yaw], 1).numpy()
    views = synthesize_redrive_views(camera, frames, pose, earlier.frames.numpy(), past_pose)
    training_views, edge = drive_il.side_view(frames, camera, 0.8, 0.15), np.s_[:, 16:, -12:]
    assert abs(views - expected)[edge].mean() < 0.7 * abs(training_views - expected)[edge].mean()


def test_recorded_steering_stays_on_the_path_unless_there_are_gusts(recording):
    def record_offsets(gust_rad):
        segments = [np.arange(100), np.arange(100, 140)]
        simulator = create_simulator(recording, segments, gust_rad, render_frames=False)
        return [step.reached_offset_m for step in rollout(simulator, drive_with_expert, 99)]

    offsets_m = record_offsets(0)
    assert list(map(len, offsets_m)) == [2] * 39 + [1] * 60
    assert torch.cat(offsets_m).abs().max() < 1e-9
    assert torch.cat(record_offsets(0.1)).abs().max() > 1


def test_reset_mask_follows_the_cars_as_segments_end(recording):
    reset_masks = []

    def drive(observation, is_reset):
        reset_masks.append(is_reset.tolist())
        return torch.tensor([1.0, 0])[: len(is_reset)]

    simulator = create_simulator(recording, [np.arange(21), np.arange(3)], render_frames=False)
    intervened = [step.intervened[0].item() for step in rollout(simulator, drive, 20)]
    assert any(intervened[2:-1])
    assert reset_masks == [[True, True], [False, False], *([x] for x in intervened[1:-1])]
