"""The exit status and the standard error output for each kind of failure."""

import pytest
import torch

from drive_il import ConfigError, DataError, DeviceError, DivergenceError
from drive_il.cli.commands import COMMANDS
from drive_il.cli.main import main


@pytest.fixture
def run_failing_command(monkeypatch):
    """Return the exit status of a command whose handler raises `error`."""

    def run_command(error):
        def raise_error(_):
            raise error

        monkeypatch.setitem(COMMANDS, "doctor", raise_error)
        return main(["doctor"])

    return run_command


@pytest.mark.parametrize(
    ("error_type", "expected_status"),
    [(ConfigError, 2), (DataError, 2), (DeviceError, 2), (OSError, 2), (DivergenceError, 1)],
)
def test_known_error_prints_one_line(run_failing_command, capsys, error_type, expected_status):
    assert run_failing_command(error_type("the cause")) == expected_status
    assert capsys.readouterr() == ("", "drive-il: error: the cause\n")


def test_unexpected_error_keeps_its_traceback(run_failing_command):
    with pytest.raises(ZeroDivisionError):
        run_failing_command(ZeroDivisionError())


def test_diverged_training_prints_one_error_line_and_exits_with_1(
    dataset, tiny_config_path, tmp_path, monkeypatch, capsys
):
    def step_to_nan(optimizer, closure):
        closure()
        for group in optimizer.param_groups:
            for parameter in group["params"]:
                parameter.data.fill_(torch.nan)

    monkeypatch.setattr("drive_il.training.optimizers.Muon.step", step_to_nan)
    flags = "--config", tiny_config_path, "--train.steps=2", "--data", dataset.path
    assert main(["train", *map(str, flags), "--out", str(tmp_path), "--json"]) == 1
    stdout, stderr = capsys.readouterr()
    (line,) = [line for line in stderr.splitlines() if "━" not in line]  # all but progress bars
    assert line.startswith("drive-il: error: the loss is not finite")
    assert stdout == ""
