"""A Donkeycar pilot for a model from `drive-il export`. It needs only onnxruntime and NumPy."""

import json
import time
from collections import deque
from pathlib import Path

import numpy as np
import onnxruntime
from numpy.typing import ArrayLike, NDArray

MODEL_PATH = Path(__file__).with_name("policy.onnx")
PAUSE_S = 0.5  # a longer time between two frames means that the pilot was switched off
_TIE_BREAK_S = 1e-4  # of two equally near past frames, the newer is selected


class DriveILPilot:
    """A part from `cam/image_array` to `pilot/angle` and `pilot/throttle`.

    Args:
        model_path: The ONNX file.
        throttle: The constant throttle, in [-1, 1]. The model only steers.
        steering_gain: A factor on the steering, for a car whose lock is not the training data's.
    """

    def __init__(
        self,
        model_path: "str | Path" = MODEL_PATH,
        throttle: float = 0.2,
        steering_gain: float = 1.0,
    ) -> None:
        if not -1 <= throttle <= 1:
            raise ValueError(f"throttle must be from -1 to 1, not {throttle}")
        self.throttle, self.steering_gain = float(throttle), float(steering_gain)
        options = onnxruntime.SessionOptions()
        # Idle threads would otherwise spin on the cores that the other parts need.
        options.add_session_config_entry("session.intra_op.allow_spinning", "0")
        self._session = onnxruntime.InferenceSession(
            str(model_path), options, providers=["CPUExecutionProvider"]
        )
        shape = self._session.get_inputs()[0].shape
        self._frame_shape = tuple(shape[-3:])
        metadata = self._session.get_modelmeta().custom_metadata_map
        frame_count = json.loads(metadata.get("frames", "1"))
        interval_s = json.loads(metadata.get("frame_interval_s", "0"))
        self._ages_s = interval_s * np.arange(frame_count)[::-1]
        self._history: deque[tuple[float, NDArray[np.uint8]]] = deque()
        self._infer(np.zeros(shape[1:], np.uint8))  # the first call is slow

    def run(self, image: "ArrayLike | None") -> tuple[float, float]:
        """Return the steering in [-1, 1], positive right, and the throttle.

        Both are 0 while the camera has no image, or if the model's output is not finite.

        Raises:
            ValueError: `image` is not uint8 RGB of the model's size. This stops the vehicle.
        """
        if image is None:
            return 0.0, 0.0
        frame = np.asarray(image)
        if frame.shape != self._frame_shape or frame.dtype != np.uint8:
            height, width, _ = self._frame_shape
            raise ValueError(
                f"the camera's image is {frame.dtype} of shape {frame.shape}, but the model takes "
                f"uint8 RGB of shape {self._frame_shape}; in myconfig.py, set IMAGE_W = {width}, "
                f"IMAGE_H = {height} and IMAGE_DEPTH = 3"
            )
        frames = self._stack_frames(frame) if len(self._ages_s) > 1 else frame
        steering = self.steering_gain * self._infer(frames)
        if not np.isfinite(steering):
            return 0.0, 0.0
        return min(max(steering, -1.0), 1.0), self.throttle

    def _infer(self, frames: NDArray[np.uint8]) -> float:
        return float(self._session.run(["steering"], {"frames": frames[None]})[0][0])

    def _stack_frames(self, frame: NDArray[np.uint8]) -> NDArray[np.uint8]:
        """Add `frame` to the history, and return the frames nearest to each age, oldest first."""
        history, now_s = self._history, time.monotonic()
        if history and now_s - history[-1][0] > PAUSE_S:
            history.clear()
        history.append((now_s, frame.copy()))  # a camera may reuse its buffer
        times_s = np.array([time_s for time_s, _ in history])
        midpoints_s = (times_s[:-1] + times_s[1:]) / 2
        indices = np.searchsorted(midpoints_s, now_s - self._ages_s + _TIE_BREAK_S)
        stack = np.stack([history[index][1] for index in indices])
        for _ in range(indices[0]):
            history.popleft()
        return stack
