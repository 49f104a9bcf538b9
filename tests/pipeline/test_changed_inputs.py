"""`--resume` rejects a job if and only if its code, its data files or drive_il changed."""

import importlib
import re
import shlex
import shutil
import sys
from pathlib import Path

import pytest

import drive_il
from drive_il.storage.package import get_package, hash_source_tree

SMALL = {"camera": {"width": 32, "height": 16}, "dagger.rounds": 0, "train.steps": 2}
SHORT_EVALUATION = {"eval": {"km": 0.01, "laps": 0.01}, "dagger.validation_km": 0.01}
PROJECT = {
    "code/expert.py": """
import importlib, json, pathlib, numpy, helper
GAIN = json.loads(pathlib.Path(__file__).with_name("gain.json").read_text())
EXTRA = [path.read_text() for path in sorted(pathlib.Path("tables").glob("*.txt"))]
def steer(car):
    importlib.import_module("dyna" + "mic")
    with open("calls.log", "a") as log:
        log.write("call")
    if not (cache := pathlib.Path("cache.txt")).exists():
        cache.write_text("1")
    cache.read_text()
    if car.speed_mps < 0:
        from sibling.nested import rare
    return GAIN * car.scripted_steering
""",
    "code/helper.py": "",
    "code/gain.json": "1",
    "code/unused.py": "",
    "lib/dynamic.py": "import third_party",
    "lib/sibling/__init__.py": "",
    "lib/sibling/nested/rare.py": "from ..constants import A",
    "lib/sibling/constants.py": "A = 1",
    "site-packages/third_party.py": "",
    "site-packages/installed/__init__.py": "from .controllers import steer",
    "site-packages/installed/controllers.py": "import third_party\ndef steer(car): return 0.0",
    "tables/a.txt": "",
}


@pytest.fixture
def project(tmp_path, monkeypatch):
    for name, text in PROJECT.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path / "lib")
    monkeypatch.syspath_prepend(tmp_path / "site-packages")
    yield tmp_path
    sys.modules.pop("third_party", None)


def build_collect_arguments(expert="code/expert.py:steer", out="out"):
    return "collect", "--frames=8", "--expert", expert, "--out", out, "--resume"


def append_newline(path):
    with Path(path).open("a") as file:
        file.write("\n")


def read_files(directory):
    return {path: path.read_bytes() for path in Path(directory).rglob("*") if path.is_file()}


@pytest.mark.parametrize(
    ("expert", "name"),
    [
        ("code/expert.py:steer", "code/helper.py"),
        ("code/expert.py:steer", "code/gain.json"),
        ("code/expert.py:steer", "lib/dynamic.py"),
        ("code/expert.py:steer", "lib/sibling/constants.py"),
        ("installed:steer", "site-packages/installed/controllers.py"),
    ],
)
def test_error_names_an_edited_dependency(project, run_command, run_rejected_command, expert, name):
    arguments = build_collect_arguments(expert)
    summary, before = run_command(*arguments), read_files("out")
    append_newline(name)
    assert f"{project / name} has changed" in run_rejected_command(*arguments)
    assert read_files("out") == before
    (project / name).write_text(PROJECT[name])
    assert run_command(*arguments) == summary


def test_error_names_added_and_removed_inputs(project, run_command, run_rejected_command):
    run_command(*(arguments := build_collect_arguments()))
    Path("tables/b.txt").write_text("new")
    assert "b.txt has been added" in run_rejected_command(*arguments)
    shutil.rmtree("tables")
    assert "a.txt has been removed" in run_rejected_command(*arguments)


def test_unrelated_changes_are_accepted(project, run_command):
    expected = run_command(*build_collect_arguments())["frames"]
    for name in ("code/unused.py", "site-packages/third_party.py"):
        append_newline(name)
    for directory in list(project.rglob("__pycache__")):
        shutil.rmtree(directory)
    Path("out").rename("moved")
    assert run_command(*build_collect_arguments(out="moved"))["frames"] == expected


