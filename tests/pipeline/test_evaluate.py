"""`drive-il eval` and `drive_il.evaluate`: the same figures for each form of a policy."""

import json
import re
import shutil
import threading
from pathlib import Path

import av
import gymnasium
import numpy as np
import pytest

import drive_il
from drive_il import InputError, evaluate
from drive_il.config.conditions import Conditions
from drive_il.deployment.export import export_onnx
from drive_il.geometry.bicycle import Bicycle
from drive_il.policy.evaluation_defaults import EvaluationDefaults
from drive_il.policy.storage import save_policy

EXAMPLES = Path(__file__).parents[2] / "examples"
STRAIGHT, WINDING_ROAD = f"{EXAMPLES}/straight.py:steer", f"{EXAMPLES}/own_env.py:WindingRoad"
FLAGS, OPTIONS = ("--km=0.1", "--eval.pushes=0"), {"km": 0.1, "eval": {"pushes": 0}}
WRAPPER = """
import drive_il
print("loading")
policy = drive_il.load_policy({run!r})
def function(frames):
    print("steering")
    return policy.steer(frames)
class Wrapper:
    def __call__(self, frames):
        return policy.steer(frames)
instance = Wrapper()
"""


class Ramp(gymnasium.Env):
    """It has no expert. A step is 0.5 m, adds 6 cm to the offset, and brightens the frame."""

    def __init__(self):
        self.camera, self.metadata = drive_il.Camera(), {"render_fps": 20}
        self.car = {"wheelbase_m": 2.5, "full_lock_rad": 0.5}
        self.action_space, self.actions = gymnasium.spaces.Box(-1, 1, (1,)), []

    def reset(self, *, seed=None, options=None):
        self.step_count = 0
        return self.observe()

    def step(self, action):
        self.actions.append(action[0])
        self.step_count += 1
        frame, info = self.observe()
        return frame, 0, False, False, info

    def observe(self):
        frame = np.full(self.camera.frame_shape, min(255, 10 * self.step_count), np.uint8)
        return frame, {"offset_m": 0.06 * self.step_count, "speed_mps": 10}


@pytest.fixture(scope="module")
def forms(tiny_config_path, tmp_path_factory):
    """A run whose every inherited setting differs from the default, and its policy's files."""
    directory = tmp_path_factory.mktemp("forms")
    overrides = {"seed": 3, "recovery_m": 7, "dagger.rounds": 0, "eval.km": 0.1, "eval.laps": 0.01}
    sim = {"suite": "calm", "cars": 3, "conditions": {"night": 1}, "tracks": ["5", "6"]}
    with pytest.MonkeyPatch.context() as monkeypatch:
        for name in ("write_report", "write_video"):
            monkeypatch.setattr(f"drive_il.pipeline.run.{name}", lambda *_: None)
        drive_il.run(run := directory / "run", tiny_config_path, overrides, sim=sim, logger=False)
    shutil.copy(run / "policy.safetensors", directory / "copy.safetensors")
    export_onnx(drive_il.load_policy(run), directory / "policy.onnx")
    (directory / "wrapper.py").write_text(WRAPPER.format(run=str(run)))
    return directory


def assert_close_scores(actual, expected):
    """ONNX Runtime rounds differently, and a pixel then changes by one level now and then."""
    assert actual.keys() == expected.keys()
    for key, value in expected.items():
        is_real = isinstance(value, float | list)
        assert actual[key] == (pytest.approx(value, rel=2e-3) if is_real else value), key


def test_files_inherit_the_evaluation_of_their_run(forms, run_command):
    metrics = json.loads((forms / "run/metrics.json").read_text())
    expected = {"suite": "calm (night 1)", **metrics["suites"]["calm (night 1)"]}
    for name in ("run", "copy.safetensors"):
        assert run_command("eval", forms / name, *FLAGS) == expected
    assert_close_scores(run_command("eval", forms / "policy.onnx", *FLAGS), expected)
    assert evaluate(forms / "run", suite=None, seed=None, **OPTIONS) == expected


