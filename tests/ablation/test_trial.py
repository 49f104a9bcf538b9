"""A trial's name, the files that it packs, and a worker whose files differ from the client's."""

import shutil
from pathlib import Path

import pytest

from drive_il.ablation.execution import run_trial
from drive_il.ablation.plan import plan_study
from drive_il.ablation.recordings import find_recording
from drive_il.ablation.trial import Trial
from drive_il.config import user_code
from drive_il.config.loading import build_settings
from drive_il.config.study import Study
from drive_il.runtime.errors import DataError


def test_the_name_hashes_every_input_that_affects_the_result(tmp_path, repository_root):
    (tmp_path / "expert.py").write_text("from parts.gain import GAIN\ndef steer(car): return GAIN")
    (tmp_path / "parts").mkdir()
    (tmp_path / "parts/gain.py").write_text("GAIN = 0")
    shutil.copy(repository_root / "data/tracks/oval.yaml", tmp_path / "track.yaml")
    base = {"expert": f"{tmp_path}/expert.py:steer", "eval.tracks": f"{tmp_path}/track.yaml"}

    def compute_name(**overrides):
        plan = plan_study("", Study(base=base, arms={"a": {}}), [overrides])
        return Trial.from_settings(plan.arms["a"], None).name

    variants = {}, {"seed": 1}, {"train": {"steps": 7}}, {"eval": {"km": 3}}
    names = [compute_name(**overrides) for overrides in variants]
    assert compute_name(threads=7, eval={"video_s": 2}) == names[0]
    for name in ("expert.py", "parts/gain.py", "track.yaml"):
        with (tmp_path / name).open("a") as file:
            file.write("\n# changed")
        names.append(compute_name())
    assert len(set(names)) == len(names)


def test_the_name_depends_on_data_files_but_not_on_their_paths(build_code_trial):
    expected = build_code_trial("first").name
    assert build_code_trial("deeper/second").name == expected
    assert build_code_trial("third", gain="0.6").name != expected


def test_a_recording_is_identified_by_its_content(
    recording, build_recording_trial, repository_root, tmp_path, monkeypatch
):
    monkeypatch.chdir(tmp_path)
    shutil.copytree(repository_root / "tests/stored/version-3/recording", "data/lake")
    assert find_recording(Path("/absent/data/lake"), recording.compute_digest(), None) is None
    copy = shutil.copytree(recording.path, tmp_path / "copy")
    assert build_recording_trial(copy).name == build_recording_trial(recording.path).name


def test_previously_loaded_code_is_not_packed(repository_root):
    user_code.load_source("expert", f"{repository_root}/examples/pure_pursuit.py:steer")
    assert Trial.from_settings(build_settings(), None).files.contents == {}


def test_modules_with_equal_names_are_packed_from_their_own_directories(tmp_path):
    for name in ("one", "two"):
        (directory := tmp_path / name).mkdir()
        (directory / "expert.py").write_text("from gain import GAIN\ndef steer(car): return GAIN")
        (directory / "gain.py").write_text("GAIN = 0")
        settings = build_settings({"expert": f"{directory}/expert.py:steer"})
        paths = list(Trial.from_settings(settings, None).files.contents)
        assert paths == [directory / "expert.py", directory / "gain.py"]


def test_a_different_module_on_the_worker_is_rejected(build_code_trial, tmp_path, monkeypatch):
    trial = build_code_trial("client")
    (tmp_path / "shared_laws.py").write_text("BIAS = 0.5")
    monkeypatch.syspath_prepend(tmp_path)
    with pytest.raises(DataError, match=r"shared_laws\.py on the worker differs"):
        run_trial(trial)


def test_a_data_file_missing_on_the_worker_is_rejected(build_code_trial, tmp_path):
    (path := tmp_path / "optional.txt").write_text("optional")
    reader = f"if (p := pathlib.Path({str(path)!r})).exists(): p.read_text()"
    trial = build_code_trial("client", reader)
    path.unlink()
    with pytest.raises(DataError, match=r"optional\.txt is not read on the worker"):
        run_trial(trial)
