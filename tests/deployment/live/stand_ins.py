"""Stand-ins for the two Unity simulators: their messages, with drive_il's renderer behind them.

They follow CommandServer.cs and SocketIOComponent.cs of udacity/self-driving-car-sim, and
TcpCarHandler.cs, TcpMenuHandler.cs and JsonTcpClient.cs of tawnkramer/sdsandbox. Unlike those, they
advance by one period per answer, so their results do not depend on the machine's speed.
"""

import base64
import json
import math
import socket
import time
from contextlib import contextmanager

import simplejpeg
import torch
from websockets.sync.client import connect

from drive_il.config.loading import build_settings
from drive_il.pipeline.contexts import create_training_context
from drive_il.runtime.seeds import Purpose, SeedStream
from drive_il.sim.dynamics import HEADING, STATION

HOST, TIMEOUT_S = "127.0.0.1", 60
FRAGMENT_BYTES = 1016  # of websocket-sharp


def find_free_port():
    with socket.create_server((HOST, 0)) as server:
        return server.getsockname()[1]


def encode_image(frame):
    return base64.b64encode(simplejpeg.encode_jpeg(frame, 75, colorsubsampling="420")).decode()


class World:
    """A car with inertia and drag, at rest on a validation track of the `calm` suite."""

    def __init__(self, camera, wheelbase_m, lock_deg, rate_hz, seed=0):
        settings = build_settings({"device": "cpu", "sim.suite": "calm", "camera": camera})
        stream = SeedStream(seed, Purpose.VALIDATION, "stand-in")
        self.fleet = create_training_context(settings).create_fleet(stream, 1)
        self.wheelbase_m, self.lock_deg, self.period_s = wheelbase_m, lock_deg, 1 / rate_hz
        self.speed_mps = self.time_s = self.distance_m = 0.0
        self.offsets_m = []

    @property
    def offset_m(self):
        return self.fleet.offset_m.item()

    @property
    def station_m(self):
        return self.fleet.station_m.item()

    def render_image(self):
        return encode_image(self.fleet.render_frames()[0].numpy())

    def advance(self, steering, throttle):
        acceleration = 5 * throttle - 0.1 * self.speed_mps
        self.speed_mps = max(0.0, self.speed_mps + acceleration * self.period_s)
        step_m, (x, y, heading) = self.speed_mps * self.period_s, self.fleet.pose[0].tolist()
        slip = math.atan(math.tan(math.radians(steering * self.lock_deg)) / 2)
        x, y = x + step_m * math.cos(heading + slip), y + step_m * math.sin(heading + slip)
        self.fleet.state[STATION] += step_m
        self.set_pose(x, y, heading + step_m * math.sin(slip) / (self.wheelbase_m / 2))
        self.time_s, self.distance_m = self.time_s + self.period_s, self.distance_m + step_m
        self.offsets_m.append(abs(self.offset_m))

    def set_pose(self, *pose):
        self.fleet.state[: HEADING + 1, 0] = torch.tensor(pose, dtype=torch.float64)
        self.fleet.relocate()

    def get_center_pose(self, station_m):
        state = self.fleet.state.clone()
        self.fleet.reset_to_station(torch.tensor([True]), torch.tensor([station_m]).double())
        pose = self.fleet.pose[0].tolist()
        self.fleet.state.copy_(state)
        return pose


class UdacityStandIn:
    """A client whose numbers have `decimal_mark`, as they do in a .NET locale."""

    def __init__(self, camera, port, decimal_mark=".", seed=0):
        self.world = World(camera, wheelbase_m=2.87, lock_deg=25, rate_hz=20, seed=seed)
        self.port, self.decimal_mark = port, decimal_mark
        self.controls, self.latencies_s = [], []

    @contextmanager
    def connect(self, **options):
        url = f"ws://{HOST}:{self.port}/socket.io/?EIO=4&transport=websocket"
        deadline_s = time.monotonic() + TIMEOUT_S
        while True:
            try:
                sock = socket.create_connection((HOST, self.port))
                break
            except ConnectionRefusedError:
                assert time.monotonic() < deadline_s
                time.sleep(0.01)
        with connect(url, sock=sock, ping_interval=None, **options) as self.connection:
            sock.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 0)  # .NET's default
            yield self.connection

    def format_telemetry(self, **overrides):
        steering, throttle = self.controls[-1] if self.controls else (0, 0)
        numbers = {
            "steering_angle": 25 * steering,
            "throttle": max(throttle, 0),
            "speed": self.world.speed_mps * 2.23693629,
        }
        values = {key: f"{x:.4f}".replace(".", self.decimal_mark) for key, x in numbers.items()}
        values |= {"image": self.world.render_image()} | overrides
        return "42" + json.dumps(["telemetry", values], separators=(",", ":"))

    def send_message(self, text):
        starts = range(0, len(text), FRAGMENT_BYTES)
        self.connection.send([text[start : start + FRAGMENT_BYTES] for start in starts])

    def receive_event(self):
        while not (message := self.connection.recv(TIMEOUT_S)).startswith("42"):
            pass
        return json.loads(message[2:])

    def receive_controls(self):
        name, values = self.receive_event()
        assert name == "steer"
        return tuple(self._parse_number(values[key]) for key in ("steering_angle", "throttle"))

    def drive(self, frame_count, pause_s=0.0, **overrides):
        for _ in range(frame_count):
            message = self.format_telemetry(**overrides)
            time.sleep(pause_s)
            start_s = time.perf_counter()
            self.send_message(message)
            self.controls.append(self.receive_controls())
            self.latencies_s.append(time.perf_counter() - start_s)
            self.world.advance(*self.controls[-1])

    def _parse_number(self, text):
        """`float.Parse` skips the other mark as a group separator, and the car clamps the value."""
        group_separator = "," if self.decimal_mark == "." else "."
        number = float(text.replace(group_separator, "").replace(self.decimal_mark, "."))
        return min(max(number, -1), 1)


