"""The image's entry point, run outside a container."""

import os
import stat
import subprocess
import sys
from pathlib import Path

import pytest

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="it needs GNU coreutils")


@pytest.fixture
def start_container(repository_root, tmp_path):
    """Return the `NUMBA_CACHE_DIR` that the container's command gets."""
    for name in ("seed", "volume", "tmp"):
        (tmp_path / name).mkdir()
    (tmp_path / "seed/build-id").write_text("1\n")
    (tmp_path / "seed/kernel.nbi").write_text("from the image")
    names = {"KERNEL_CACHE_SEED": "seed", "KERNEL_CACHE_ROOT": "volume", "TMPDIR": "tmp"}
    environment = {variable: str(tmp_path / name) for variable, name in names.items()}

    def start(**overrides):
        command = [repository_root / "docker/with-kernel-cache", "printenv", "NUMBA_CACHE_DIR"]
        variables = environment | {"PATH": os.environ["PATH"]} | overrides
        return Path(subprocess.check_output(command, env=variables, text=True).strip())

    return start


def test_the_cache_starts_as_the_images_and_persists_until_a_rebuild(start_container, tmp_path):
    directory = start_container()
    assert (directory.parent.name, stat.S_IMODE(directory.stat().st_mode)) == ("volume", 0o700)
    assert (directory / "kernel.nbi").read_text() == "from the image"
    (directory / "kernel.nbi").write_text("compiled later")
    assert (start_container() / "kernel.nbi").read_text() == "compiled later"
    (tmp_path / "seed/build-id").write_text("2\n")
    assert (start_container() / "kernel.nbi").read_text() == "from the image"


def test_a_shared_or_missing_volume_directory_is_not_used(start_container, tmp_path):
    start_container().chmod(0o777)
    for directory in (start_container(), start_container(KERNEL_CACHE_ROOT=f"{tmp_path}/absent")):
        assert directory.parent.name == "tmp"
        assert (directory / "kernel.nbi").is_file()


def test_the_users_cache_directory_is_kept(start_container):
    assert start_container(NUMBA_CACHE_DIR="/mine") == Path("/mine")
