"""Exports a policy as a Donkeycar part: the model, the part's source and instructions."""

from importlib.resources import files
from pathlib import Path
from typing import Any

from drive_il.deployment.export import export_onnx
from drive_il.policy.policy import Policy
from drive_il.storage.files import write_bytes, write_text

MODEL_FILE, PART_FILE, INSTRUCTIONS_FILE = "policy.onnx", "drive_il_pilot.py", "README.md"
# At the indentation of `drive()` in Donkeycar's `complete` template.
MANAGE_LINES = """\
    from drive_il_pilot import DriveILPilot
    V.add(DriveILPilot(throttle=0.2), inputs=['cam/image_array'],
          outputs=['pilot/angle', 'pilot/throttle'], run_condition='run_pilot')
"""
_INSTRUCTIONS = """\
# A drive_il pilot for Donkeycar

1. Copy `{model}` and `{part}` to the directory of `manage.py`.
2. Run `pip install onnxruntime` in Donkeycar's environment.
3. In `manage.py`, add these lines to `drive()`, directly above its line `if model_path:`.

```python
{lines}```

4. In `myconfig.py`, set `IMAGE_W = {width}`, `IMAGE_H = {height}` and `IMAGE_DEPTH = 3`.
5. Run `python manage.py drive`, without `--model`, and select a mode in the controller.

In mode `local_angle` the model steers and you control the throttle, so start with that. In mode
`local` the throttle is the constant above, and the car does not stop by itself.
"""


def export_donkeycar(policy: Policy, directory: Path) -> dict[str, Any]:
    """Write the three files to `directory`.

    Returns:
        The result of `export_onnx`, the other two paths, and the lines to add to `manage.py`.
    """
    result, camera = export_onnx(policy, directory / MODEL_FILE), policy.camera
    part_path, instructions_path = directory / PART_FILE, directory / INSTRUCTIONS_FILE
    write_bytes(part_path, (files("drive_il.deployment") / "donkeycar_part.py").read_bytes())
    fields = {"model": MODEL_FILE, "part": PART_FILE, "lines": MANAGE_LINES, **dict(camera)}
    write_text(instructions_path, _INSTRUCTIONS.format(**fields))
    paths = {"part": str(part_path.resolve()), "instructions": str(instructions_path.resolve())}
    return result | paths | {"manage_py_lines": MANAGE_LINES}
