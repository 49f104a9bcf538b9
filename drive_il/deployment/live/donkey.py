"""The Donkey simulator (sdsandbox): a TCP server that exchanges flat JSON objects.

It ends each message with a newline, and writes numbers in its machine's locale. It reads only
strings, with decimal points, and discards a message that ends with a newline.

Its world is 8 times the size of a model car's. Telemetry divides `speed` and `pos_*` by 8, whereas
`cte`, `node_position` and `set_position` are in world units.
"""

import base64
import json
import math
import re
import select
import socket
import time
from collections.abc import Callable
from contextlib import closing, suppress
from typing import Any

from drive_il.config.camera import Camera
from drive_il.config.live import LiveOptions
from drive_il.data.images import inspect_image
from drive_il.deployment.live import link
from drive_il.deployment.live.link import LinkStats, LiveSimulator, Rig, Telemetry, print_status
from drive_il.geometry.bicycle import Bicycle
from drive_il.importers.donkey import FORMAT
from drive_il.runtime.errors import ConfigError

UNITS_PER_M = 8
CAR = Bicycle(wheelbase_m=1.7, full_lock_rad=math.radians(16))  # with world units as metres
TUB_CAR = Bicycle(FORMAT.defaults.wheelbase_m, math.radians(FORMAT.defaults.wheel_angle_deg(1)))
RESIZE_TIMEOUT_S = 2.0  # frames keep their old size until the simulator applies `cam_config`
RETRY_FRAME_COUNT = 20  # between attempts to move the car back to the path
_MAX_MODEL_WHEELBASE_M = 1.0
_SOCKET_TIMEOUT_S = 1.0
_DECIMAL_COMMA = re.compile(rb",(?=\d)")  # a comma between fields is followed by a quote

type Message = dict[str, Any]


class InterventionMonitor:
    """Detects that |`cte`| exceeds `max_cte`, and moves the car to the path's nearest node."""

    def __init__(self, max_cte: float, send: Callable[..., None]) -> None:
        self._max_cte, self._send = max_cte, send
        self._outside_count = 0  # consecutive frames beyond `max_cte`
        self._height: float | None = None

    def update(self, telemetry: Telemetry, message: Message) -> Telemetry:
        """Return `telemetry` with its offset and flags, from the `message` it was parsed from."""
        cte, previous_count = link.parse_finite(message["cte"]), self._outside_count
        telemetry = telemetry._replace(offset_m=cte / UNITS_PER_M)
        if abs(cte) <= self._max_cte:
            self._outside_count = 0
            return telemetry._replace(is_reset=telemetry.is_reset or previous_count > 0)
        self._outside_count += 1
        attempt, remainder = divmod(previous_count, RETRY_FRAME_COUNT)
        if not remainder and attempt % 2 == 0 and "activeNode" in message:
            self._height = float(message["pos_y"]) * UNITS_PER_M if "pos_y" in message else None
            self._send("node_position", index=int(message["activeNode"]))
        elif not remainder:
            print_status(f"|cte| is {abs(cte):.1f}, above --max-cte; returning to the start line")
            self._send("reset_car")
        is_spawned_outside = telemetry.is_reset and telemetry.speed_mps < TUB_CAR.standstill_mps
        return telemetry._replace(is_intervention=not (previous_count or is_spawned_outside))

    def move_car(self, node: Message) -> None:
        """Handle the reply to `node_position`. The car keeps its height above the node."""
        keys = "pos_x", "pos_y", "pos_z", "Qx", "Qy", "Qz", "Qw"
        pose = {key: link.parse_finite(node[key]) for key in keys}
        pose["pos_y"] = max(pose["pos_y"], -math.inf if self._height is None else self._height)
        self._send("set_position", **pose)


