"""The Udacity simulator in autonomous mode: a Socket.IO client, over a WebSocket.

It requests Engine.IO 4 but implements version 3, which current Socket.IO servers do not answer.
It sends one `telemetry` event when it connects, and one for each `steer` or `manual` event.
Numbers are strings in its machine's locale, in both directions.
"""

import base64
import json
import logging
import math
import re
import socket
import sys
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from queue import Empty, SimpleQueue
from typing import Any

from websockets import CloseCode, ConnectionClosed, Origin
from websockets.sync.server import ServerConnection, serve

from drive_il.config.camera import Camera
from drive_il.config.live import LiveOptions
from drive_il.config.log import MPS_PER_UNIT
from drive_il.deployment.live import link
from drive_il.deployment.live.link import LinkStats, LiveSimulator, Rig, Telemetry, print_status
from drive_il.geometry.bicycle import Bicycle
from drive_il.importers.udacity import FORMAT
from drive_il.runtime.errors import ConfigError

CAR = Bicycle(FORMAT.defaults.wheelbase_m, math.radians(FORMAT.defaults.wheel_angle_deg(1)))
# The Engine.IO handshake triggers a second `telemetry` event, after which every frame would be
# sent twice. So only a client that is silent for this long gets it.
HANDSHAKE_DELAY_S = 1.0
_HANDSHAKE = '0{"sid":"drive-il","upgrades":[],"pingInterval":25000,"pingTimeout":60000}', "40"
_PING, _PONG, _TELEMETRY_PREFIX = b"2", "3", b'42["telemetry"'
_MANUAL = '42["manual",{}]'  # requests a frame, and leaves the controls unchanged
_NUMBER = re.compile(r"(-?\d+)(?:(\D)(\d+))?")
_MAX_QUEUED_FRAGMENTS = 256  # the client splits a message into fragments of about 1 kB
_TIMEOUT_S = 1.0  # of the opening and closing handshakes

_LOGGER = logging.getLogger(__name__)
_LOGGER.addHandler(logging.NullHandler())  # or websockets prints a traceback for each bad request


class _QuickAckSocket(socket.socket):
    """Acknowledges data as soon as it is read, as do the sockets that it accepts.

    The client uses Nagle's algorithm, so a delayed ACK would hold back a frame's later fragments
    for 40 ms. Linux does not keep `TCP_QUICKACK` set.
    """

    def accept(self) -> tuple[socket.socket, Any]:
        accepted, address = super().accept()
        return _QuickAckSocket(fileno=accepted.detach()), address

    def recv(self, size: int, flags: int = 0, /) -> bytes:
        data = super().recv(size, flags)
        if sys.platform == "linux":
            self.setsockopt(socket.IPPROTO_TCP, socket.TCP_QUICKACK, 1)
        return data


