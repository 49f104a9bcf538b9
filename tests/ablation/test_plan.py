import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from drive_il.ablation.plan import compute_budget, plan_study
from drive_il.config.study import Study, list_study_names, read_study
from drive_il.runtime.errors import ConfigError


def load_plan(name, *layers):
    return plan_study(name, read_study(name), layers)


SIMULATED_STUDIES = [name for name in list_study_names() if not read_study(name).needs_data]


def test_the_recording_study_requires_data_and_varies_one_setting_per_contrast(recording):
    with pytest.raises(ConfigError, match="give --data"):
        load_plan("recording")
    plan = load_plan("recording", {"data": recording.path})
    assert [len(contrast.differs_in) for contrast in plan.contrasts] == [1] * 5
    assert {compute_budget(settings) for settings in plan.arms.values()} == {(300, 600)}


@pytest.mark.parametrize("name", SIMULATED_STUDIES)
@pytest.mark.parametrize("quick", [False, True])
def test_shipped_arms_have_equal_budgets_unless_that_is_their_factor(name, quick):
    plan = load_plan(name, *[read_study(name).read_layer("quick")] * quick)
    (labels, steps), full_size_arms = compute_budget(plan.base), load_plan(name).arms
    for arm, settings in plan.arms.items():
        label_ratio = 4 if arm == "more-demos" else 0.5 if arm.endswith("-half") else 1
        assert compute_budget(settings)[0] == labels * label_ratio
        assert compute_budget(settings)[1] == steps
        assert settings.dagger.rounds == full_size_arms[arm].dagger.rounds


@pytest.mark.parametrize("name", SIMULATED_STUDIES)
def test_shipped_contrasts_differ_in_one_setting(name):
    for contrast in load_plan(name).contrasts:
        factors = set(contrast.differs_in) - {"dagger.frames", "augment.photometric_share"}
        assert len(factors) == 1 + (contrast[:2] == ("gated-half", "dagger")), contrast


@given(st.integers(0, 5), st.integers(1, 4000), st.integers(1, 500))
def test_rounds_are_deducted_from_the_base_budget(rounds, frames, steps):
    arm = {"dagger": {"rounds": rounds, "frames": frames, "steps": steps}}
    study = Study(base=[{"dagger.rounds": 0, "train.steps": 3000}], arms={"a": arm})
    settings = plan_study("", study, []).arms["a"]
    assert settings.collect.frames == 24_000 - rounds * frames
    assert settings.train.steps == 3000 - rounds * steps


def test_smaller_demonstrations_are_a_prefix_of_larger_ones(make_dataset):
    overrides = {"sim.cars": 32, "camera": {"width": 32, "height": 16}}
    small, large = (make_dataset(frames, overrides) for frames in (3200, 6400))
    assert np.array_equal(small.labels, large.labels[:3200])
    assert np.array_equal(small.frames([0, 3199]), large.frames([0, 3199]))


def test_grid_cells_are_contrasted_along_one_axis():
    grid = {"recovery_m": [5, 7], "side_views": {"share": [0.1, 0.2, 0.3]}}
    plan = plan_study("", Study(grid=grid), [{"seed": 10}])
    assert len(plan.arms) == 6
    assert plan.arms["recovery_m=7, side_views.share=0.2"].side_views.share == 0.2
    assert [len(contrast.differs_in) for contrast in plan.contrasts] == [1] * 5
    assert plan.seeds == [10, 11, 12, 13, 14]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("arms: {a: , b: {train.stepz: 3}}", "arm 'b': train: unknown setting 'stepz'"),
        ("arms: {a: , b: {network.backbone: smal}}", "arm 'b': unknown backbone"),
        ("arms: {a: , b: {dagger.gate: sprad}}", "arm 'b': unknown gate"),
        ("arms: {a: , b: {sim.tracks: no.yaml}}", "arm 'b': unknown track"),
        ("arms: {a: , b: {augment.photometric: [{name: Blurr}]}}", "Blurr"),
        ("arms: {a: , b: {seed: 3}}", "the same for all arms"),
        ("arms: {a: , b: {eval.km: 3}}", "share one evaluation"),
        ("arms: {a: , b: {sim.conditions.night: 1}}", "set eval.suite"),
        ("arms: {a: , b: {data: x}}", "data is the same for all arms"),
        ("arms: {a: , b: {recovery_m: 6}}", "those of arm 'a'"),
        ("arms: {a: , b: {dagger.rounds: 9}}", "rounds exhaust"),
        ("arms: {0.10: }", "needs quotes"),
        ("arms: {a: }\nbase: {device: gpu}", "unknown device"),
        ("arms: {a: {collect.frames: 4000x}}\nbase: {camera: {width: 512, height: 192}}", "GB"),
        ('arms: {"a\\nb": }', "one line"),
        ("arms: {aaaaa: }\ncontrasts: [[aaaaa, aaaab]]", "did you mean aaaaa"),
        ("arms: {a: }\ncontrasts: [[a, a]]", "two different arms"),
        ("arms: {a: }\nseeds: [1, 1]", "twice"),
        ("arms: {a: }\nseeds: 0", "seeds: should be a count"),
        ("arms: {a: }\nbase: nosuch", "nosuch"),
        ("arm: {a: }", "did you mean arms"),
        ("seeds: 2", "needs 1 to 200 arms"),
        ("arms: {a: }\ngrid: {recovery_m: []}", "no values"),
        ("grid: {a: &n [1, 2, 3, 4, 5, 6, 7], b: *n, c: *n, d: *n}", "2,401"),
    ],
)
def test_an_invalid_study_is_rejected_before_any_run(text, message, run_rejected_command, tmp_path):
    (tmp_path / "study.yaml").write_text(text)
    assert message in run_rejected_command(
        "ablate", tmp_path / "study.yaml", "--out", tmp_path / "out"
    )
    assert not (tmp_path / "out").exists()


def test_quick_in_the_base_adds_no_rounds_and_an_empty_horizon_has_defaults(tmp_path):
    (tmp_path / "study.yaml").write_text("base: [centre-only, quick]\nhorizon:\narms: {a: }")
    plan = load_plan(str(tmp_path / "study.yaml"))
    assert (plan.base.dagger.rounds, plan.base.train.steps) == (0, 500)
    assert plan.study.horizon.steps == 1000


def test_a_dry_run_lists_the_runs_and_writes_nothing(run_command, tmp_path):
    output_directory = tmp_path / "out"
    flags = "--dry-run", "--seeds=2", "--out", output_directory
    runs = run_command("ablate", "side-cameras", *flags)["runs"]
    assert len({(run["arm"], run["seed"]) for run in runs}) == 16
    assert not output_directory.exists()
