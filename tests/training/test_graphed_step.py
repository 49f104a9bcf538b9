import pytest
import torch
from lightning.pytorch.callbacks import LambdaCallback
from torch import nn
from torch.utils._python_dispatch import TorchDispatchMode

from drive_il.runtime.cuda_graphs import WARMUP_CALL_COUNT
from drive_il.training.optimizers import OPTIMIZERS
from drive_il.training.trainer import TrainerOptions

STEP_COUNT = 12  # a validation follows every second step


class OperationRecorder(TorchDispatchMode):
    def __init__(self):
        super().__init__()
        self.calls = []

    def __torch_dispatch__(self, operation, types, arguments=(), keywords=None):
        assert operation is not torch.ops.aten._local_scalar_dense.default, "a host read"
        result = operation(*arguments, **(keywords or {}))
        if operation.namespace == "aten":
            self.calls.append((operation, arguments, keywords or {}, result))
        return result


class ReplayedFunction:
    """A `GraphedFunction` for the CPU: it replays recorded operations on their original tensors."""

    def __init__(self, function, device):
        self._function, self._call_count, self._recorder = function, 0, OperationRecorder()

    def __call__(self, *inputs):
        self._call_count += 1
        if self._call_count <= WARMUP_CALL_COUNT:
            return self._function(*inputs)
        if not self._recorder.calls:
            self._inputs = [tensor.clone() for tensor in inputs]
            with self._recorder:
                self._result = self._function(*self._inputs)
            return self._result
        for static, tensor in zip(self._inputs, inputs, strict=True):
            static.copy_(tensor)
        with torch.no_grad():
            for operation, arguments, keywords, result in self._recorder.calls:
                if not operation.is_view and "_view" not in operation.name():
                    copy_tensors(result, operation(*arguments, **keywords))
        return self._result


def copy_tensors(target, source):
    if isinstance(target, tuple | list):
        for pair in zip(target, source, strict=True):
            copy_tensors(*pair)
    elif target is not None:
        target.data.copy_(source)


@pytest.fixture
def train_with_clipping(data, make_training, monkeypatch):
    """Return the curve, the weights, and the number of training passes that ran Python code."""

    def train(overrides, device, is_graphed):
        def clip_gradients(trainer, module, optimizer):
            assert all(parameter.grad is not None for parameter in module.parameters())
            nn.utils.clip_grad_norm_(module.parameters(), 1)

        monkeypatch.setattr("drive_il.training.module.can_capture_graph", lambda _: is_graphed)
        options = TrainerOptions([LambdaCallback(on_before_optimizer_step=clip_gradients)])
        common = {
            "train": {"batch_size": 8},
            "augment.photometric_share": 0,
            "cuda_kernels": True,
        }
        training, modes = make_training(STEP_COUNT, common | overrides, options), []
        policy = training.policy.to(device)
        policy.backbone.register_forward_hook(lambda module, *_: modes.append(module.training))
        return training.train(data), policy.state_dict(), sum(modes)

    return train


def assert_replay_equals_eager(train, overrides, device):
    *expected, eager_count = train(overrides, device, False)
    *actual, graphed_count = train(overrides, device, True)
    assert (eager_count, graphed_count) == (STEP_COUNT, WARMUP_CALL_COUNT + 1)
    torch.testing.assert_close(actual, expected, rtol=0, atol=0)


@pytest.mark.parametrize("optimizer", OPTIMIZERS)
def test_replayed_operations_train_as_the_eager_step(train_with_clipping, monkeypatch, optimizer):
    # As on a GPU, so that the preprocessing is recorded too.
    monkeypatch.setattr("drive_il.policy.preprocessing.Preprocessor._has_kernel", lambda *_: False)
    for module in ("module", "optimizers"):
        monkeypatch.setattr(f"drive_il.training.{module}.GraphedFunction", ReplayedFunction)
    assert_replay_equals_eager(train_with_clipping, {"train.optimizer": optimizer}, "cpu")


@pytest.mark.cuda
@pytest.mark.parametrize(
    "overrides",
    [
        *({"train.optimizer": name} for name in OPTIMIZERS),
        {"network.backbone": "medium", "network.head": "categorical"},
        {"network.backbone": "pilotnet", "train.precision": "float32"},
    ],
    ids=str,
)
def test_cuda_graphs_train_as_the_eager_step(train_with_clipping, monkeypatch, overrides):
    monkeypatch.setattr(torch.backends.cudnn, "deterministic", True)
    assert_replay_equals_eager(train_with_clipping, overrides, "cuda")
