import fcntl
import gc
import json
from pathlib import Path

import cv2
import pytest
import torch
from hypothesis import settings

import drive_il
from drive_il.cli.main import main
from drive_il.config.loading import build_settings
from drive_il.data.dataset import open_dataset
from drive_il.kernels.kernel import Kernel
from drive_il.pipeline.contexts import create_training_context
from drive_il.pipeline.demonstrations import collect_demonstrations
from drive_il.runtime.devices import diagnose_cuda, set_thread_count
from drive_il.runtime.seeds import Purpose, SeedStream
from drive_il.sim.experts import load_expert
from drive_il.sim.rollout import drive_with_expert, rollout

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=25, database=None)
settings.load_profile("seeded")
set_thread_count(min(torch.get_num_threads(), 4))
gc.set_threshold(5000, 50, 100)  # as the CLI sets it

SLOWEST_FILES = "test_learning.py", "test_runner.py", "test_commands.py", "test_stderr.py"

LOG_CAMERA = {"width": 160, "height": 80, "hfov_deg": 98.2, "height_m": 1.6, "pitch_deg": 12}
TINY_CONFIG = """
device: cpu
collect: {frames: 400}
train: {steps: 20}
dagger: {rounds: 1, frames: 200, steps: 10, validation_km: 0.2}
eval: {km: 0.4, laps: 0.03, video_s: 1, pushes: 0, diagnosis_frames: 0}
"""


def pytest_collection_modifyitems(items):
    """Start with the slowest files, so that xdist's workers finish together."""
    items.sort(key=lambda item: item.path.name not in SLOWEST_FILES)


def pytest_runtest_setup(item):
    if item.get_closest_marker("cuda") and (reason := diagnose_cuda()):
        pytest.skip(reason)


@pytest.fixture(autouse=True)
def seed_torch():
    """A new layer draws its weights from torch's global generator."""
    torch.manual_seed(0)


@pytest.fixture(scope="session")
def repository_root():
    return Path(__file__).parents[1]


@pytest.fixture(scope="session")
def make_context():
    return lambda overrides=(): create_training_context(
        build_settings({"device": "cpu"}, dict(overrides))
    )


@pytest.fixture(scope="session")
def make_fleet(make_context):
    """A fleet with each car on a generated track of its own."""

    def make(car_count, overrides=(), seed=0):
        stream = SeedStream(seed, Purpose.VALIDATION, "test")
        return make_context(overrides).create_fleet(stream, car_count)

    return make


@pytest.fixture(scope="session")
def make_dataset(tmp_path_factory):
    def make(frame_count, overrides=()):
        settings = build_settings({"device": "cpu", "collect.frames": frame_count}, dict(overrides))
        directory = tmp_path_factory.mktemp("dataset")
        collect_demonstrations(
            create_training_context(settings), load_expert(settings.expert), settings, directory
        )
        return open_dataset(directory)

    return make


@pytest.fixture(scope="session")
def dataset(make_dataset):
    return make_dataset(1200)


@pytest.fixture(scope="session")
def tiny_config_path(tmp_path_factory):
    path = tmp_path_factory.mktemp("config") / "tiny.yaml"
    path.write_text(TINY_CONFIG)
    return path


@pytest.fixture(scope="session")
def create_once(tmp_path_factory, worker_id):
    """Call `create(path)` in only one of xdist's workers, and return `path` in all."""
    base = tmp_path_factory.getbasetemp()
    shared = base if worker_id == "master" else base.parent

    def call(name, create):
        with (shared / f"{name}.lock").open("w") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            if not (shared / name).exists():
                create(shared / name)
        return shared / name

    return call


@pytest.fixture(scope="session")
def simulated_run(tiny_config_path, create_once):
    def create(path):
        assert main(["run", "--config", str(tiny_config_path), "--out", str(path)]) == 0

    return create_once("<b>tiny", create)


