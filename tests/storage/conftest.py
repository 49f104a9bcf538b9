import pytest


@pytest.fixture
def disable_report(monkeypatch):
    """Return a function after which runs write no report, which takes most of a tiny run's time."""
    return lambda: monkeypatch.setattr("drive_il.pipeline.run.write_report", lambda *_: None)
