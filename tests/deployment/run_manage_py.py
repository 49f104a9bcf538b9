"""Run `manage.py drive` in Donkeycar's environment, and save the vehicle's memory after each loop.

The working directory is a car's. The only change to Donkeycar is that its web server never listens.
"""

import runpy
import sys

import numpy as np
from donkeycar.parts.controller import LocalWebController
from donkeycar.vehicle import Vehicle

KEYS = {"frames": "cam/image_array", "steering": "steering", "throttle": "throttle"}
rows, update_parts = [], Vehicle.update_parts


def update_and_record(vehicle):
    update_parts(vehicle)
    rows.append(vehicle.mem.get(list(KEYS.values())))


Vehicle.update_parts, LocalWebController.update = update_and_record, lambda _: None
sys.path[0], sys.argv = ".", ["manage.py", "drive"]
runpy.run_path("manage.py", run_name="__main__")
np.savez("loops.npz", **dict(zip(KEYS, zip(*rows, strict=True), strict=True)))