class DonkeyLink:
    """A `Link` that connects to the simulator, loads a scene if necessary, and sets the camera."""

    def __init__(self, options: LiveOptions, rig: Rig) -> None:
        self.stats, self._options, self._rig = LinkStats(), options, rig
        self._socket: socket.socket | None = None
        self._buffer = b""
        self._reset_car_state()
        print_status(f"waiting for the simulator at {options.host}:{options.port}")

    def receive_telemetry(self) -> Telemetry | None:
        lines, newest, received_s = self._receive_lines(), None, time.perf_counter()
        for line in lines:
            with self.stats.skip_unreadable():
                if message := self._handle_line(line):
                    self.stats.stale_frames += newest is not None
                    newest = message
        telemetry = None
        with self.stats.skip_unreadable():
            telemetry = self._parse_telemetry(newest, received_s) if newest else None
        return self._wait_for_resize(telemetry) if self._is_resizing else telemetry

    def send_controls(self, steering: float, throttle: float) -> None:
        pedals = {"throttle": max(throttle, 0.0), "brake": max(-throttle, 0.0)}
        self._send("control", steering=steering, **pedals)

    def close(self) -> None:
        """Disconnect, which removes the car from the scene."""
        if self._socket:
            self._socket.close()
        self._socket, self._buffer = None, b""

    def _reset_car_state(self) -> None:
        self._monitor = InterventionMonitor(self._options.max_cte or math.inf, self._send)
        self._is_reset, self._is_resizing, self._resize_deadline_s = True, False, math.inf
        self._wrong_size: Telemetry | None = None

    def _connect(self) -> None:
        host, port = self._options.host, self._options.port
        try:
            self._socket = socket.create_connection((host, port or 0), _SOCKET_TIMEOUT_S)
        except (socket.gaierror, UnicodeError) as error:
            raise ConfigError(f"cannot resolve --host {host}: {error}") from None
        except OSError:
            time.sleep(link.POLL_INTERVAL_S)
            return
        self._socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self._reset_car_state()
        self.stats.connections += 1
        print_status("connected to the simulator")

    def _receive_lines(self) -> list[bytes]:
        """Return the complete messages that have arrived."""
        if not self._socket:
            self._connect()
        data, timeout_s = self._buffer, link.POLL_INTERVAL_S
        while self._socket and select.select([self._socket], [], [], timeout_s)[0]:
            chunk, timeout_s = b"", 0
            with suppress(OSError):
                chunk = self._socket.recv(2**18)
            if not chunk:
                self.close()
                print_status("the simulator has disconnected; waiting for it")
                time.sleep(link.POLL_INTERVAL_S)
            if len(data := data + chunk) > link.MAX_MESSAGE_BYTES:
                break
        *lines, remainder = data.split(b"\n")
        if max(map(len, [*lines, remainder])) > link.MAX_MESSAGE_BYTES:
            raise link.create_size_error()
        self._buffer = remainder if self._socket else b""
        return [line for line in lines if line.strip()]

    def _handle_line(self, line: bytes) -> Message | None:
        """Return a `telemetry` message, and act on any other."""
        message = json.loads(_DECIMAL_COMMA.sub(b".", line))
        match message["msg_type"]:
            case "telemetry":
                return message
            case "scene_selection_ready":
                self._send("get_scene_names")
                self._send("load_scene", scene_name=self._options.scene)
            case "scene_names" if (scene := self._options.scene) not in message["scene_names"]:
                names = ", ".join(message["scene_names"])
                raise ConfigError(f"the simulator has no scene {scene!r}; choose from {names}")
            case "car_loaded":
                self._reset_car_state()
                if size := self._rig.frame_size:
                    self._send("cam_config", **_build_camera_config(self._rig, *size))
                    self._is_resizing = True
            case "node_position":
                self._monitor.move_car(message)
        return None

    def _parse_telemetry(self, message: Message, received_s: float) -> Telemetry:
        image, speed_mps = base64.b64decode(message["image"]), link.parse_finite(message["speed"])
        time_s = link.parse_finite(message.get("time", received_s))
        telemetry = Telemetry(image, speed_mps, time_s, received_s, self._is_reset)
        if "cte" in message:  # it is absent in a race, and in a scene without a path
            telemetry = self._monitor.update(telemetry, message)
        self._is_reset = False
        return telemetry

    def _wait_for_resize(self, telemetry: Telemetry | None) -> Telemetry | None:
        """Withhold frames of another size, until the timeout or a disconnect."""
        if telemetry:
            image = inspect_image(telemetry.image)
            if not image or image.size == self._rig.frame_size:
                self._is_resizing = False
                return telemetry._replace(is_reset=True)
            self._wrong_size, deadline_s = telemetry, telemetry.received_s + RESIZE_TIMEOUT_S
            self._resize_deadline_s = min(self._resize_deadline_s, deadline_s)
            self.send_controls(0.0, 0.0)
        is_waiting = self._socket and time.perf_counter() < self._resize_deadline_s
        return None if is_waiting else self._wrong_size

    def _send(self, message_type: str, **values: object) -> None:
        texts = {key: f"{x:z.6f}" if isinstance(x, float) else str(x) for key, x in values.items()}
        if self._socket:
            with suppress(OSError):  # the next `recv` reports it
                self._socket.sendall(json.dumps({"msg_type": message_type, **texts}).encode())


def _build_camera_config(rig: Rig, height: int, width: int) -> Message:
    """Return all the fields that `cam_config` requires. A 0 keeps the simulator's value."""
    zeros = "fov", "rot_x", "offset_x", "offset_y", "offset_z", "fish_eye_x", "fish_eye_y"
    config: Message = dict.fromkeys(zeros, 0.0)
    # A tub's camera is only an estimate of the simulator's default, so it is not applied.
    if (camera := rig.camera) and rig.car == CAR:
        vertical_fov_deg = math.degrees(2 * math.atan(height / 2 / camera.focal_px))
        config |= {"fov": vertical_fov_deg, "rot_x": camera.pitch_deg or 1e-3}
    return config | {"img_w": width, "img_h": height, "img_d": 3, "img_enc": "JPG"}


def select_rig(camera: Camera | None, car: Bicycle | None) -> Rig:
    """Return the rig in world units for a full-size car's policy, and else at the model's scale.

    `TUB_CAR` is an estimate, and a tub's labels are already fractions of its car's lock.
    """
    car = car or TUB_CAR
    if car.wheelbase_m >= _MAX_MODEL_WHEELBASE_M:
        return Rig(camera, CAR, UNITS_PER_M)
    is_estimate = car.full_lock_rad == TUB_CAR.full_lock_rad
    return Rig(camera, car if is_estimate else Bicycle(car.wheelbase_m, CAR.full_lock_rad))


SIMULATOR = LiveSimulator(
    select_rig,
    lambda options, rig: closing(DonkeyLink(options, rig)),
    "donkey",
    {"port": 9091, "scene": "generated_track", "max_cte": 1.0},
)
