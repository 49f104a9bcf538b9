import re

from drive_il.config.loading import iterate_settings


def test_every_setting_is_read_outside_the_benchmark(repository_root):
    paths = (p for p in repository_root.glob("drive_il/**/*.py") if "bench" not in p.parts)
    source = "".join(path.read_text(encoding="utf-8") for path in paths)
    names = {name.rpartition(".")[2] for name, _ in iterate_settings()}
    assert [name for name in names if not re.search(rf"\w\.{name}\b", source)] == []
