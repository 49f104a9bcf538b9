import re
import subprocess
import sys

import pytest

from drive_il.cli.commands import COMMANDS
from drive_il.cli.main import main
from drive_il.cli.parser import parse_arguments
from drive_il.config.conditions import Conditions
from drive_il.config.loading import flatten_layers
from drive_il.config.settings import Settings
from drive_il.pipeline.api import resolve_settings


@pytest.fixture
def read_help(capsys, monkeypatch):
    """Return a command's `--help` as {full flag: (heading, description)}."""
    monkeypatch.setenv("COLUMNS", "1000")  # disables line wrapping
    monkeypatch.setenv("PYTHON_COLORS", "0")

    def read_entries(command):
        with pytest.raises(SystemExit, match="0"):
            main([command, "--help"])
        entries = {}
        for block in capsys.readouterr().out.split("\n\n"):
            heading, *items = re.split(r"\n  (?=-)", block)
            for item in items:
                invocation, description = re.split(r"\s{2,}", item, maxsplit=1)
                entries[re.findall(r"--[\w.-]+", invocation)[-1]] = heading, description.strip()
        return entries

    return read_entries


@pytest.mark.parametrize("command", COMMANDS)
def test_each_section_of_the_settings_has_its_own_heading(read_help, command):
    entries = read_help(command)
    pairs = {(flag.rpartition(".")[0], entries[flag][0]) for flag in entries if "." in flag}
    sections, headings = {section for section, _ in pairs}, {heading for _, heading in pairs}
    assert len(pairs) == len(sections) == len(headings)
    assert headings.isdisjoint(entries[flag][0] for flag in entries if "." not in flag)


def test_flags_are_under_the_expected_headings(read_help):
    entries = read_help("run")
    headings = [entries[flag][0] for flag in ("--out", "--seed", "--train.steps", "--dagger.beta")]
    assert headings == ["options:", "general settings:", "training:", "DAgger:"]


@pytest.mark.parametrize("command", COMMANDS)
def test_conditions_are_listed_only_by_commands_that_use_them(read_help, command):
    listed = {flag.rpartition(".")[2] for flag in read_help(command) if ".conditions." in flag}
    if command in ("run", "collect", "dagger", "eval", "ablate", "bench"):
        assert listed == set(Conditions.model_fields)
    else:
        assert listed == ({"gust_rad"} if command == "train" else set())  # a re-drive has gusts


@pytest.mark.parametrize(
    ("command_line", "expected"),
    [
        ("train --out o --night 1", {"sim.conditions.night": 1}),  # hidden, but accepted
        ("train --out o --sim.conditions.fog 1", {"sim.conditions.fog": 1}),
        ("train --out o --eval.conditions.rain 1", {"eval.conditions.rain": 1}),
        ("run --out o --suite hard --track 7", {"sim.suite": "hard", "sim.tracks": ["7"]}),
        ("run --out o --frames 5 --km 2", {"collect.frames": 5, "eval.km": 2}),
        ("eval r --suite hard --track 7", {"eval.suite": "hard", "eval.tracks": ["7"]}),
        ("eval r --night 1 --laps 2", {"eval.conditions.night": 1, "eval.laps": 2}),
    ],
)
def test_documented_flags_set_their_settings(command_line, expected):
    assert parse_arguments(command_line.split()).overrides == expected


@pytest.mark.parametrize("command", ["run", "train", "inspect", "ablate"])
def test_help_notes_each_default_that_a_recording_changes(read_help, recording, command):
    defaults = flatten_layers(Settings().model_dump())
    actual = flatten_layers(resolve_settings({"data": recording.path}).model_dump())
    changed = {name for name in defaults if actual[name] != defaults[name]} - {"data"}
    entries = read_help(command)
    listed = [name for name in changed if f"--{name}" in entries]
    assert "recovery_m" in listed
    assert [name for name in listed if "on a recording" not in entries[f"--{name}"][1]] == []


def test_help_states_the_values_that_a_recording_gets(read_help, recording):
    actual = flatten_layers(resolve_settings({"data": recording.path}).model_dump())
    entries = read_help("train")
    names = "recovery_m", "side_views.offset_m", "train.learning_rate", "train.validation_share"
    for name in (*names, "train.smooth_m"):
        (stated,) = re.findall(r"on a recording: ([\d.]+)", entries[f"--{name}"][1])
        assert float(stated) == actual[name], name


def test_import_help_does_not_state_the_simulated_cameras_defaults(read_help):
    assert "default" not in read_help("import")["--camera.width"][1]


def test_help_and_invalid_settings_do_not_import_torch():
    script = f"""
import contextlib, sys
from drive_il.cli.main import main
for command in {[[], *([name] for name in COMMANDS)]}:
    with contextlib.suppress(SystemExit):
        main([*command, "--help"])
assert main(["doctor", "--threads=0"]) == 2
sys.exit("torch" in sys.modules)
"""
    process = subprocess.run([sys.executable, "-c", script], capture_output=True, encoding="utf-8")
    assert process.returncode == 0, process.stderr
    assert process.stdout.count("[options]") == len(COMMANDS)


def test_collect_eval_and_a_studys_client_start_without_lightning(simulated_run, tmp_path):
    """Its import takes longer than that of torch."""
    script = f"""
import sys
from drive_il.cli.main import main
assert main(["collect", "--frames=8", "--out={tmp_path}/data"]) == 0
assert main(["eval", "{simulated_run}", "--km=0.01", "--eval.pushes=0"]) == 0
assert main(["ablate", "side-cameras", "--dry-run"]) == 0
sys.exit(" ".join({{"lightning", "highway_env"}} & set(sys.modules)) or 0)
"""
    process = subprocess.run([sys.executable, "-c", script], capture_output=True, encoding="utf-8")
    assert process.returncode == 0, process.stderr