def test_every_form_and_interface_agrees_on_a_named_suite_and_seed(forms, run_command):
    policy = drive_il.load_policy(forms / "run")
    expected = evaluate(policy, km=0.1, eval={"pushes": 2})
    assert expected["interventions"] and expected["suite"] == "standard"
    flags = "--km=0.1", "--eval.pushes=2"
    for name in ("run", "copy.safetensors"):
        assert run_command("eval", forms / name, *flags, "--suite=standard", "--seed=0") == expected
    for name in ("function", "Wrapper", "instance"):  # what they print is not in the JSON
        assert run_command("eval", f"{forms}/wrapper.py:{name}", *flags) == expected
    for source in (forms / "run", policy.steer, lambda frames: policy.steer(frames)):
        assert evaluate(source, km=0.1, eval={"pushes": 2}) == expected
    assert_close_scores(evaluate(forms / "policy.onnx", km=0.1, eval={"pushes": 2}), expected)
    assert evaluate(policy, seed=1, **OPTIONS)["mean_abs_offset_m"] != expected["mean_abs_offset_m"]


def test_files_know_their_training_tracks(forms, run_command):
    for name in ("copy.safetensors", "policy.onnx"):
        assert run_command("eval", forms / name, *FLAGS, "--track", 5, 7)["tracks_trained_on"] == 1


def test_policy_file_of_an_older_run_inherits_from_its_directory(repository_root, tmp_path):
    run = shutil.copytree(repository_root / "tests/stored/version-1", tmp_path / "run")
    config = run / "config.yaml"
    config.write_text(re.sub(r"(?m)^seed: \d+", "seed: 9", config.read_text()))
    expected = evaluate(run, seed=9, **OPTIONS)
    assert evaluate(run / "policy.safetensors", seed=None, **OPTIONS) == expected


def test_callable_runs_on_the_callers_thread_one_fleet_after_another(two_threads):
    calls = []

    def steer(frames, is_reset):
        calls.append((threading.get_ident(), len(frames), is_reset.all()))
        return np.zeros(len(frames))

    evaluate(steer, "calm", 0.09, sim={"cars": 3}, eval={"pushes": 0, "tracks": [*"123456789"]})
    threads, sizes, starts = zip(*calls, strict=True)
    assert set(threads) == {threading.get_ident()}
    assert list(sizes) == [size for size in (2, 2, 2, 3) for _ in range(10)]
    assert all(starts[::10])


def test_steering_for_another_car_keeps_its_curvature():
    def steer(frames):
        return np.full(len(frames), 0.1)

    env, steer.car = Ramp(), {"wheelbase_m": 5, "full_lock_rad": 0.8}
    score = evaluate(steer, km=0.01, env=lambda: env)
    assert (score["suite"], score["steering_mae"], score["critical_push_m"]) == ("env", None, None)
    # At small angles the curvature is the wheel angle over the wheelbase.
    assert env.actions[-1] == pytest.approx(0.1 * 0.8 / 5 * 2.5 / 0.5, rel=0.005)


def test_policy_from_an_env_or_a_recording_is_not_silently_simulated(
    simulated_run, tmp_path, run_command, run_rejected_command
):
    policy, path = drive_il.load_policy(simulated_run), tmp_path / "env.safetensors"
    policy.car, gusts = Bicycle(2.5, 0.5), Conditions(gust_rad=0.2)
    policy.evaluation_defaults = EvaluationDefaults(trained_in="env", conditions=gusts)
    save_policy(policy, path)
    assert "name that with --env" in run_rejected_command("eval", path)
    with pytest.raises(InputError, match="trained in a user's env"):
        evaluate(policy)
    assert evaluate(policy, "standard", **OPTIONS)["suite"] == "standard"
    env_flags = "--env=drive_il:DriveIL-v0", "--km=0.01"
    assert run_command("eval", path, *env_flags)["suite"] == "env (gust_rad 0.2)"
    policy.evaluation_defaults = EvaluationDefaults(trained_in="recording")
    with pytest.raises(InputError, match="evaluate it with --data or --env"):
        evaluate(policy, "standard")
    assert evaluate(policy, km=0.01, env=Ramp)["suite"] == "env"


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"camera": {"width": 64}}, "camera.width is 64, but the policy's camera has 128"),
        ({"env": WINDING_ROAD}, "the env's camera.width is 96, but the policy's camera has 128"),
        ({"env": Ramp, "suite": "hard"}, "eval.suite is for the built-in simulator"),
        ({"env": Ramp, "eval": {"pushes": 4}}, "eval.pushes must be 0 with env"),
        ({"suite": "moon"}, "unknown suite 'moon'"),
        ({"km": 0}, "eval.km"),
        ({"train": {"steps": 1}}, "evaluate has no setting 'train.steps'"),
        ({"eval": {"laps": 1}}, "requires --suite highway-env"),
    ],
)
def test_bad_argument_is_rejected_before_any_output(simulated_run, tmp_path, options, cause):
    with pytest.raises(InputError, match=cause):
        evaluate(simulated_run, out=tmp_path / "out", **options)
    assert not list(tmp_path.iterdir())


