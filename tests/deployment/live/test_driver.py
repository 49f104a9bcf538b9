"""`drive-il drive`, against the stand-in of each simulator."""

import base64
import math
import os
import shutil
import signal
import threading
from contextlib import suppress

import numpy as np
import pytest
from websockets import ConnectionClosed

import drive_il
from drive_il.config.loading import build_settings
from drive_il.config.sections import NetworkConfig
from drive_il.data.aggregate import AggregatedDataset
from drive_il.data.images import decode_image
from drive_il.deployment.export import export_onnx
from drive_il.deployment.live import donkey, link
from drive_il.deployment.live.pilot import Pilot
from drive_il.pipeline.contexts import get_augmentation
from drive_il.policy.policy import Policy
from drive_il.policy.storage import save_policy
from drive_il.runtime.seeds import Purpose, SeedStream
from drive_il.training.cloning import PolicyTrainer
from drive_il.training.initialization import create_policy
from drive_il.training.trainer import TrainerOptions

from .stand_ins import encode_image


def create_image(red, height=48, width=128):
    return encode_image(np.full((height, width, 3), (red, 0, 0), np.uint8))


def get_steering(stand_in):
    return [steering for steering, _ in stand_in.controls]


@pytest.fixture(scope="module")
def trained_policy_path(make_dataset, tmp_path_factory):
    settings, directory = build_settings({"train.steps": 300}), tmp_path_factory.mktemp("policy")
    stream, augmentation = SeedStream(0, Purpose.TRAINING, "test"), get_augmentation(settings)
    policy = create_policy(settings.camera, settings.network, stream)
    trainer = PolicyTrainer(
        settings.network, settings.train, augmentation, directory, TrainerOptions(), False
    )
    trainer.train(policy, AggregatedDataset([make_dataset(6000)]), stream=stream)
    save_policy(policy, directory / "policy.safetensors")
    return directory / "policy.safetensors"


def test_a_trained_policy_keeps_its_lane_with_decimal_commas(
    run_drive, simulator, stand_in, trained_policy_path
):
    stand_in.decimal_mark = ","
    result = run_drive(trained_policy_path, 600)
    assert stand_in.world.distance_m > 250
    assert max(stand_in.world.offsets_m) < 0.7
    assert np.ptp(get_steering(stand_in)) > 0.2  # the track has bends
    assert result["interventions"] == {"udacity": None, "donkey": 0}[simulator]
    assert (result["frames"], result["stale_frames"], result["connections"]) == (600, 0, 1)


@pytest.mark.parametrize(("initial_mps", "decimal_mark"), [(0, "."), (20, ",")])
def test_the_throttle_holds_the_speed(run_drive, simulator, stand_in, initial_mps, decimal_mark):
    stand_in.world.speed_mps, stand_in.decimal_mark = initial_mps, decimal_mark
    stand_in.omitted_fields = {"cte"}
    run_drive("steer_right", 200, "--speed-mps", {"udacity": 6, "donkey": 6 / 8}[simulator])
    assert stand_in.world.speed_mps == pytest.approx(6, rel=0.02)
    assert stand_in.controls[0][1] * (6 - initial_mps) > 0
    assert set(get_steering(stand_in)) == {0.25}


def test_steering_is_converted_to_the_same_curvature(run_drive, stand_in):
    def compute_curvature(wheelbase_m, wheel_deg):
        rear_radius_m = wheelbase_m / math.tan(math.radians(wheel_deg))
        return 1 / math.hypot(rear_radius_m, wheelbase_m / 2)

    run_drive("FullSize", 1)
    world, (steering,) = stand_in.world, get_steering(stand_in)
    actual = compute_curvature(world.wheelbase_m, steering * world.lock_deg)
    assert actual == pytest.approx(compute_curvature(5, 0.25 * 45), rel=1e-4)


@pytest.mark.parametrize(
    ("simulator", "policy", "expected"),
    [("udacity", "Lake", 0.25), ("donkey", "Tub", 0.25), ("donkey", "MeasuredTub", 0.25 * 24 / 16)],
)
def test_steering_of_a_policy_trained_on_logs(run_drive, stand_in, policy, expected):
    run_drive(policy, 1)
    assert get_steering(stand_in) == [expected]


