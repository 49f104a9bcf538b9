import math
import time
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
import torch

from drive_il.bench import commands, inference, rollout, timing, training
from drive_il.bench.benchmark import create_row
from drive_il.bench.commands import time_python
from drive_il.bench.plan import WORKLOADS, Case
from drive_il.cli.main import main
from drive_il.config.loading import build_settings, read_config
from drive_il.pipeline.contexts import create_evaluation_suite
from drive_il.runtime.errors import DeviceError


def test_a_row_converts_seconds_to_rates_and_speedups():
    row = create_row("env", "any", "frames/s", {"ours": 0.001, "slow": 0.004}, 1)
    assert (row["value"], row["peers"]) == (1000, [{"name": "slow", "value": 250, "speedup": 4}])
    row = create_row("start", "any", "s", {"ours": 2, "fast": 1}, 1)
    assert (row["value"], row["peers"]) == (2, [{"name": "fast", "value": 1, "speedup": 0.5}])


@pytest.mark.parametrize("name", list(WORKLOADS))
def test_each_label_describes_the_case_that_is_timed_whatever_the_config(name):
    base = build_settings(read_config("hard"), {"eval.conditions.night": 1})
    cases = list(WORKLOADS[name].list_cases(dict(base)))
    assert len({case.label for case in cases}) == len(cases) > 1
    for case in cases:
        settings, camera = case.settings, case.settings.camera
        count = case.batch_size if name in ("side_view", "steer") else settings.sim.cars
        facts = {
            create_evaluation_suite(settings).name,
            settings.network.backbone,
            case.driver,
            f"{camera.width}×{camera.height}",
            f"{count:,} at once",
            f"{case.amount / 1000:g} km",
            f"{case.amount:,} rows",
        }
        assert set(case.label.split(", ")) <= facts


def test_the_configured_car_count_is_timed_with_repeats():
    cases = list(WORKLOADS["collect"].list_cases({"sim.cars": 7}))
    assert {case.settings.sim.cars for case in cases if not case.is_slow} == {7}


def test_a_timer_divides_the_elapsed_time_by_all_units():
    timer, start_time = timing.create_timer(lambda: time.sleep(0.01), 5, 3), time.perf_counter()
    assert 0.01 / 5 <= timer() <= (time.perf_counter() - start_time) / (5 * 3)


@pytest.mark.parametrize(("is_slow", "medians"), [(False, (2, 20)), (True, (9, 10))])
def test_timers_are_interleaved_and_report_their_median(is_slow, medians, monkeypatch):
    samples = iter([9, 10, 1, 90, 2, 20])  # in call order, so ours gets 9, 1 and 2
    timers = dict.fromkeys(("ours", "baseline"), samples.__next__)
    monkeypatch.setattr(inference, "prepare_steer", lambda case, directory: timers)
    case = Case("", build_settings({"threads": torch.get_num_threads()}), 1, is_slow=is_slow)
    assert tuple(timing.time_case("steer", case, Path())[0].values()) == medians


def test_a_slow_case_is_timed_after_a_small_run(monkeypatch, tmp_path):
    def prepare(case, directory):
        return {"ours": lambda: amounts.append(case.amount) or case.amount}

    monkeypatch.setattr("drive_il.bench.simulation.prepare_eval", prepare)
    settings, amounts = build_settings({"threads": torch.get_num_threads()}), []
    seconds, _ = timing.time_case("eval", Case("", settings, 5000, is_slow=True), tmp_path)
    assert (amounts, seconds) == ([100, 5000], {"ours": 5000})


def test_the_rollout_rate_excludes_the_warmup_steps(monkeypatch, tmp_path):
    def act_and_count(policy, frames, is_reset):
        clock.append(len(frames))  # one second per frame
        return torch.zeros(len(frames), device=frames.device)

    clock = []
    monkeypatch.setattr("drive_il.policy.rollout_policy.RolloutPolicy.act", act_and_count)
    monkeypatch.setattr(rollout, "time", SimpleNamespace(perf_counter=lambda: sum(clock)))
    case = Case("", build_settings({"device": "cpu", "sim.cars": 4}), 8, driver="policy")
    assert rollout.prepare_rollout(case, tmp_path)["ours"]() == 1
    assert sum(clock) > case.amount