def test_new_job_in_the_same_process_runs_the_edited_module(project, run_command):
    run_command(*build_collect_arguments("installed:steer"))
    Path("site-packages/installed/controllers.py").write_text("def steer(car): return 0.25")
    run_command(*build_collect_arguments("installed:steer", "second"))
    assert set(drive_il.open_dataset("second").steering) == {0.25}


def test_module_that_the_caller_imported_stays_loaded(project, run_command, monkeypatch):
    monkeypatch.syspath_prepend(project / "code")
    module = importlib.import_module("helper")
    run_command(*build_collect_arguments())
    assert sys.modules.pop("helper") is module


@pytest.mark.usefixtures("no_report_or_video")
def test_error_names_a_changed_closure_variable(tiny_config_path, tmp_path):
    configs = tiny_config_path, SMALL, SHORT_EVALUATION

    def run_with_gain(gain):
        expert = {"expert": lambda car: gain * car.scripted_steering}
        return drive_il.run(tmp_path, *configs, expert, resume=True)

    assert run_with_gain(1.0) == run_with_gain(1.0)
    with pytest.raises(drive_il.InputError, match="the expert's variable gain has changed"):
        run_with_gain(0.5)


def test_source_digest_ignores_bytecode(tmp_path):
    (tmp_path / "a.py").write_text("A = 1")
    expected = hash_source_tree(tmp_path)
    (tmp_path / "a.cpython-314.pyc").touch()
    (tmp_path / ".#a.py").symlink_to("nowhere")
    assert hash_source_tree(tmp_path) == expected
    (tmp_path / "a.py").write_text("A = 2")
    assert hash_source_tree(tmp_path) != expected


@pytest.mark.parametrize("change", [{"version": "99.0"}, {"digest": "0" * 64}])
def test_job_of_another_drive_il_build_is_rejected(
    udacity_log, run_command, run_rejected_command, tmp_path, monkeypatch, change
):
    run_command(*(arguments := ("import", udacity_log, "--out", tmp_path, "--resume")))
    upgraded = get_package()._replace(**change)
    monkeypatch.setattr("drive_il.storage.job.get_package", lambda: upgraded)
    message = run_rejected_command(*arguments)
    assert f"started by drive_il {get_package()}, and this is {upgraded}" in message


def parse_advice(message):
    """Return the arguments of each command that `message` quotes in backticks."""
    return [shlex.split(text) for text in re.findall("`(.*?)`", message)]


@pytest.mark.usefixtures("no_report_or_video")
def test_job_of_an_earlier_release_is_rejected_but_usable(
    repository_root, tiny_config_path, run_command, run_rejected_command, tmp_path
):
    run = shutil.copytree(repository_root / "tests/stored/version-3", tmp_path / "old run")
    (run / "metrics.json").unlink()
    before = read_files(run)
    message = run_rejected_command("run", "--out", run, "--resume")
    assert "an earlier version of drive_il" in message
    assert read_files(run) == before
    evaluation, data = parse_advice(message)
    assert run_command(*evaluation[1:], "--km=0.4", "--eval.pushes=0")["km"] == 0.4
    flags = "--config", tiny_config_path, "--train.steps=2", "--km=0.01", "--eval.laps=0.01"
    assert run_command("train", *data, *flags, "--out", tmp_path / "new")["expert_labels"] == 24


def test_unfinished_run_on_a_recording_is_usable_after_an_upgrade(
    recording_run, run_command, run_rejected_command, tmp_path, monkeypatch
):
    monkeypatch.chdir(tmp_path)
    shutil.copytree(recording_run, "run", ignore=shutil.ignore_patterns("metrics.json"))
    upgraded = get_package()._replace(version="99")
    monkeypatch.setattr("drive_il.storage.job.get_package", lambda: upgraded)
    (evaluation,) = parse_advice(run_rejected_command("run", "--out", "run", "--resume"))
    assert run_command(*evaluation[1:])["offline"]["frames"] > 0
