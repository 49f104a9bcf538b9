import csv
import json
import shutil
from pathlib import Path

import av
import cv2
import numpy as np
import onnxruntime
import pytest

import drive_il
from drive_il.runtime.errors import InputError


def read_rows(path):
    return list(csv.DictReader(Path(path).read_text(encoding="utf-8").splitlines()))


def read_steering(path):
    return [float(row["steering"]) for row in read_rows(path)]


@pytest.fixture
def image_directory(udacity_log, tmp_path):
    (tmp_path / "images").mkdir()
    for index, path in enumerate(sorted(udacity_log.glob("IMG/center*"))[:120:10]):
        shutil.copy(path, tmp_path / f"images/{index}.jpg")
    return tmp_path / "images"


@pytest.fixture
def frames(image_directory):
    return np.array([cv2.imread(str(image_directory / f"{n}.jpg"))[..., ::-1] for n in range(12)])


@pytest.fixture
def expected(recording_run, frames):
    """The Python API's prediction for `frames`."""
    prediction = drive_il.load_policy(recording_run).predict(frames)
    assert prediction.steering.std() > 0.01
    return prediction


def test_predict_on_images_matches_the_python_api(
    recording_run, image_directory, expected, run_command, tmp_path
):
    result = run_command("predict", recording_run, image_directory, "--out", tmp_path / "out.csv")
    assert read_steering(result["csv"]) == pytest.approx(expected.steering, abs=1e-4)
    with av.open(result["video"]) as video:
        assert video.streams.video[0].codec_context.name == "h264"
        assert len(list(video.decode(video=0))) == 12


def test_predict_on_an_archived_log_matches_the_python_api(
    recording_run, image_directory, expected, run_command, tmp_path
):
    (tmp_path / "log.csv").write_text("a,b\n" + "".join(f"{n}.jpg,0.jpg\n" for n in range(12)))
    shutil.move(tmp_path / "log.csv", image_directory)
    path = shutil.make_archive(tmp_path / "log", "zip", image_directory)
    flags = "--image-column", "a", "--out", tmp_path / "out"
    result = run_command("predict", recording_run, path, *flags)
    assert read_steering(result["csv"]) == pytest.approx(expected.steering, abs=1e-4)


def test_predict_on_a_video_matches_the_python_api(
    recording_run, frames, expected, run_command, tmp_path
):
    with av.open(str(path := tmp_path / "lossless.mkv"), "w") as video:
        stream = video.add_stream("ffv1", 20, width=160, height=80, pix_fmt="bgr0")
        for frame in (*(av.VideoFrame.from_ndarray(f, format="rgb24") for f in frames), None):
            video.mux(stream.encode(frame))
    result = run_command("predict", recording_run, path, "--out", tmp_path / "out")
    assert read_steering(result["csv"]) == pytest.approx(expected.steering, abs=1e-4)
    assert read_rows(result["csv"])[-1]["time_s"] == "0.5500"


def test_onnx_model_matches_the_python_api(recording_run, frames, expected, run_command, tmp_path):
    run_command("export", recording_run, "--out", tmp_path / "onnx/policy.onnx")
    (path,) = (tmp_path / "onnx").iterdir()
    assert b"site-packages" not in path.read_bytes()
    session = onnxruntime.InferenceSession(path, providers=["CPUExecutionProvider"])
    assert json.loads(session.get_modelmeta().custom_metadata_map["camera"])["width"] == 160
    for count in (1, 12):
        outputs = np.array(session.run(["steering", "uncertainty"], {"frames": frames[:count]}))
        assert outputs == pytest.approx(np.array(expected)[:, :count], abs=1e-4)
    with pytest.raises(Exception, match="invalid dimensions"):
        session.run(None, {"frames": frames[:, ::2, ::2]})


def test_frames_of_another_size_are_rejected(
    recording_run, image_directory, run_rejected_command, tmp_path
):
    downsampled = np.zeros((40, 80, 3), np.uint8)
    with pytest.raises(InputError, match=r"shape \(N, 80, 160, 3\)"):
        drive_il.load_policy(recording_run).steer(downsampled[None])
    cv2.imwrite(str(image_directory / "99.png"), downsampled)
    arguments = "predict", recording_run, image_directory, "--out", tmp_path / "out"
    assert "80×40 (99.png)" in run_rejected_command(*arguments)
    assert not list(tmp_path.glob("out/*"))


def test_truncated_image_keeps_its_row_and_no_file_is_overwritten(
    recording_run, image_directory, run_command, run_rejected_command, tmp_path, monkeypatch
):
    monkeypatch.chdir(tmp_path)
    (image_directory / "=1+1.jpg").write_bytes((image_directory / "0.jpg").read_bytes()[:900])
    arguments = "predict", recording_run, image_directory
    first, second = (run_command(*arguments, "--no-video") for _ in range(2))
    assert (first["frames"], first["unreadable"]) == (12, 1)
    assert first["csv"] != second["csv"]
    assert list(read_rows(first["csv"])[-1].values()) == ["12", "'=1+1.jpg", "", ""]
    assert "exists already" in run_rejected_command(*arguments, "--out", first["csv"])
    Path("policy.onnx").touch()
    assert "exists already" in run_rejected_command("export", recording_run, "--out", "policy.onnx")
    path = shutil.copy(first["csv"], "table.mp4")
    assert "not a video" in run_rejected_command("predict", recording_run, path)
