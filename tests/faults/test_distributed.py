import csv
import os
import signal
import threading
import time

import pytest
from lightning.pytorch.loggers import CSVLogger

import drive_il

pytestmark = [pytest.mark.faults, pytest.mark.usefixtures("no_report_or_video")]
TWO_DEVICES = {"train.devices": 2, "eval": {"km": 0.01, "laps": 0.01}}


def test_a_users_logger_keeps_every_stage(tiny_config_path, tmp_path):
    drive_il.run(
        tmp_path / "run", tiny_config_path, TWO_DEVICES, logger=CSVLogger(tmp_path, "mine")
    )
    tables = [path.read_text().splitlines() for path in sorted(tmp_path.glob("mine/*/metrics.csv"))]
    steps = [int(row["step"]) for t in tables for row in csv.DictReader(t) if row["val/mae"]]
    assert steps == [*range(2, 21, 2), *range(21, 31)]
    assert (tmp_path / "run/logs/driving/version_0/metrics.csv").is_file()


def test_ctrl_c_still_works_after_an_interrupted_training(tiny_config_path, tmp_path):
    def interrupt_training():
        while not (tmp_path / "logs/cloning").exists():
            time.sleep(0.1)
        os.kill(os.getpid(), signal.SIGINT)

    handler = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        threading.Thread(target=interrupt_training, daemon=True).start()
        with pytest.raises(KeyboardInterrupt):
            drive_il.run(tmp_path, tiny_config_path, TWO_DEVICES, {"train.steps": 5000})
        assert signal.getsignal(signal.SIGINT) is signal.default_int_handler
    finally:
        signal.signal(signal.SIGINT, handler)
