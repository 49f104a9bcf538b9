"""The forms of log that public projects write, which are not in the repository."""

import json
import os
from pathlib import Path

import numpy as np
import pytest

from drive_il import open_dataset
from drive_il.cli.main import main
from drive_il.data.dataset import list_cameras
from drive_il.deployment.sources import open_source

LOGS = Path(os.environ.get("DRIVE_IL_LOGS", ""))
pytestmark = pytest.mark.skipif("DRIVE_IL_LOGS" not in os.environ, reason="needs DRIVE_IL_LOGS")


@pytest.mark.parametrize("case", sorted(path.name for path in LOGS.glob("forms/*")))
def test_form_gives_its_expected_result(case, monkeypatch, tmp_path):
    monkeypatch.chdir(LOGS / "forms" / case)
    expected = json.loads(Path("expected.json").read_text())
    assert main(["import", expected["source"], *expected["args"], "--out", str(tmp_path)]) == 0
    dataset, arrange = open_dataset(tmp_path), sorted if expected.get("any_order") else list
    assert arrange(dataset.steering) == pytest.approx(arrange(expected["steering"]), abs=1e-5)
    assert len(dataset) == expected["frames"]
    assert len(list_cameras(dataset.side_cameras_m)) == expected["cameras"]
    if "drives" in expected:
        assert len(np.unique(dataset.labels["drive"])) == expected["drives"]
    if "speed_mps" in expected:
        assert dataset.labels["speed_mps"] == pytest.approx(expected["speed_mps"])
    with open_source(Path(expected["source"])) as source:
        assert sum(frame.pixels is not None for frame in source.frames) == len(dataset)