def test_output_directory_is_neither_overwritten_nor_left_behind(tmp_path, run_rejected_command):
    with pytest.raises(InputError, match="not finite"):
        evaluate(lambda frames: np.full(len(frames), np.inf), out=tmp_path / "out", **OPTIONS)
    assert not list(tmp_path.iterdir())
    (tmp_path / "notes.txt").write_text("")
    assert "is not empty" in run_rejected_command("eval", STRAIGHT, "--out", tmp_path)


def test_other_forms_are_evaluated_on_a_dataset(forms, make_dataset, tmp_path, run_command, capsys):
    dataset = make_dataset(160)
    flags = "--data", dataset.path, "--seed=0", "--out"
    expected = run_command("eval", forms / "run", *flags, tmp_path / "a.png")
    for source in (forms / "policy.onnx", f"{forms}/wrapper.py:function"):
        actual = evaluate(source, data=dataset.path)
        assert "no frame is excluded" in capsys.readouterr().err
        for key in ("frames", "rmse", "mean_steering"):
            assert actual["offline"][key] == pytest.approx(expected["offline"][key], rel=1e-3)
        assert actual["interventions"] == expected["interventions"]


def read_video(path):
    with av.open(str(path)) as file:
        return {frame.time: frame.to_ndarray(format="rgb24") for frame in file.decode(video=0)}


def test_video_of_an_env_shows_the_lead_up_to_each_intervention(tmp_path):
    """Each of the 8 episodes has 20 steps, and exceeds 1 m at its 17th."""
    score = evaluate(STRAIGHT, km=0.08, env=Ramp, out=tmp_path, eval={"video_s": 8})
    assert json.loads((tmp_path / "metrics.json").read_text()) == score
    page = (tmp_path / "report.html").read_text()
    assert f"shows 2 of the {score['interventions']}" in page
    assert (score["interventions"], page.count("data:image/png"), ">nan" in page) == (8, 2, False)
    frames = list(read_video(tmp_path / "drive.mp4").values())
    expected = [*range(0, 170, 10), *[160] * 9] * 2
    assert [frame[100:200].mean() for frame in frames] == pytest.approx(expected, abs=3)
    has_banner = [bool(np.ptp(frame[8:30, 320:440].mean((0, 1))) > 60) for frame in frames]
    assert has_banner == [level == 160 for level in expected]


def test_video_without_an_intervention_shows_the_largest_offset(tmp_path, run_command):
    shutil.copy(EXAMPLES / "straight.py", script := tmp_path / "<b>.py")
    flags = "--km=0.02", "--suite=calm", "--eval.pushes=0", "--eval.video_s=4"
    score = run_command("eval", f"{script}:steer", *flags, "--out", tmp_path / "a/b")
    page = (tmp_path / "a/b/report.html").read_text()
    assert "There was no intervention" in page
    assert re.search(rf"<td>[+-]{100 * score['max_abs_offset_m']:.0f} cm</td>", page)
    assert ("&lt;b&gt;.py" in page, "<b>" in page) == (True, False)
    assert max(read_video(tmp_path / "a/b/drive.mp4")) > 0.8
