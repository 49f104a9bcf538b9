"""Numba's cache across processes, with a tiny kernel in a copy of the compiler's package."""

import os
import shutil
import stat
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from drive_il.kernels import cache, vectors

KERNEL = """
from drive_il.kernels.cpu import host_function
from callee import scale

@host_function
def compute(value):
    return scale(value) + 1
"""
CALLEE = """
from drive_il.kernels.language import kernel_function

@kernel_function
def scale(value):
    return value * {factor}
"""


@pytest.fixture
def read_only_install(tmp_path):
    """Regular files block the cache directories, because root ignores permissions."""
    package = tmp_path / "install/drive_il"
    source, ignore = Path(cache.__file__).parent, shutil.ignore_patterns("__pycache__")
    shutil.copytree(source, package / "kernels", ignore=ignore)
    for path in (package / "__init__.py", package / "kernels/__pycache__", tmp_path / "home"):
        path.touch()
    (package.parent / "kernel.py").write_text(KERNEL)
    (tmp_path / "tmp").mkdir()
    return package.parent


def call_kernel(install, factor):
    """Return the result for 10 in a new process, and whether that process hit the cache."""
    (install / "callee.py").write_text(CALLEE.format(factor=factor))
    environment = {
        "HOME": str(install.parent / "home"),
        "TMPDIR": str(install.parent / "tmp"),
        "NUMBA_DEBUG_CACHE": "1",
    }
    command = [sys.executable, "-B", "-c", "import kernel; print(kernel.compute(10))"]
    output = subprocess.check_output(command, cwd=install, env=environment, text=True)
    return int(output.split()[-1]), "data loaded" in output


def test_a_read_only_install_without_a_home_caches_until_a_callee_changes(read_only_install):
    files = set(read_only_install.rglob("*")) | {read_only_install / "callee.py"}
    results = [call_kernel(read_only_install, factor) for factor in (2, 2, 3)]
    assert results == [(21, False), (21, True), (31, False)]
    assert set(read_only_install.rglob("*")) == files
    (directory,) = (read_only_install.parent / "tmp").iterdir()
    assert stat.S_IMODE(directory.stat().st_mode) == 0o700


@pytest.mark.parametrize("pattern", ["*.nbi", "*.nbc"])
def test_a_truncated_cache_file_is_replaced(read_only_install, pattern):
    call_kernel(read_only_install, 2)
    (path,) = (read_only_install.parent / "tmp").rglob(pattern)
    path.write_bytes(path.read_bytes()[:40])
    assert [call_kernel(read_only_install, 2) for _ in range(2)] == [(21, False), (21, True)]


def test_the_key_depends_on_the_source_of_an_intrinsic(monkeypatch, tmp_path):
    def compute_key():
        cache._hash_module.cache_clear()
        namespace = {"load_vector": vectors.load_vector}
        exec("def kernel(array): return load_vector(array, 0)", namespace)
        return cache.set_cache_key(lambda: None, namespace["kernel"]).__qualname__

    (tmp_path / "vectors.py").write_text("# edited")
    with monkeypatch.context() as patch:
        patch.setattr(vectors, "__file__", str(tmp_path / "vectors.py"))
        edited_key = compute_key()
    assert compute_key() != edited_key


@pytest.fixture
def select_directory(tmp_path, monkeypatch):
    """Return the directory that is used if only paths under `tmp_path` are writable."""

    def select():
        cache.prepare_cache_directory.__wrapped__()
        return Path(os.environ["NUMBA_CACHE_DIR"])

    monkeypatch.setenv("NUMBA_CACHE_DIR", "")
    monkeypatch.setenv("XDG_CACHE_HOME", "~/.cache")  # as `expanduser` leaves it without a home
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path))
    monkeypatch.setattr(os, "access", lambda path, _: Path(path).resolve().is_relative_to(tmp_path))
    monkeypatch.chdir(tmp_path)
    return select


def test_a_missing_home_is_not_created_in_the_working_directory(select_directory, tmp_path):
    assert [select_directory()] == list(tmp_path.iterdir())


def test_a_directory_that_other_users_can_write_to_is_not_reused(select_directory, tmp_path):
    (shared := tmp_path / f"drive-il-kernels-{os.getuid()}").mkdir()
    shared.chmod(0o777)
    directory = select_directory()
    assert (directory != shared, stat.S_IMODE(directory.stat().st_mode)) == (True, 0o700)


def test_the_key_depends_on_constants_arrays_and_default_arguments():
    def compute_key(gain=1, table=(1, 2), default=0):
        namespace = {"GAIN": gain, "TABLE": np.array(table)}
        exec(f"def kernel(index={default}): return GAIN * TABLE[index]", namespace)
        return cache.set_cache_key(lambda: None, namespace["kernel"]).__qualname__

    keys = [compute_key(), compute_key(gain=2), compute_key(table=(1, 3)), compute_key(default=1)]
    assert (len(set(keys)), compute_key()) == (4, keys[0])
