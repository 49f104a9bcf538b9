import math

import numpy as np
import pytest

from drive_il.cli.display import format_drive

from .stand_ins import encode_image

CAMERA_FIELDS = {
    *("fov", "offset_x", "offset_y", "offset_z", "rot_x", "fish_eye_x", "fish_eye_y"),
    *("img_w", "img_h", "img_d", "img_enc"),
}


@pytest.fixture
def simulator():
    return "donkey"


def find_messages(stand_in, message_type):
    return [message for message in stand_in.messages if message["msg_type"] == message_type]


def count_departures(stand_in, max_cte):
    return int((np.diff((np.array(stand_in.world.offsets_m[:-1]) > max_cte).astype(int)) > 0).sum())


@pytest.mark.parametrize("max_cte", [1, 2])
def test_each_departure_is_counted_and_the_car_is_moved_back(run_drive, stand_in, max_cte):
    stand_in.decimal_mark = ","
    result, world = run_drive("steer_right", 200, "--max-cte", max_cte), stand_in.world
    assert result["interventions"] == count_departures(stand_in, max_cte) > 3
    assert max(world.offsets_m) < max_cte + 1
    assert not find_messages(stand_in, "reset_car")
    assert result["km"] == pytest.approx(world.distance_m / 8000, rel=0.01)
    assert result["autonomy"] == pytest.approx(1 - 6 * result["interventions"] / (199 / 20))
    assert result["max_abs_offset_m"] == pytest.approx(max(world.offsets_m) / 8, rel=0.2)
    assert f"Interventions         {result['interventions']}\n" in format_drive(result)


@pytest.mark.parametrize("missing", ["activeNode", "set_position"])
def test_without_nodes_the_car_returns_to_the_start(run_drive, stand_in, missing):
    stand_in.omitted_fields = stand_in.ignored_types = {missing}

    def script():
        with stand_in.connect():
            stand_in.drive(5)
            x, y, heading = stand_in.world.fleet.pose[0].tolist()
            stand_in.world.set_pose(x - 3 * math.sin(heading), y + 3 * math.cos(heading), heading)
            stand_in.drive(25)

    assert run_drive("CountFrames", script, "--max-frames", 30)["interventions"] == 1
    assert len(find_messages(stand_in, "reset_car")) == 1
    assert [steering for steering, _ in stand_in.controls].count(0.01) == 2  # the policy is reset


def test_a_start_beside_the_path_is_no_intervention(run_drive, stand_in):
    stand_in.world.fleet.restart(offset_m=3.0)
    assert run_drive("steer_right", 5)["interventions"] == 0
    assert abs(stand_in.world.offset_m) < 0.1


def test_without_cte_there_is_no_score(run_drive, stand_in):
    stand_in.omitted_fields = {"cte"}
    result = run_drive("steer_right", 3)
    assert result["interventions"] is result["autonomy"] is None
    assert "Interventions" not in format_drive(result)


@pytest.mark.parametrize(
    ("policy", "fov_deg", "pitch_deg"),
    [("FullSize", math.degrees(2 * math.atan(math.sqrt(3) * 48 / 128)), 22), ("Tub", 0, 0)],
)
def test_the_camera_is_configured_and_earlier_frames_are_skipped(
    run_drive, stand_in, policy, fov_deg, pitch_deg
):
    def script():
        with stand_in.connect():
            stand_in.drive(2, image=encode_image(np.zeros((120, 160, 3), np.uint8)))
            stand_in.drive(1)

    run_drive(policy, script, "--max-frames", 1)
    assert stand_in.controls[:2] == [(0, 0), (0, 0)]
    (config,) = find_messages(stand_in, "cam_config")
    assert config.keys() == CAMERA_FIELDS | {"msg_type"}  # the simulator fails without one
    assert (int(config["img_w"]), int(config["img_h"])) == (128, 48)
    assert (float(config["fov"]), float(config["rot_x"])) == pytest.approx((fov_deg, pitch_deg))


def test_a_message_may_arrive_in_parts(run_drive, stand_in):
    def script():
        with stand_in.connect():
            message = stand_in.format_telemetry()
            stand_in.send_message(message + message[:100])
            stand_in.receive_controls()
            stand_in.send_message(message[100:])
            stand_in.receive_controls()

    assert run_drive("steer_right", script, "--max-frames", 2)["unreadable_messages"] == 0


def test_an_unknown_scene_is_an_error(run_drive):
    error = run_drive("steer_right", 1, "--scene", "moon", is_rejected=True)
    assert "no scene 'moon'; choose from generated_road, generated_track" in error