def test_a_subprocess_is_measured_and_its_failure_propagates():
    measurement = time_python(["-c", "import time; b'x' * 10**8; time.sleep(0.1); print(7)"])
    assert (measurement.stdout, measurement.seconds >= 0.1) == (b"7\n", True)
    assert measurement.peak_memory_bytes > 1e8
    time_python(["-c", "raise SystemExit(2)"], expected_status=2)
    with pytest.raises(SystemExit, match="3"):
        time_python(["-c", "raise SystemExit(3)"])
    with pytest.raises(DeviceError, match="a timed command failed"):
        time_python(["-c", "import os; os.kill(os.getpid(), 9)"])


def test_the_opencv_baseline_warps_the_road_as_side_view_does(monkeypatch, tmp_path):
    monkeypatch.setattr(inference, "create_timer", lambda run, *_: run)
    case = Case("", build_settings({"device": "cpu"}), 4, batch_size=4)
    ours, baseline = (run() for run in inference.prepare_side_view(case, tmp_path).values())
    road = np.s_[:, -16:, 32:-32]
    original = timing.render_frames(case.settings, 4)
    warp_size, error = (
        np.abs(ours[road] - x[road].astype(int)).mean() for x in (original, baseline)
    )
    assert error < 0.05 * warp_size


def test_all_training_timers_train_on_the_same_sample_count(monkeypatch, tmp_path):
    def forward_and_count(head, *arguments):
        if torch.is_grad_enabled():
            batch_sizes.append(len(arguments[0]))
        return forward(head, *arguments)

    overrides = {"device": "cpu", "train.batch_size": 8, "camera": {"width": 32, "height": 16}}
    timers = training.prepare_train(Case("", build_settings(overrides), 3), tmp_path)
    head_type = type(timing.create_untrained_policy(build_settings(overrides)).head)
    forward = head_type.forward
    monkeypatch.setattr(head_type, "forward", forward_and_count)
    for name, timer in [*timers.items(), ("ours, repeated", timers["ours"])]:
        batch_sizes = []
        timer()
        assert batch_sizes == [8] * 3 * (1 + ("tuned" in name)), name  # it tries two worker counts


@pytest.mark.docs
@pytest.mark.parametrize("name", list(WORKLOADS))
def test_each_workload_and_its_baselines_can_be_timed(name, tmp_path):
    case = next(WORKLOADS[name].list_cases({"device": "cpu"}))._replace(amount=8, is_slow=True)
    case = case._replace(settings=build_settings(dict(case.settings), {"sim.cars": 2}))
    seconds, peak_bytes = timing.time_case(name, case, tmp_path)
    assert (next(iter(seconds)), peak_bytes > 1e8) == ("ours", True)
    assert all(0 < value < math.inf for value in seconds.values())


@pytest.mark.docs
def test_every_timed_command_succeeds(tiny_config_path, tmp_path, monkeypatch):
    """They run in this process, to save seven imports of torch."""
    monkeypatch.setattr(commands, "time_python", lambda line: main(list(map(str, line[2:]))))
    settings = build_settings(read_config(tiny_config_path), {"eval.km": 0.1})
    assert [status for _, status in commands.time_commands(settings, tmp_path)] == [0] * 7
    assert (tmp_path / "policy.onnx").is_file()


@pytest.mark.docs
def test_the_command_times_startup_an_import_and_three_runs(
    run_command, tiny_config_path, udacity_log
):
    flags = "--only", "start", "import", "--log", udacity_log, "--driving"
    result = run_command("bench", "--config", tiny_config_path, *flags)
    assert [row["work"] for row in result["rows"]] == ["start"] * 3 + ["import"]
    assert result["rows"][0]["peak_memory_bytes"] > 1e7
    assert result["centre_only"]["suites"] != result["centre_only_dagger"]["suites"]
