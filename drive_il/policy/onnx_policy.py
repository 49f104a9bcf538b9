"""An ONNX model, ours or one trained elsewhere, as a `SteeringPolicy` on the CPU."""

from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import onnxruntime
import torch
from numpy.typing import ArrayLike, NDArray
from torch import Tensor

from drive_il.config.history import History
from drive_il.policy.history import HistoryBuffer
from drive_il.policy.metadata import parse_frame_interval, parse_onnx_metadata
from drive_il.policy.steering_output import validate_steering
from drive_il.runtime.errors import DataError
from drive_il.runtime.parallelism import get_thread_count, run_parts
from drive_il.sim.suites import CONTROL_HZ

Frames = NDArray[np.uint8]

_STEERING_OUTPUT = "steering"
_LOG_ONLY_FATAL = 4  # every error is also raised
_LARGE_MODEL_BYTES = 2**22  # one frame through a larger model is worth dividing among threads


class OnnxPolicy:
    """A model from one uint8 RGB input, (N, H, W, 3) or (N, 3, H, W), to (N,) or (N, 1) steering.

    N may be fixed. An axis after N is the frame history. If there are several outputs, one must
    be called `steering`.

    Attributes:
        frame_size: The input's (H, W). A dynamic dimension is None.

    Raises:
        DataError: The file is not such a model.
    """

    def __init__(self, path: Path) -> None:
        self._path, self._session = path, _create_session(path, thread_count=1)
        self._is_large = path.stat().st_size > _LARGE_MODEL_BYTES
        properties = self._session.get_modelmeta().custom_metadata_map
        self.metadata = parse_onnx_metadata(properties, path)
        self._input_name, shape = self._read_input()
        self._batch_size, self._is_channels_first = shape[0], shape[-1] != 3
        self._has_stack_axis, self._output_name = len(shape) == 5, self._select_output()
        self.frame_size = tuple(shape[-2:] if self._is_channels_first else shape[-3:-1])
        frame_count = shape[1] if self._has_stack_axis else 1
        self.history = History(frame_count, parse_frame_interval(properties, path))
        self.is_stateful = frame_count > 1

    def start_rollout(self, control_hz: float = CONTROL_HZ) -> "OnnxRollout":
        """Implement `StatefulPolicy`."""
        buffer = HistoryBuffer(self.history, control_hz) if self._has_stack_axis else None
        return OnnxRollout(self, buffer)

    def act(self, frames: Tensor, is_reset: Tensor) -> Tensor:
        """Implement `SteeringPolicy`, with each frame as the first of an episode."""
        return self.start_rollout().act(frames, is_reset)

    def compute_steering(self, inputs: Frames) -> NDArray[np.float32]:
        """Return (N,) steering for N frames or stacks, which are divided among the threads."""
        if len(inputs) == 1:
            is_threaded = self._is_large and get_thread_count() > 1
            return self._run_batch(self._threaded_session if is_threaded else self._session, inputs)

        def run_cars(_: int, cars: range) -> list[NDArray[np.float32]]:
            size, part = self._batch_size or len(cars), inputs[cars.start : cars.stop]
            starts = range(0, len(part), size)
            return [self._run_batch(self._session, part[start : start + size]) for start in starts]

        parts = run_parts(run_cars, len(inputs), len(inputs))
        return np.concatenate([batch for part in parts for batch in part])

    @cached_property
    def _threaded_session(self) -> Any:
        return _create_session(self._path, get_thread_count())

    def _run_batch(self, session: Any, inputs: Frames) -> NDArray[np.float32]:
        count = len(inputs)
        if self._batch_size and count < self._batch_size:
            inputs = np.resize(inputs, (self._batch_size, *inputs.shape[1:]))
        if self._is_channels_first:
            inputs = np.ascontiguousarray(np.moveaxis(inputs, -1, -3))
        try:
            (output,) = session.run([self._output_name], {self._input_name: inputs})
        except Exception as error:  # ONNX Runtime's exceptions have no common base
            cause = f"fails on an input of shape {inputs.shape}: {error}"
            raise DataError(f"{self._path} {cause:.300}") from None
        return validate_steering(output, len(inputs), str(self._path))[:count]

    def _read_input(self) -> tuple[str, list[Any]]:
        """Return its name and its shape, with None for a dynamic dimension."""
        inputs = self._session.get_inputs()
        if len(inputs) == 1 and inputs[0].type == "tensor(uint8)":
            shape = [size if isinstance(size, int) else None for size in inputs[0].shape]
            if (len(shape) == 4 or (len(shape) == 5 and shape[1])) and 3 in (shape[-1], shape[-3]):
                return inputs[0].name, shape
        actual = ", ".join(f"{node.name} {node.type} {node.shape}" for node in inputs) or "no input"
        raise DataError(
            f"{self._path} takes {actual:.200}; expected one uint8 RGB input of shape (N, H, W, 3) "
            "or (N, 3, H, W); to scale or crop the frames, call the model from a function, and "
            "name that as file.py:name"
        )

    def _select_output(self) -> str:
        names = [node.name for node in self._session.get_outputs()]
        if _STEERING_OUTPUT not in names and len(names) != 1:
            raise DataError(
                f"{self._path} has the outputs {', '.join(names):.200}; expected a single output, "
                f"or one called {_STEERING_OUTPUT!r}"
            )
        return _STEERING_OUTPUT if _STEERING_OUTPUT in names else names[0]


class OnnxRollout:
    """An `OnnxPolicy` with the past frames of one rollout's cars."""

    def __init__(self, policy: OnnxPolicy, buffer: HistoryBuffer | None) -> None:
        self._policy, self._buffer = policy, buffer

    def steer(
        self, frames: Frames, is_reset: ArrayLike | None = None, time_s: float | None = None
    ) -> NDArray[np.float32]:
        """Return (N,) steering for the next frames. The arguments are those of `RolloutPolicy`."""
        if self._buffer:
            mask = None if is_reset is None else torch.as_tensor(is_reset, dtype=torch.bool)
            frames = self._buffer.push(torch.as_tensor(frames), mask, time_s).numpy()
        return self._policy.compute_steering(frames)

    def act(self, frames: Tensor, is_reset: Tensor) -> Tensor:
        """Implement `SteeringPolicy`."""
        steering = self.steer(frames.numpy(force=True), is_reset.numpy(force=True))
        return torch.from_numpy(steering).to(frames.device)


def _create_session(path: Path, thread_count: int) -> Any:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = thread_count, _LOG_ONLY_FATAL
    # Threads that keep spinning after a call would take cores from the simulator.
    options.add_session_config_entry("session.force_spinning_stop", "1")
    try:
        return onnxruntime.InferenceSession(path, options, providers=["CPUExecutionProvider"])
    except Exception as error:
        raise DataError(f"{path} is damaged, or is not an ONNX model: {error!s:.200}") from None
