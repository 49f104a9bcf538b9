"""Run commands in a subprocess, because interpreter shutdown can write to standard error too."""

import json
import re
import subprocess
import sys

# `python -m drive_il` for each command, in one interpreter so that torch is imported once.
SCRIPT = """
import json, runpy, sys
for arguments in json.loads(sys.argv[1]):
    sys.argv[1:] = arguments
    try:
        runpy.run_module("drive_il", run_name="__main__")
    except SystemExit as stop:
        assert stop.code == 0, arguments
"""
PROGRESS_BAR = r".*[━╸] +\d+% [\d:]+"
TRAINING_BAR = re.compile(PROGRESS_BAR + r" loss -?\d+\.\d{3}")
EXPECTED_LINE = re.compile(rf"{PROGRESS_BAR} *|{TRAINING_BAR.pattern}|\w+, seed \d+: done")


def test_standard_error_has_only_progress(simulated_run, tiny_config_path, tmp_path):
    (tmp_path / "study.yaml").write_text("arms: {only: {dagger.rounds: 0}}")
    config = f"--config={tiny_config_path}"
    commands = [
        ["doctor"],
        ["export", str(simulated_run), "--out=policy.onnx"],
        ["run", config, "--out=run"],
        ["ablate", "study.yaml", config, "--seeds=1", "--jobs=1", "--out=study"],
    ]
    process = subprocess.run(
        [sys.executable, "-c", SCRIPT, json.dumps(commands)],
        cwd=tmp_path,
        capture_output=True,
        encoding="utf-8",
    )
    lines = process.stderr.splitlines()
    unexpected = [line for line in lines if not EXPECTED_LINE.fullmatch(line)]
    assert (process.returncode, unexpected) == (0, [])
    assert (tmp_path / "study/report.html").exists()  # the last command ran
    titles = [line.split()[0] for line in lines if TRAINING_BAR.fullmatch(line)]
    assert titles == ["Cloning", "Round"]
