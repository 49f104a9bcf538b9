import json

from drive_il.report import formatting


def test_zero_interventions_are_shown_as_a_bound(simulated_run):
    score = json.loads((simulated_run / "metrics.json").read_text()) | {
        "interventions": 0,
        "interventions_per_km_ci95": (0, 0.0369),
        "km_between_interventions_lower95": 33.38,
        "autonomy": 0.9997,
    }
    rows = dict(formatting.format_score_rows({"standard": score}))
    assert rows["Per km (95% interval)"] == "none seen (0 to 0.0369)"
    assert rows["km between them (95%)"] == "at least 33.4"
    assert rows["Autonomy"] == "99.9%"
    cells = formatting.format_score_cells(score | {"km_between_interventions_lower95": 1054.2})
    assert cells["km between them (95%)"] == "at least 1,054"
