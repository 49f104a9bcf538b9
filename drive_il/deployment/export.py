"""ONNX export of a policy, including its preprocessing, as a single file."""

import json
import logging
import sys
import warnings
from contextlib import redirect_stdout
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import torch
from torch import Tensor, nn

from drive_il.policy.metadata import format_onnx_metadata
from drive_il.policy.policy import Policy
from drive_il.runtime.errors import ConfigError
from drive_il.storage.files import write_bytes

TOLERANCE = 1e-4
INPUT_NAME, OUTPUT_NAMES = "frames", ("steering", "uncertainty")
_OPSET = 18
_IR_VERSION = 8  # the one released with opset 18; older runtimes reject the exporter's default


class _ExportedPolicy(nn.Module):
    def __init__(self, policy: Policy) -> None:
        super().__init__()
        self.policy = policy

    def forward(self, frames: Tensor) -> tuple[Tensor, Tensor]:
        # TensorRT allows uint8 only as a network input, so the cast precedes the crop.
        return self.policy.compute_outputs(frames.float())


def export_onnx(policy: Policy, path: Path) -> dict[str, Any]:
    """Write a model from (N, H, W, 3) uint8 RGB frames to (N,) steering and uncertainty.

    With `network.frames` above 1, its input is (N, frames, H, W, 3), with the oldest frame first.

    Returns:
        The file's path, its input and outputs, and its largest difference from `policy`.

    Raises:
        ConfigError: The export fails, or ONNX Runtime's outputs differ from the policy's by more
            than `TOLERANCE`. No file is written.
    """
    model = _trace_policy(policy)
    _strip_metadata(model.graph)
    model.ir_version = _IR_VERSION
    onnx.helper.set_model_props(model, _create_metadata(policy))
    content = model.SerializeToString()
    if not (difference := _measure_max_difference(policy, content)) <= TOLERANCE:
        raise ConfigError(f"the ONNX model differs from the policy by {difference:.2g}; not saved")
    path.parent.mkdir(parents=True, exist_ok=True)
    write_bytes(path, content)
    return {
        "path": str(path.resolve()),
        "input": {INPUT_NAME: ["N", *_get_input_shape(policy)]},
        "outputs": list(OUTPUT_NAMES),
        "largest_difference": difference,
    }


def _create_metadata(policy: Policy) -> dict[str, str]:
    """Return the model's `metadata_props`. Each value is JSON."""
    return format_onnx_metadata(policy) | {
        "frames": json.dumps(policy.history.frame_count),
        "frame_interval_s": json.dumps(policy.history.interval_s),
    }


def _get_input_shape(policy: Policy) -> tuple[int, ...]:
    return *policy.history.stack_shape, *policy.camera.frame_shape


def _trace_policy(policy: Policy) -> onnx.ModelProto:
    sample = torch.zeros(2, *_get_input_shape(policy), dtype=torch.uint8)
    logging.getLogger("torch.onnx").setLevel(logging.ERROR)
    try:
        with warnings.catch_warnings(action="ignore"), redirect_stdout(sys.stderr):
            program = torch.onnx.export(
                _ExportedPolicy(policy).eval(),
                (sample,),
                input_names=[INPUT_NAME],
                output_names=list(OUTPUT_NAMES),
                dynamic_shapes=[{0: torch.export.Dim("N")}],
                opset_version=_OPSET,
                dynamo=True,
                verbose=False,
            )
    except torch.onnx.OnnxExporterError as error:
        cause = str(error.__cause__ or error).strip().partition("\n")[0]
        raise ConfigError(f"{policy.network.backbone} cannot be exported: {cause}") from error
    assert program
    return program.model_proto


def _strip_metadata(graph: onnx.GraphProto) -> None:
    """Remove the exporter's stack traces, which contain local paths."""
    for proto in (graph, *graph.node, *graph.value_info, *graph.input, *graph.output):
        proto.ClearField("metadata_props")


def _measure_max_difference(policy: Policy, content: bytes) -> float:
    import onnxruntime

    session = onnxruntime.InferenceSession(content, providers=["CPUExecutionProvider"])
    rng, differences = np.random.default_rng(0), []
    for batch_size in (1, 3):
        frames = rng.integers(256, size=(batch_size, *_get_input_shape(policy)), dtype=np.uint8)
        outputs = session.run(None, {INPUT_NAME: frames})
        differences.append(np.abs(np.subtract(outputs, policy.predict(frames))).max())
    return float(np.max(differences))