def test_a_reconnect_resets_the_policy_and_starts_a_recorded_drive(run_drive, stand_in, tmp_path):
    def script():
        for frame_count in (3, 2):
            with stand_in.connect():
                stand_in.drive(frame_count)

    result = run_drive("CountFrames", script, "--max-frames", 5, "--record", tmp_path)
    assert get_steering(stand_in) == [0.01, 0.02, 0.03, 0.01, 0.02]
    assert result["connections"] == 2
    assert drive_il.open_dataset(tmp_path).labels["drive"].tolist() == [0, 0, 0, 1, 1]


def test_only_the_newest_frame_is_answered(run_drive, stand_in, monkeypatch):
    is_busy, has_sent, compute_steering = (
        threading.Event(),
        threading.Event(),
        Pilot.compute_steering,
    )

    def compute_slowly(*arguments):
        is_busy.set()
        has_sent.wait()
        threading.Event().wait(0.2)
        return compute_steering(*arguments)

    def script():
        with stand_in.connect():
            for red in (51, 102, 153, 204):
                stand_in.send_message(stand_in.format_telemetry(image=create_image(red)))
                is_busy.wait()
            has_sent.set()
            stand_in.controls += [stand_in.receive_controls() for _ in range(2)]

    monkeypatch.setattr(Pilot, "compute_steering", compute_slowly)
    assert run_drive("read_red", script, "--max-frames", 2)["stale_frames"] == 2
    assert get_steering(stand_in) == pytest.approx([0.2, 0.8], abs=0.01)  # so the frames are RGB


@pytest.mark.parametrize("frame_count", [0, 2])
def test_a_frame_of_the_wrong_size_is_an_error(
    run_drive, stand_in, tmp_path, monkeypatch, frame_count
):
    def script():
        with stand_in.connect():
            stand_in.drive(frame_count)
            stand_in.drive(10**6, image=create_image(0, 160, 320))

    monkeypatch.setattr(donkey, "RESIZE_TIMEOUT_S", 0.05)
    error = run_drive("FullSize", script, "--record", tmp_path / "data", is_rejected=True)
    assert "a frame of size 320×160, but the policy takes 128×48" in error
    if frame_count:
        assert len(drive_il.open_dataset(tmp_path / "data")) == frame_count
    else:
        assert not list(tmp_path.iterdir())


def test_an_oversized_message_is_an_error(run_drive, stand_in):
    def script():
        with stand_in.connect():
            stand_in.send_message(stand_in.format_telemetry(image="A" * link.MAX_MESSAGE_BYTES))
            stand_in.receive_controls()

    assert "over 4 MiB" in run_drive("read_red", script, is_rejected=True)


def test_unreadable_messages_are_skipped(run_drive, simulator, stand_in):
    truncated = base64.b64encode(base64.b64decode(stand_in.world.render_image())[:-300]).decode()

    def script():
        with stand_in.connect():
            stand_in.drive(1)
            stand_in.drive(1, image=truncated)
            messages = [
                stand_in.format_telemetry().replace('"image"', '"image'),
                stand_in.format_telemetry().replace('"image"', '"other"'),
            ]
            if simulator == "donkey":
                messages[1] = "[1]\n"
            for message in messages:
                stand_in.send_message(message)
                if simulator == "udacity":  # it sends nothing more without a reply
                    assert stand_in.receive_event() == ["manual", {}]
            stand_in.drive(1)

    result = run_drive("CountFrames", script, "--max-frames", 2)
    assert get_steering(stand_in) == [0.01, 0.01, 0.02]
    assert result["unreadable_messages"] == 3