class UdacityLink:
    """A `Link` to the most recent client of the server."""

    def __init__(self) -> None:
        self.stats = LinkStats()
        self._accepted: SimpleQueue[tuple[ServerConnection, threading.Event]] = SimpleQueue()
        self._connection: ServerConnection | None = None
        self._released, self._is_closed = threading.Event(), False
        self._decimal_mark, self._is_reset, self._handshake_due_s = ".", True, math.inf

    def handle_connection(self, connection: ServerConnection) -> None:
        """Queue `connection` for the driving thread. The server closes it when this returns."""
        self._accepted.put((connection, released := threading.Event()))
        while not (self._is_closed or released.wait(link.POLL_INTERVAL_S)):
            pass

    def receive_telemetry(self) -> Telemetry | None:
        self._accept_connection()
        if not (message := self._receive_newest()):
            if time.perf_counter() > self._handshake_due_s:
                self._handshake_due_s = math.inf
                self._send(*_HANDSHAKE)
            return None
        self._handshake_due_s = math.inf
        with self.stats.skip_unreadable():
            if telemetry := self._parse_telemetry(message, time.perf_counter()):
                self._is_reset = False
                return telemetry
            self._is_reset = True  # the user is driving with the keyboard
        self._send(_MANUAL)
        return None

    def send_controls(self, steering: float, throttle: float) -> None:
        values = {"steering_angle": steering, "throttle": throttle}
        texts = {key: f"{x:z.6f}".replace(".", self._decimal_mark) for key, x in values.items()}
        self._send("42" + json.dumps(["steer", texts], separators=(",", ":"), ensure_ascii=False))

    def close(self) -> None:
        """Release the controls, which the simulator would keep applying, and all connections."""
        self.send_controls(0, 0)
        self._is_closed = True
        self._released.set()

    def _accept_connection(self) -> None:
        with suppress(Empty):
            accepted = self._accepted.get(not self._connection, link.POLL_INTERVAL_S)
            self._released.set()
            self._connection, self._released = accepted
            self._is_reset, self._handshake_due_s = True, time.perf_counter() + HANDSHAKE_DELAY_S
            self.stats.connections += 1
            print_status("the simulator has connected")

    def _receive_newest(self) -> bytes | None:
        """Return the last `telemetry` event that has arrived, and answer pings."""
        newest, deadline_s = None, time.perf_counter() + link.POLL_INTERVAL_S
        try:
            while self._connection and (timeout_s := deadline_s - time.perf_counter()) > 0:
                message = self._connection.recv(0 if newest else timeout_s, decode=False)
                if message.startswith(_TELEMETRY_PREFIX):
                    self.stats.stale_frames += newest is not None
                    newest = message
                elif message == _PING:
                    self._send(_PONG)
        except TimeoutError:
            pass
        except ConnectionClosed as error:
            self._connection, self._handshake_due_s = None, math.inf
            self._released.set()
            if error.sent and error.sent.code == CloseCode.MESSAGE_TOO_BIG:
                raise link.create_size_error() from None
            print_status("the simulator has disconnected; waiting for it")
        return newest

    def _parse_telemetry(self, message: bytes, received_s: float) -> Telemetry | None:
        """Return None for the empty event of manual driving."""
        _, *arguments = json.loads(message[2:])
        if not (arguments and (values := arguments[0])):
            return None
        if not (number := _NUMBER.fullmatch(str(values["speed"]))):
            raise ValueError(f"the speed is {values['speed']!r}")
        integer, decimal_mark, fraction = number.groups("")
        speed_mps = link.parse_finite(f"{integer}.{fraction}") * MPS_PER_UNIT["mph"]
        self._decimal_mark = decimal_mark or self._decimal_mark
        image = base64.b64decode(values["image"])
        return Telemetry(image, speed_mps, received_s, received_s, self._is_reset)

    def _send(self, *messages: str) -> None:
        if not self._connection:
            return
        with suppress(ConnectionClosed):  # the next `recv` reports it
            for message in messages:
                self._connection.send(message)


@contextmanager
def open_link(options: LiveOptions, rig: Rig) -> Iterator[UdacityLink]:
    """Listen on `options.host` and `options.port`. Raise `ConfigError` if that fails."""
    udacity, host, port = UdacityLink(), options.host, options.port
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    try:
        listener = socket.create_server((host, port), family=family)
    except (OSError, TypeError) as error:  # TypeError: the host name cannot be encoded
        raise ConfigError(f"cannot listen on {host}:{port}: {error}") from None
    server = serve(
        udacity.handle_connection,
        sock=_QuickAckSocket(fileno=listener.detach()),
        # The simulator sends no origin. A web page in the user's browser sends its own.
        origins=[None, *(Origin(f"http://{name}:{port}") for name in (host, "localhost"))],
        compression=None,
        open_timeout=_TIMEOUT_S,
        close_timeout=_TIMEOUT_S,
        ping_interval=None,
        max_size=link.MAX_MESSAGE_BYTES,
        max_queue=_MAX_QUEUED_FRAGMENTS,
        logger=_LOGGER,
    )
    threading.Thread(target=server.serve_forever, daemon=True).start()
    with server:
        try:
            print_status(f"listening on {host}:{port}; start the simulator's autonomous mode")
            yield udacity
        finally:
            udacity.close()


def select_rig(camera: Camera | None, car: Bicycle | None) -> Rig:
    """The car is that of an imported log, so a policy trained on one needs no conversion."""
    return Rig(camera, CAR)


SIMULATOR = LiveSimulator(select_rig, open_link, "udacity", {"port": 4567})
