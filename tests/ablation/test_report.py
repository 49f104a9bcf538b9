import csv
from dataclasses import fields
from html.parser import HTMLParser
from xml.etree import ElementTree

import pytest
from markdown_it import MarkdownIt

from drive_il.ablation.plan import plan_study
from drive_il.ablation.report.formatting import format_arm_rows, format_finding
from drive_il.ablation.report.page import write_study_report
from drive_il.ablation.report.tables import format_latex
from drive_il.ablation.results import StudyResults, TrialRecord
from drive_il.ablation.trial_result import TrialResult
from drive_il.config.study import Study
from drive_il.evaluation.score import Score

HIGH_COUNTS, LOW_COUNTS = [30, 40, 25, 35, 50], [0, 1, 0, 2, 0]
ARM_NAMES = ["<script>x</script> &amp; --", "=1+1", r"_a_ | $\bad{$ 5% #[b](c)"]


def build_results(counts_by_arm, pushes_m=None):
    """Return synthetic trials of 20 km with these intervention counts. None is a failed trial."""
    arms = {arm: {"recovery_m": 5 + index} for index, arm in enumerate(counts_by_arm)}
    runs = []
    for index, (arm, counts) in enumerate(counts_by_arm.items()):
        for seed, count in enumerate(counts):
            push_m = (pushes_m or {}).get(arm, 1.0) + seed / 50
            result = None if count is None else build_trial_result(count, 100 + index, push_m)
            runs.append(TrialRecord(arm, seed, "name", result, "" if result else "<i>message"))
    plan = plan_study("<u>", Study(arms=arms, seeds=len(counts)), [])
    return StudyResults(plan, ["standard"], runs)


def build_trial_result(count, label_count, push_m):
    defaults = {field.name: 0 for field in fields(Score)} | {"interventions_per_km_ci95": (0, 1)}
    score = {"km": 20.0, "interventions": count, "interventions_per_km": count / 20}
    return TrialResult(
        expert_labels=label_count,
        gradient_steps=10,
        interventions_while_collecting=0,
        offline_mae=0.01 + count / 1000,
        critical_push_m=push_m,
        suites={"standard": defaults | score | {"mean_abs_offset_m": 0.02}},
        horizon=None,
        seconds=1,
        environment={"torch": "2"},
    )


class ParsedPage(HTMLParser):
    def __init__(self, html):
        super().__init__()
        self.texts, self.tags = [], set()
        self.feed(html)

    def handle_data(self, data):
        self.texts.append(data)

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)


@pytest.mark.parametrize(
    ("a", "b", "expected"),
    [
        (HIGH_COUNTS, LOW_COUNTS, "b needed 3 interventions in 100 km and a 180: fewer"),
        (LOW_COUNTS, HIGH_COUNTS, ": more"),
        ([3, 9, 1], [5, 2, 4], "cannot be told apart"),
        ([90], [0], "with one seed"),
        ([None], [None], "No run finished"),
    ],
)
def test_the_finding_reflects_the_counts(a, b, expected):
    assert expected in format_finding(build_results({"a": a, "b": b}))


def test_arms_without_interventions_get_an_upper_bound_and_are_compared_by_push():
    results = build_results({"a": [0] * 5, "b": [0] * 5}, {"b": 1.3})
    assert "cannot be told apart, but b has a larger critical push" in format_finding(results)
    assert format_arm_rows(results, "standard")[1][2] == "none seen (under 0.074)"


def test_a_contrast_pairs_only_the_seeds_that_both_arms_finished():
    results = build_results({"a": [None, 10, 20, 30], "b": [500, 10, 20, None]})
    comparison = results.compare_arms(results.plan.contrasts[0], "standard")
    assert (comparison.seeds, comparison.interventions) == (2, (30, 30))
    assert comparison.interventions_ratio.value == pytest.approx(1)
    assert results.compute_rank_correlation() == pytest.approx(1)


def test_arm_names_are_escaped_in_every_file(tmp_path):
    write_study_report(
        tmp_path, build_results(dict(zip(ARM_NAMES, ([1, 5], [0, None], [9, 7]), strict=True)))
    )
    markdown = MarkdownIt().enable("table").render((tmp_path / "results.md").read_text())
    for page in map(ParsedPage, ((tmp_path / "report.html").read_text(), markdown)):
        assert set(ARM_NAMES) <= set(page.texts)
        assert not page.tags & {"script", "i", "u", "a", "em"}
    figures = list(tmp_path.glob("figures/*.svg"))
    assert len(figures) == 3
    for figure in figures:
        assert set(ARM_NAMES) <= set(ElementTree.parse(figure).getroot().itertext())
    rows = list(csv.DictReader((tmp_path / "results.csv").open()))
    assert [row["arm"] for row in rows[::2]] == [ARM_NAMES[0], "'=1+1", ARM_NAMES[2]]
    assert (rows[3]["status"], rows[3]["interventions"]) == ("failed", "")
    assert r"\_a\_ \textbar{} \$\textbackslash{}bad\{\$ 5\% \#{[}b{]}(c) &" in format_latex(
        {"t": [ARM_NAMES[::-1]]}
    )
