import json
import os
import random
import re
import shutil
import signal
import time
from functools import cache

import pytest
from safetensors.torch import load_file

from drive_il import InputError, load_policy, open_dataset

pytestmark = pytest.mark.faults

COMMANDS = ("run", "collect", "import", "dagger", "train", "ablate")
KILL_COUNT = int(os.environ.get("KILLS", 4))
VOLATILE_KEYS = {"seconds", "path"}
PRINT_FIRST_STEP = """
from drive_il.training.data_module import SteeringDataModule
iterate_batches = SteeringDataModule.iterate_batches
def print_and_iterate(self, batches, steps, *others):
    print("first step:", steps.start, file=sys.stderr)
    return iterate_batches(self, batches, steps, *others)
SteeringDataModule.iterate_batches = print_and_iterate
"""


@pytest.fixture(scope="session")
def get_arguments(request, small_run_flags, tmp_path_factory):
    @cache
    def build_arguments(command):
        get_fixture = request.getfixturevalue
        if command == "collect":
            return "collect", "--frames=6000", "--threads=1"
        if command == "import":
            return "import", get_fixture("udacity_log")
        if command == "train":
            path = get_fixture("recording").path
            return "train", "--data", path, *small_run_flags, "--network.shrink=2"
        if command == "dagger":
            path = get_fixture("simulated_run")
            return "dagger", "--policy", path, *small_run_flags, "--dagger.steps=40"
        if command == "ablate":
            study = tmp_path_factory.mktemp("study") / "study.yaml"
            study.write_text("seeds: 2\narms: {a: , b: {side_views.mode: none}}")
            return "ablate", study, *small_run_flags, "--jobs=1"
        return "run", *small_run_flags, "--dagger.steps=40", "--network.backbone=medium"

    return build_arguments


@pytest.fixture(scope="session")
def run_reference(start_command, get_arguments, tmp_path_factory):
    """Run a command once without a fault. Return its snapshot, and its duration in seconds."""

    @cache
    def run(command):
        output_directory = tmp_path_factory.mktemp("reference") / "out"
        process = start_command(*get_arguments(command), "--out", output_directory)
        process.wait_for_file(output_directory, "*")
        start_time = time.monotonic()
        process.get_result()
        return snapshot_directory(output_directory), time.monotonic() - start_time

    return run


def snapshot_directory(directory):
    """Return each file's content by relative path, without what may differ between equal jobs.

    That is durations, paths, the encoded video, and `logs/`, where a resume starts a new version.
    """

    def read_content(path):
        if path.suffix == ".json":
            return {k: v for k, v in json.loads(path.read_text()).items() if k not in VOLATILE_KEYS}
        if path.suffix == ".safetensors":
            return {name: tensor.numpy().tobytes() for name, tensor in load_file(path).items()}
        return bool(path.stat().st_size) if path.suffix == ".mp4" else hash(path.read_bytes())

    names = (path.relative_to(directory) for path in directory.rglob("*") if path.is_file())
    return {str(name): read_content(directory / name) for name in names if "logs" not in name.parts}


@pytest.mark.parametrize("index", range(KILL_COUNT))
def test_resume_after_sigkill_matches_an_uninterrupted_job(
    start_command, get_arguments, run_reference, tmp_path, index
):
    command, output_directory = COMMANDS[index % len(COMMANDS)], tmp_path / "out"
    expected, seconds = run_reference(command)
    rng = random.Random(index)
    while True:  # retry if the job finished before the kill
        process = start_command(*get_arguments(command), "--out", output_directory)
        process.wait_for_file(output_directory, "*")
        time.sleep(rng.uniform(0, seconds))
        process.kill()
        if process.wait_for_exit()[0] == -signal.SIGKILL:
            break
        process.get_result()
        shutil.rmtree(output_directory)

    # Any dataset or policy that opens must be complete.
    for directory in (output_directory, *output_directory.glob("datasets/*")):
        try:
            dataset = open_dataset(directory)
        except InputError:
            continue
        reference = select_subdirectory(expected, directory.relative_to(output_directory))
        assert snapshot_directory(dataset.path).items() <= reference.items()
    for path in output_directory.rglob("policy.safetensors"):
        load_policy(path)
    if (output_directory / "metrics.json").exists():
        names = set(snapshot_directory(output_directory))
        assert {"report.html", "drive.mp4", "policy.safetensors"} <= names

    start_command(*get_arguments(command), "--out", output_directory, "--resume").get_result()
    assert snapshot_directory(output_directory) == expected


def select_subdirectory(snapshot, directory):
    prefix = f"{directory}/".removeprefix("./")
    return {k.removeprefix(prefix): v for k, v in snapshot.items() if k.startswith(prefix)}


@pytest.mark.parametrize(
    ("signal_number", "exit_status"), [(signal.SIGINT, 130), (signal.SIGTERM, 143)]
)
def test_training_stops_on_a_signal_and_resumes_from_its_checkpoint(
    start_command, get_arguments, run_reference, tmp_path, signal_number, exit_status
):
    output_directory = tmp_path / "out"
    process = start_command(*get_arguments("run"), "--out", output_directory)
    process.wait_for_file(output_directory, "checkpoints/cloning.safetensors")
    os.killpg(process.pid, signal_number)
    assert process.wait_for_exit() == (
        exit_status,
        "drive-il: stopped; to continue, run the same command with --resume",
    )
    assert not (output_directory / "policy.safetensors").exists()

    resumed = start_command("run", "--out", output_directory, "--resume", prelude=PRINT_FIRST_STEP)
    resumed.get_result()
    assert int(re.search(r"first step: (\d+)", resumed.stderr_path.read_text())[1]) > 0
    assert snapshot_directory(output_directory) == run_reference("run")[0]
    assert any(output_directory.glob("logs/cloning/*/metrics.csv"))