@pytest.fixture(scope="session")
def hard_run(tiny_config_path, create_once):
    """A small run of the `hard` config, with its diagnosis."""
    overrides = {"pushes": 4, "diagnosis_frames": 400, "km": 1}
    # The warm-up of so few steps is one step, and the default rate can then kill every ReLU.
    rates = {"train.learning_rate": 0.001, "dagger.learning_rate": 0.001}
    return create_once(
        "hard", lambda out: drive_il.run(out, "hard", tiny_config_path, rates, eval=overrides)
    )


@pytest.fixture(scope="session")
def udacity_log(make_fleet, tmp_path_factory):
    """30 s of the expert, saved as the Udacity simulator saves a drive, with a painted bonnet."""
    directory, lines = tmp_path_factory.mktemp("log"), []
    (directory / "IMG").mkdir()
    fleet = make_fleet(1, {"camera": LOG_CAMERA, "sim.suite": "calm"})
    for index, step in enumerate(rollout(fleet, drive_with_expert, 300)):
        observation, names = step.observation, []
        for camera, right_m in (("center", 0), ("left", -0.815), ("right", 0.815)):
            frame = fleet.render(observation.pose, observation.station_m, right_m=right_m)
            image = frame[0].numpy().copy()
            image[-14:] = 200, 0, 200
            names.append(f"IMG/{camera}_2020_01_02_03_04_{index // 10:02}_{index % 10}00.jpg")
            cv2.imwrite(str(directory / names[-1]), image[..., ::-1])
        lines.append(f"{','.join(names)},{step.steering.item():.7g},0.5,0,22.36936\n")
    (directory / "driving_log.csv").write_text("".join(lines))
    return directory


@pytest.fixture(scope="session")
def recording(udacity_log, tmp_path_factory):
    output_directory = tmp_path_factory.mktemp("recording")
    return drive_il.import_log(udacity_log, output_directory, wheelbase_m=5, wheel_angle_deg=45)


@pytest.fixture(scope="session")
def recording_run(recording, tmp_path_factory):
    output_directory = tmp_path_factory.mktemp("runs") / "<b>real"
    overrides = {"train.steps": 150, "network.shrink": 2, "eval.video_s": 1, "dagger.rounds": 0}
    drive_il.run(output_directory, overrides, data=recording.path, device="cpu")
    return output_directory


@pytest.fixture
def no_report_or_video(monkeypatch):
    """They take most of a tiny run's time."""
    for name in ("write_report", "write_video"):
        monkeypatch.setattr(f"drive_il.pipeline.run.{name}", lambda *_, **__: None)


@pytest.fixture
def compile_launches_to_ptx(monkeypatch):
    """Call a function on the CPU, and return the PTX of each kernel that it launched, by name."""
    cuda = pytest.importorskip("numba_cuda_mlir.cuda")
    from numba_cuda_mlir.numba_cuda.typing.typeof import typeof

    from drive_il.kernels.cuda import create_entry_point

    launches, launch = {}, Kernel.launch

    def record_launch(kernel, device, item_count, arguments, slot_count=1):
        launches[kernel] = tuple(map(typeof, (item_count, slot_count, arguments)))
        launch(kernel, device, item_count, arguments, slot_count)

    def call(function):
        monkeypatch.setattr(Kernel, "launch", record_launch)
        function()
        return {
            kernel.function.__name__: cuda.compile_ptx(
                create_entry_point(kernel.function, kernel.is_cooperative),
                signature,
                fastmath=True,
                cc=(9, 0),
            )[0]
            for kernel, signature in launches.items()
        }

    return call


@pytest.fixture
def two_threads():
    thread_count = torch.get_num_threads()
    set_thread_count(2)
    yield
    set_thread_count(thread_count)


@pytest.fixture
def run_command(capsys):
    """Run a command that should succeed, and return its JSON."""

    def call(*arguments):
        capsys.readouterr()
        status = main([*map(str, arguments), "--json"])
        out, err = capsys.readouterr()
        assert status == 0, err
        return json.loads(out)

    return call


@pytest.fixture
def run_rejected_command(capsys):
    """Run a command that should be rejected, and return its one-line error."""

    def call(*arguments):
        capsys.readouterr()
        status = main(list(map(str, arguments)))
        out, err = capsys.readouterr()
        assert (status, out, err.count("\n")) == (2, "", 1), err
        return err

    return call