@pytest.mark.parametrize("signum", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_ends_the_drive_and_saves_every_frame(
    run_drive, simulator, stand_in, tmp_path, signum
):
    images, speeds_mps = [], []

    def script():
        with stand_in.connect():
            for _ in range(12):
                images.append(base64.b64decode(stand_in.world.render_image()))
                speeds_mps.append(stand_in.world.speed_mps)
                stand_in.drive(1)
            os.kill(os.getpid(), signum)

    result = run_drive("FullSize", script, "--record", tmp_path)
    dataset = drive_il.open_dataset(result["dataset"])
    assert np.array_equal(dataset.frames(slice(None)), list(map(decode_image, images)))
    assert dataset.steering == pytest.approx(get_steering(stand_in), abs=1e-6)
    assert dataset.labels["speed_mps"] == pytest.approx(speeds_mps, abs=1e-3)
    assert (dataset.camera, dataset.log.format) == (drive_il.Camera(), simulator)
    assert dataset.car.wheelbase_m == stand_in.world.wheelbase_m
    assert dataset.car.full_lock_rad == math.radians(stand_in.world.lock_deg)
    assert not (tmp_path / "log").exists()


@pytest.mark.parametrize("simulator", ["udacity"])
def test_the_log_that_a_killed_process_leaves_can_be_imported(run_drive, stand_in, tmp_path):
    def script():
        with stand_in.connect():
            stand_in.drive(6)
            shutil.copytree(tmp_path / "data/log", tmp_path / "log")
            stand_in.drive(1)

    run_drive("CountFrames", script, "--max-frames", 7, "--record", tmp_path / "data")
    dataset = drive_il.import_log(tmp_path / "log", tmp_path / "a", full_lock=1, positive="right")
    assert dataset.steering[:5] == pytest.approx([0.01, 0.02, 0.03, 0.04, 0.05])


@pytest.mark.parametrize("simulator", ["donkey"])
def test_other_commands_accept_a_recording(
    run_drive, run_command, trained_policy_path, tmp_path, no_report_or_video
):
    data = run_drive(trained_policy_path, 200, "--record", tmp_path / "data")["dataset"]
    assert run_command("inspect", data, "--out", tmp_path / "sheet.png")["frames"] == 200
    metrics = run_command("eval", trained_policy_path, "--data", data, "--out", tmp_path / "a.png")
    assert metrics["offline"]["mae"] < 1e-3  # the labels are this policy's own
    run_command("train", "--data", data, "--train.steps", 2, "--out", tmp_path / "run")
    assert drive_il.load_policy(tmp_path / "run").car == donkey.CAR


def test_duration_ends_the_drive(run_drive, stand_in):
    def script():
        with stand_in.connect(), suppress(ConnectionClosed, EOFError, ConnectionError):
            stand_in.drive(10**6, pause_s=0.01)

    assert 1 <= run_drive("read_red", script, "--duration-s", 0.1)["frames"] <= 11


@pytest.mark.parametrize("simulator", ["donkey"])
@pytest.mark.parametrize("is_onnx", [False, True])
def test_past_frames_are_selected_by_the_simulators_time(run_drive, stand_in, tmp_path, is_onnx):
    policy, path = Policy(drive_il.Camera(), NetworkConfig(frames=2)), tmp_path / "policy.onnx"
    policy.car, images = donkey.CAR, []
    if is_onnx:
        export_onnx(policy, path)
    else:
        save_policy(policy, path := path.with_suffix(".safetensors"))

    def script():
        with stand_in.connect():
            for index in range(5):
                images.append(encode_image(np.roll(frame, 20 * index, axis=1)))
                stand_in.drive(1, image=images[-1])

    frame = stand_in.world.fleet.render_frames()[0].numpy()
    run_drive(path, script, "--max-frames", 5)
    frames = np.array([decode_image(base64.b64decode(image)) for image in images])
    expected = policy.steer(frames[[[0, 0], [0, 1], [0, 2], [1, 3], [2, 4]]])  # 0.1 s at 20 Hz
    assert abs(expected[-1] - policy.steer(frames[[[3, 4]]])) > 1e-4
    assert get_steering(stand_in) == pytest.approx(expected, abs=1e-5)


@pytest.mark.parametrize(
    ("flags", "expected"),
    [
        ("--simulator carla", "choose from udacity, donkey"),
        ("--simulator udacity --max-cte 2", "--max-cte does not apply"),
        ("--simulator donkey --port 70000", "port"),
        ("--simulator donkey --speed-mps nan", "speed_mps"),
        ("--simulator donkey --record .", "is not empty"),
        ("", "--simulator"),
    ],
)
def test_invalid_options_are_rejected(run_rejected_command, tmp_path, flags, expected):
    assert expected in run_rejected_command("drive", tmp_path / "missing", *flags.split())
