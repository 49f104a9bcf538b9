import shlex

import pytest


@pytest.mark.parametrize(
    ("command", "cause"),
    [
        ("", "required: command"),
        ("run", "required: --out"),
        ("run --out ''", "the path is empty"),
        ("run --out OUT --train.stepz 5", "did you mean --train.steps"),
        ("run --out OUT --train.steps=-1", "train.steps: should be greater than or equal to 1"),
        (
            "run --out OUT --side_views.mode sideways",
            "'continuous', 'fixed', 'recorded', 'both' or 'none'",
        ),
        ("run --out OUT --side_views.offset_m 3 --camera.hfov_deg 30", "lower side_views.offset_m"),
        ("run --out OUT --network.backbone vgg", "choose from small, medium, pilotnet, resnet18"),
        ("run --out OUT --augment.photometric '[{name: Rotate}]'", "Rotate is not photometric"),
        ("run --out OUT --config nowhere", "neither a file nor one of"),
        ("run --out OUT --eval.suite windy", "unknown suite 'windy'"),
        ("run --out OUT --suite highway-env", "choose from standard, calm"),
        ("run --out OUT --eval.tracks open.yaml", "does not close"),
        ("run --out OUT --device cuda:99", "cuda:99 was requested, but"),
        ("run --out OUT --device gpu", "unknown device"),
        ("run --out OUT --frames 1", "2 or more"),
        ("run --out OUT --frames 100000000 --camera.width 1280 --camera.height 480", "GB"),
        ("run --out open.yaml", "is a file"),
        ("run --out open.yaml/run", "open.yaml"),
        ("run --out .", "not empty"),
        ("run --out OUT --night 2", "sim.conditions.night: should be less than or equal to 1"),
        ("run --out OUT --nigth 1", "did you mean --night"),
        ("run --out OUT --min_speed_mps 12", "max_speed_mps is only 10"),
        ("run --out OUT --suite hard --recovery_m 4", "is unstable at 18 m/s"),
        ("run --out OUT --eval.suite hard --recovery_m 4", "is unstable at 18 m/s"),
        ("run --out OUT --bend_limit_mps2 0.001", "1 or more"),
        ("eval RUN --network.backbone nonsense", "must stay small"),
        ("run --out OUT --dagger.gate oracle", "choose from spread, mirror, random"),
        ("run --out OUT --expert mine", "unknown expert"),
        ("run --out OUT --expert mine.py", "write file.py:name"),
        ("run --out OUT --expert missing.py:steer", "cannot import missing.py"),
        ("run --out OUT --expert math:tau", "no function or class called 'tau'"),
        ("run --out OUT --expert math:sqrt", "expert math:sqrt failed: TypeError"),
        ("run --out OUT --expert builtins:str", "must return one finite number"),
        ("run --out OUT --network.backbone builtins:max", "must return an nn.Module"),
        ("run --out OUT --network.backbone torch.nn:Linear", "fails on images of 3×40×128"),
        ("train --out OUT --data DATASET --side_views.mode recorded", "has no side cameras"),
        ("dagger --out OUT --policy RUN --network.backbone medium", "must stay small"),
        ("eval RUN --network.backbone torch.nn:Flatten", "must stay small"),
        ("collect --out .", "not empty"),
        ("collect --out OUT --track missing.yaml", "unknown track 'missing.yaml'"),
        ("collect --out OUT --train.steps 5", "collect has no setting"),
        ("train --out OUT --nigth 1", "did you mean --night"),
        ("train --out OUT", "train needs --data"),
        ("train --out OUT --data missing", "no such directory"),
        ("train --out OUT --data RUN", "not a dataset"),
        ("train --out RUN --data DATASET", "not empty"),
        ("dagger --out OUT --policy DATASET", "not a finished run"),
        ("dagger --out OUT --policy RUN --dagger.rounds 0", "nothing to do"),
        ("dagger --out RUN --policy RUN", "not empty"),
        ("eval missing", "no such directory"),
        ("eval RUN --out plot.png", "requires --data"),
        ("eval RUN --km 0", "eval.km"),
        ("eval RUN --laps 2", "requires --suite highway-env"),
        ("inspect RUN", "not a dataset"),
        ("inspect DATASET --out open.yaml", "a new file"),
    ],
)
def test_bad_input_exits_with_one_line_and_writes_nothing(
    run_rejected_command, simulated_run, dataset, tmp_path, monkeypatch, command, cause
):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "open.yaml").write_text("segments: [{straight_m: 100}]")

    def read_modification_times():
        directories = tmp_path, simulated_run, dataset.path
        return {path: path.stat().st_mtime_ns for root in directories for path in root.rglob("*")}

    expected, paths = read_modification_times(), {"RUN": simulated_run, "DATASET": dataset.path}
    assert cause in run_rejected_command(*(paths.get(word, word) for word in shlex.split(command)))
    assert read_modification_times() == expected


def test_run_of_a_newer_format_is_rejected_with_its_version(run_rejected_command, tmp_path):
    (tmp_path / "config.yaml").write_text("setting_of_the_future: 1")
    (tmp_path / "metrics.json").write_text('{"version": 5}')
    assert "format version 5" in run_rejected_command("eval", tmp_path)
