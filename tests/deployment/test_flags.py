import pytest


@pytest.mark.parametrize("name", ["x.tflite", "x.engine", "x.pt", "x.onnx.zip", "x"])
def test_export_rejects_other_formats(run_rejected_command, tmp_path, name):
    assert "must end in .onnx" in run_rejected_command("export", tmp_path, "--out", tmp_path / name)
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("name", ["x.mp4", "x.json", "x.TSV"])
def test_predict_rejects_other_formats(run_rejected_command, tmp_path, name):
    message = run_rejected_command("predict", tmp_path, tmp_path, "--out", tmp_path / name)
    assert "--out takes a .csv file or a directory" in message
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    "flags", [("--data", "recording"), ("--suite", "highway-env", "--eval.pushes", 0)]
)
def test_eval_rejects_a_car_count_without_effect(repository_root, run_rejected_command, flags):
    assert "sim.cars" in run_rejected_command(
        "eval", repository_root / "tests/stored/version-3", "--sim.cars", 4, *flags
    )
