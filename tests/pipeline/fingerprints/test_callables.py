"""A callable's digest depends on everything that determines its result, and on nothing else."""

import functools
import os
import subprocess
import sys
import threading

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch import nn

from drive_il.pipeline.fingerprints.user_code import UserCode


def hash_callable(target):
    with UserCode({"expert": target}) as user_code:
        return user_code.compute_fingerprint().values


SCRIPT = """
import dataclasses, enum, functools, logging, re, threading, numpy, torch
LIMIT, NAMES, TABLE = 0.5, {"a", "b", "c", "d"}, numpy.arange(3.0)
LOCK, LOG, PATTERN = threading.Lock(), logging.getLogger("x"), re.compile("x+")
class Mode(enum.Enum):
    FAST = 11
@dataclasses.dataclass
class Model:
    gain: float = 2.0
    @property
    def bias(self): return 0.125
    def __call__(self, car): return self.gain * car + self.bias
@functools.cache
def get_scale(): return 7
@torch.no_grad()
def clip(value): return min(value, LIMIT)
def steer(car, offset=0.75, model=Model()):
    with LOCK:
        LOG.debug(PATTERN, Mode.FAST)
        return clip(model(car) - offset) * get_scale() * TABLE[len(NAMES)] + (car in {"x","y","z"})
"""


def hash_script(text):
    namespace = {"__name__": __name__}
    exec(compile(text, "<cell>", "exec"), namespace)
    return hash_callable(namespace["steer"])


@pytest.mark.parametrize(
    ("old", "new", "part"),
    [
        ("- offset", "+ offset", "code"),
        ("0.75", "0.5", "default arguments"),
        ("2.0", "3.0", "default arguments"),
        ("0.125", "0.25", "default arguments"),
        ("gain * car", "gain / car", "default arguments"),
        ("= 0.5,", "= 0.6,", "variable clip"),
        ("return 7", "return 8", "variable get_scale"),
        ("arange(3.0)", "ones(3)", "variable TABLE"),
        ('"d"', '"e"', "variable NAMES"),
        ("11", "12", "variable Mode"),
    ],
)
def test_editing_one_part_changes_only_its_digest(old, new, part):
    before, after = hash_script(SCRIPT), hash_script(SCRIPT.replace(old, new))
    assert [name for name in before if before[name] != after[name]] == [f"the expert's {part}"]


def test_digest_is_independent_of_the_hash_seed_and_line_numbers(tmp_path):
    footer = """
from drive_il.pipeline.fingerprints.user_code import UserCode
with UserCode({"expert": steer}) as user_code:
    print(user_code.compute_fingerprint())
"""
    outputs = []
    for seed in (1, 2):
        (tmp_path / "script.py").write_text("# comment\n" * seed + SCRIPT + footer)
        environment = os.environ | {"PYTHONHASHSEED": str(seed)}
        command = [sys.executable, tmp_path / "script.py"]
        outputs.append(subprocess.check_output(command, env=environment))
    assert outputs[0] == outputs[1]


def test_referenced_and_imported_modules_are_hashed(tmp_path, monkeypatch):
    (tmp_path / "sibling").mkdir()
    for name in ("dynamic.py", "sibling/__init__.py", "sibling/constants.py"):
        (tmp_path / name).touch()
    monkeypatch.syspath_prepend(tmp_path)
    namespace = {}
    code = "import dynamic\ndef steer(car):\n import sibling.constants\n return dynamic.A"
    exec(code, namespace)
    module = sys.modules.pop("dynamic")
    with UserCode({"expert": namespace["steer"]}) as user_code:
        files = {path.name for path in user_code.compute_fingerprint().files}
    assert files == {"dynamic.py", "__init__.py", "constants.py"}
    before = hash_callable(namespace["steer"])
    module.A = 2
    assert hash_callable(namespace["steer"]) != before


def test_weights_and_layers_of_a_torch_module_are_hashed():
    def build_module(seed, activation):
        torch.manual_seed(seed)
        return nn.Sequential(nn.Linear(2, 2).bfloat16(), nn.BatchNorm1d(2), activation())

    expected = hash_callable(build_module(0, nn.ReLU))
    assert hash_callable(build_module(0, nn.ReLU)) == expected
    assert hash_callable(build_module(1, nn.ReLU)) != expected
    assert hash_callable(build_module(0, nn.Sigmoid)) != expected
    assert hash_callable(nn.LazyLinear(2)) != hash_callable(nn.LazyLinear(3))


VALUES = st.recursive(
    st.none() | st.integers() | st.floats() | st.text(max_size=3) | st.binary(max_size=3),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.text(max_size=2), inner),
    max_leaves=6,
)


@given(VALUES, VALUES)
def test_bound_values_hash_equally_only_if_equal(first, second):
    digests = [hash_callable(functools.partial(np.add, value)) for value in (first, second)]
    assert (digests[0] == digests[1]) == (repr(first) == repr(second))


def test_cyclic_deep_and_native_values_are_hashed():
    def build_function(gain):
        cyclic = [gain, threading.Lock(), functools.reduce(lambda a, _: [a], range(5000), [])]
        cyclic.append(cyclic)
        return lambda car: cyclic

    assert hash_callable(build_function(1)) == hash_callable(build_function(1))
    assert hash_callable(build_function(1)) != hash_callable(build_function(2))
