import json
import socket

import pytest
from websockets import InvalidStatus

from drive_il.deployment.live import udacity

from .stand_ins import HOST, TIMEOUT_S, UdacityStandIn


@pytest.fixture
def simulator():
    return "udacity"


def test_a_silent_client_gets_the_handshake_and_pongs(run_drive, stand_in, monkeypatch):
    def script():
        with stand_in.connect() as connection:
            opening = connection.recv(TIMEOUT_S)
            assert opening[0] == "0" and json.loads(opening[1:])["sid"]
            assert connection.recv(TIMEOUT_S) == "40"
            connection.send("2")
            assert connection.recv(TIMEOUT_S) == "3"
            stand_in.drive(1)

    monkeypatch.setattr(udacity, "HANDSHAKE_DELAY_S", 0.01)
    run_drive("steer_right", script, "--max-frames", 1)


@pytest.mark.parametrize("event", ['["telemetry",{}]', '["telemetry",null]', '["telemetry"]'])
def test_manual_driving_is_acknowledged_and_resets_the_policy(run_drive, stand_in, event):
    def script():
        with stand_in.connect() as connection:
            stand_in.drive(2)
            connection.send(f"42{event}")
            assert stand_in.receive_event() == ["manual", {}]
            stand_in.drive(1)
            assert stand_in.receive_controls() == (0, 0)  # the throttle is released on exit

    assert run_drive("CountFrames", script, "--max-frames", 3)["unreadable_messages"] == 0
    assert [steering for steering, _ in stand_in.controls] == [0.01, 0.02, 0.01]


def test_a_new_client_replaces_one_that_never_closed(run_drive, stand_in):
    restarted = UdacityStandIn({}, stand_in.port, decimal_mark=",")

    def script():
        with stand_in.connect():
            stand_in.drive(2)
            with restarted.connect():
                restarted.drive(1)

    run_drive("CountFrames", script, "--max-frames", 3)
    assert restarted.controls[0][0] == 0.01


def test_a_web_page_cannot_connect(run_drive, stand_in):
    def script():
        with pytest.raises(InvalidStatus, match="403"), stand_in.connect(origin="http://a.test"):
            pass
        with stand_in.connect():
            stand_in.drive(1)

    assert run_drive("steer_right", script, "--max-frames", 1)["connections"] == 1


def test_a_port_in_use_is_an_error(run_rejected_command, policies_path):
    with socket.create_server((HOST, 0)) as server:
        port, policy = server.getsockname()[1], f"{policies_path}:read_red"
        error = run_rejected_command("drive", policy, "--simulator", "udacity", "--port", port)
    assert f"cannot listen on 127.0.0.1:{port}" in error
