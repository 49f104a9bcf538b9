import onnx
import pytest

from drive_il import Camera
from drive_il.config.sections import NetworkConfig
from drive_il.deployment.export import export_onnx
from drive_il.policy.policy import Policy

# Each is listed as supported in docs/operators.md of github.com/onnx/onnx-tensorrt.
TENSORRT_OPERATORS = {
    *("Add", "AveragePool", "Cast", "Clip", "Concat", "Conv", "Div", "Elu", "Exp", "Gather"),
    *("Gemm", "LogSoftmax", "MatMul", "MaxPool", "Mul", "Pow", "ReduceL2", "ReduceSum", "Relu"),
    *("Reshape", "Resize", "Shape", "Slice", "Sqrt", "Sub", "Tanh", "Transpose", "Unsqueeze"),
}


@pytest.mark.parametrize(
    "network", [NetworkConfig(), NetworkConfig(backbone="pilotnet", head="categorical", shrink=2)]
)
def test_model_is_compatible_with_old_runtimes_and_tensorrt(tmp_path, network):
    export_onnx(Policy(Camera(), network), tmp_path / "policy.onnx")
    model = onnx.load(tmp_path / "policy.onnx")
    onnx.checker.check_model(model, full_check=True)
    assert model.ir_version == onnx.helper.find_min_ir_version_for(model.opset_import) == 8
    (cast,) = (node for node in model.graph.node if "frames" in node.input)
    assert cast.op_type == "Cast"
    assert onnx.helper.get_node_attr_value(cast, "to") == onnx.TensorProto.FLOAT
    assert {node.op_type for node in model.graph.node} <= TENSORRT_OPERATORS
