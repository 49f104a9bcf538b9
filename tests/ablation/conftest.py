import pytest

from drive_il.ablation.trial import Trial
from drive_il.config.loading import read_config
from drive_il.pipeline.api import resolve_settings

SHORT_RUN = {"device": "cpu", "train.steps": 5, "dagger.rounds": 0, "eval.pushes": 0}
EXPERT = """
import pathlib
from shared_laws import BIAS
GAIN = float(pathlib.Path(__file__).with_name("gain.txt").read_text())
def steer(car):
    return GAIN * car.scripted_steering + BIAS + float(pathlib.Path("offset.txt").read_text())
"""


@pytest.fixture
def build_recording_trial():
    def build(path):
        settings = resolve_settings(SHORT_RUN, {"data": path, "network.shrink": 2})
        return Trial.from_settings(settings, None)

    return build


@pytest.fixture
def build_code_trial(tiny_config_path, tmp_path, monkeypatch):
    """Build a trial in `tmp_path / name`, whose expert imports a module and reads two files."""

    def build(name, extra_code="", gain="0.5"):
        files = {"code/expert.py": EXPERT + extra_code, "code/gain.txt": gain, "offset.txt": "0.01"}
        for file, text in (files | {"lib/shared_laws.py": "BIAS = 0.02"}).items():
            (tmp_path / name / file).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name / file).write_text(text)
        with monkeypatch.context() as patch:
            patch.chdir(tmp_path / name)
            patch.syspath_prepend(tmp_path / name / "lib")
            overrides = {"expert": "code/expert.py:steer", "camera": {"width": 32, "height": 16}}
            settings = resolve_settings(read_config(tiny_config_path), SHORT_RUN, overrides)
            return Trial.from_settings(settings, None)

    return build