class DonkeyStandIn:
    """A server whose world unit is the metre of `World`. It starts in the menu."""

    SCENES, NODE_SPACING, CAR_HEIGHT = ("generated_road", "generated_track"), 1.0, 0.6

    def __init__(self, camera, port, decimal_mark=".", seed=0):
        self.world = World(camera, wheelbase_m=1.7, lock_deg=16, rate_hz=20, seed=seed)
        self.port, self.decimal_mark = port, decimal_mark
        self.controls, self.latencies_s, self.messages = [], [], []
        self.omitted_fields, self.ignored_types = set(), set()
        self._is_in_menu = True

    @contextmanager
    def connect(self):
        with socket.create_server((HOST, self.port)) as server:
            server.settimeout(TIMEOUT_S)
            self.connection, self._buffer = server.accept()[0], ""
        with self.connection:
            self.connection.settimeout(TIMEOUT_S)
            self.connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            if self._is_in_menu:
                self.send_message(self.format_message("scene_selection_ready", loaded="1"))
                while self.receive_message("load_scene")["scene_name"] not in self.SCENES:
                    pass
                self._is_in_menu = False
            self.send_message(self.format_message("car_loaded"))
            yield self.connection

    def format_message(self, message_type, **values):
        fields = (
            f'"{key}":'
            + (f"{x:.7G}".replace(".", self.decimal_mark) if type(x) is float else json.dumps(x))
            for key, x in {"msg_type": message_type, **values}.items()
            if key not in self.omitted_fields
        )
        return "{" + ",".join(fields) + "}\n"

    def format_telemetry(self, **overrides):
        world = self.world
        x, y, heading = world.fleet.pose[0].tolist()
        steering, throttle = self.controls[-1] if self.controls else (0.0, 0.0)
        values = {
            "steering_angle": steering,
            "throttle": max(throttle, 0.0),
            "image": world.render_image(),
            "hit": "none",
            "time": world.time_s,
            "speed": world.speed_mps / 8,
            "accel_x": -1.5e-6,
            "yaw": math.degrees(heading) % 360,
            "cte": world.offset_m,
            "activeNode": round(world.station_m / self.NODE_SPACING),
            "pos_x": y / 8,
            "pos_y": self.CAR_HEIGHT / 8,
            "pos_z": x / 8,
        }
        return self.format_message("telemetry", **values | overrides)

    def send_message(self, text):
        self.connection.sendall(text.encode())

    def receive_message(self, message_type):
        """Handle messages until one of `message_type`. Raise `EOFError` on a disconnect."""
        while True:
            while "}" not in self._buffer:
                if not (data := self.connection.recv(4096)):
                    raise EOFError
                self._buffer += data.decode()
            text, _, self._buffer = self._buffer.partition("}")
            assert text.startswith("{"), "the simulator discards a message with a trailing newline"
            message = json.loads(text + "}")
            assert all(isinstance(value, str) for value in message.values())
            if message["msg_type"] != "control":
                self.messages.append(message)
            if message["msg_type"] not in self.ignored_types:
                self._handle_message(message)
            if message["msg_type"] == message_type:
                return message

    def receive_controls(self):
        message = self.receive_message("control")
        assert 0 <= float(message["brake"]) <= 1
        return float(message["steering"]), float(message["throttle"]) - float(message["brake"])

    drive = UdacityStandIn.drive

    def _handle_message(self, message):
        match message["msg_type"]:
            case "get_scene_names":
                self.send_message(self.format_message("scene_names", scene_names=self.SCENES))
            case "node_position":
                station_m = int(message["index"]) * self.NODE_SPACING
                x, y, heading = self.world.get_center_pose(station_m)
                rotation = {"Qx": 0, "Qy": math.sin(heading / 2), "Qz": 0}
                pose = {"pos_x": y, "pos_y": 0, "pos_z": x, **rotation, "Qw": math.cos(heading / 2)}
                self.send_message(self.format_message("node_position", index=0, **pose))
            case "set_position":
                assert math.isclose(float(message["pos_y"]), self.CAR_HEIGHT)
                heading = 2 * math.atan2(float(message["Qy"]), float(message["Qw"]))
                self.world.set_pose(float(message["pos_z"]), float(message["pos_x"]), heading)
            case "reset_car":
                self.world.fleet.restart()
                self.world.speed_mps = 0.0


STAND_INS = {"udacity": UdacityStandIn, "donkey": DonkeyStandIn}
