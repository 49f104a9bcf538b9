"""Replays a function's CUDA launches as one graph, so that the host does not limit a small step."""

from collections.abc import Callable
from functools import cache

import torch
from torch import Tensor

WARMUP_CALL_COUNT = 3  # libraries compile and allocate in the first calls, which a capture forbids


class GraphedFunction[T]:
    """Calls `function` at first, and then replays a capture of it.

    `function` must take CUDA tensors of fixed shapes, never read the device from the host, and keep
    any state in tensors that it updates in place. Its Python code does not run in a replay, and
    each replay overwrites the tensors that the previous one returned.
    """

    def __init__(self, function: Callable[..., T], device: torch.device) -> None:
        self._function, self._device, self._call_count = function, device, 0
        self._graph: torch.cuda.CUDAGraph | None = None

    def __call__(self, *inputs: Tensor) -> T:
        with torch.cuda.device(self._device):
            if not self._graph:
                self._call_count += 1
                result = self._call_on_side_stream(inputs)
                if not self._graph:
                    return result
                self._result = result
            for static, tensor in zip(self._inputs, inputs, strict=True):
                static.copy_(tensor, non_blocking=True)
            self._graph.replay()
            return self._result

    def _call_on_side_stream(self, inputs: tuple[Tensor, ...]) -> T:
        """The default stream cannot be captured, and the warm-up must use the capture's stream."""
        current, stream = torch.cuda.current_stream(), _get_side_stream(torch.cuda.current_device())
        if is_capture := self._call_count > WARMUP_CALL_COUNT:
            self._inputs = [tensor.clone() for tensor in inputs]
        stream.wait_stream(current)
        with torch.cuda.stream(stream):
            result = self._capture_graph() if is_capture else self._function(*inputs)
        current.wait_stream(stream)
        return result

    def _capture_graph(self) -> T:
        torch.cuda.empty_cache()  # a capture cannot free the cached blocks that its pool needs
        graph = torch.cuda.CUDAGraph()
        graph.capture_begin(capture_error_mode="thread_local")  # other threads may use CUDA
        try:
            result = self._function(*self._inputs)
        finally:
            graph.capture_end()
        self._graph = graph
        return result


@cache  # cuBLAS keeps a workspace for every stream that it has run on
def _get_side_stream(device_index: int) -> torch.cuda.Stream:
    return torch.cuda.Stream(device_index)
