import base64
import json
import re

import cv2
import numpy as np
import pytest


def read_outputs(run):
    page = (run / "report.html").read_text(encoding="utf-8")
    return page, json.loads((run / "metrics.json").read_text())


@pytest.mark.parametrize(("fixture", "figure_count"), [("simulated_run", 6), ("hard_run", 9)])
def test_report_is_self_contained(request, fixture, figure_count):
    page, metrics = read_outputs(request.getfixturevalue(fixture))
    assert all(link.startswith("data:") for link in re.findall(r'(?:src|href)="([^"]*)"', page))
    images = re.findall(r'src="data:image/png;base64,([^"]*)"', page)
    assert len(images) == figure_count
    for image in images:
        png = np.frombuffer(base64.b64decode(image), np.uint8)
        assert cv2.imdecode(png, cv2.IMREAD_COLOR).std() > 5
    assert f"{metrics['interventions']} interventions in {metrics['km']:.1f} km of" in page


def test_report_tabulates_the_diagnosis_and_the_conditions(hard_run):
    page, metrics = read_outputs(hard_run)
    for key in ("training_mae", "calm_expert_mae", "expert_mae", "learner_mae"):
        assert f"<td>{metrics['diagnosis'][key]:.4f}</td>" in page
    assert metrics["diagnosis"]["total_variation"] > 0.3  # the policy is barely trained
    assert all(f"<td>{condition}</td>" in page for condition in metrics["by_condition"])


def test_run_name_is_html_escaped(simulated_run):
    page, _ = read_outputs(simulated_run)
    assert "&lt;b&gt;tiny" in page
    assert "<b>" not in page
