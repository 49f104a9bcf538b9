"""Check the manual's examples, tables, links and source paths against the repository."""

import re
import shlex
import tomllib
from pathlib import Path

import pytest

from drive_il.cli.commands import COMMANDS
from drive_il.cli.parser import parse_arguments
from drive_il.config.base import parse_yaml
from drive_il.config.conditions import Conditions
from drive_il.config.loading import build_settings, iterate_settings, read_config
from drive_il.sim.suites import SUITES
from drive_il.sim.tracks.catalog import load_track

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
TEXTS = {
    path: path.read_text(encoding="utf-8")
    for path in (*PAGES, ROOT / "CHANGELOG.md", ROOT / "data/README.md")
}


def get_page_text(name):
    return TEXTS[ROOT / "docs" / name]


def extract_code_blocks(language, *texts):
    """Return the fenced blocks of `language` in `texts`, by default in the whole manual."""
    text = "\n".join(texts or (TEXTS[page] for page in PAGES))
    blocks = re.findall(f"```{language}\n(.*?)```", text, re.S)
    assert blocks
    return blocks


def list_anchors(text):
    """Return the anchors that GitHub generates for the headings in `text`."""
    headings = re.findall(r"^#+ (.*)", re.sub("```.*?```", "", text, flags=re.S), re.M)
    return [re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings]


def resolve_source_path(name):
    """Return the existing path for `name`, relative to the repository or the package, or None."""
    return next((path for path in (ROOT / name, ROOT / "drive_il" / name) if path.exists()), None)


@pytest.mark.usefixtures("no_report_or_video")
def test_python_examples_run(simulated_run, dataset, tiny_config_path, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(
        "drive_il.pipeline.api.read_config", lambda name: read_config(tiny_config_path)
    )
    for name, target in (("runs/first", simulated_run), ("data/demos", dataset.path)):
        Path(name).parent.mkdir()
        Path(name).symlink_to(target)
    namespace = {}
    for block in extract_code_blocks("python"):
        exec(block, namespace)
    assert namespace["views"].shape == namespace["frames"].shape
    assert list(Path("runs/extra-logs").rglob("metrics.csv"))
    # Every metric in the table of training logs is a column of the example run's CSV logs.
    section = get_page_text("formats.md").split("## Training logs")[1].split("\n## ")[0]
    documented = set(re.findall(r"`(\w+/\w+|learning_rate)`", section))
    csv_paths = Path("runs/custom/logs").glob("*/version_0/metrics.csv")
    columns = {name for path in csv_paths for name in path.read_text().split()[0].split(",")}
    assert documented and documented <= columns


def test_shell_examples_parse_and_cover_every_command():
    lines = [line for block in extract_code_blocks("sh") for line in block.splitlines()]
    commands = [shlex.split(line, comments=True) for line in lines if line.startswith("drive-il")]
    parsed = [parse_arguments(argv[1:]) for argv in commands]
    for arguments in parsed:
        build_settings(arguments.overrides)
    assert {arguments.command for arguments in parsed} == set(COMMANDS)


def test_yaml_examples_load(tmp_path):
    (config,) = extract_code_blocks("yaml", get_page_text("settings.md"))
    (track,) = extract_code_blocks("yaml", get_page_text("tracks.md"))
    assert build_settings(parse_yaml(config, "docs")) != build_settings()
    (tmp_path / "track.yaml").write_text(track)
    assert len(load_track(tmp_path / "track.yaml").routes) == 2


def test_example_study_is_valid(tmp_path, run_command):
    (study,) = extract_code_blocks("yaml", get_page_text("run-an-ablation.md"))
    (tmp_path / "study.yaml").write_text(study)
    assert len(run_command("ablate", tmp_path / "study.yaml", "--dry-run")["runs"]) == 15


def test_settings_page_lists_every_setting_with_its_default():
    section = get_page_text("settings.md").split("## All settings")[1]
    cells = dict(re.findall(r"^\| `([a-z0-9_.]+)` \| (.*?) \|", section, re.M))
    assert list(cells) == [name for name, _ in iterate_settings() if ".conditions." not in name]
    defaults = {
        name: parse_yaml(text.strip("`"), name) for name, text in cells.items() if "`" in text
    }
    assert build_settings(defaults) == build_settings()


def test_conditions_page_matches_the_suites():
    rows = re.findall(
        r"^\| `(\w+)` \| ([\d.]+) \| ([\d.]+) \|", get_page_text("conditions.md"), re.M
    )
    assert rows == [
        (name, *(f"{getattr(SUITES[suite], name):g}" for suite in ("standard", "hard")))
        for name in Conditions.model_fields
    ]


def test_architecture_page_lists_the_layers_of_the_import_contract():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text(encoding="utf-8"))
    (layers,) = (c["layers"] for c in project["tool"]["importlinter"]["contracts"] if "layers" in c)
    section = get_page_text("architecture.md").split("## Layers")[1].split("\n## ")[0]
    cells = re.findall(r"^\| (`.*?) \|", section, re.M)
    documented = [" | ".join(re.findall(r"`(\w+)", cell)) for cell in cells]
    assert [*documented, "__main__"] == layers[::-1]


def test_readme_links_to_every_page():
    assert [p.name for p in PAGES[1:] if f"(docs/{p.name})" not in TEXTS[ROOT / "README.md"]] == []


@pytest.mark.parametrize("page", TEXTS, ids=lambda page: str(page.relative_to(ROOT)))
def test_links_and_anchors_resolve(page):
    for link in re.findall(r"\]\(([^):]+)\)", TEXTS[page]):
        name, _, anchor = link.partition("#")
        target = (page.parent / name).resolve() if name else page
        assert target.exists(), link
        assert not anchor or anchor in list_anchors(target.read_text(encoding="utf-8")), link


def test_cited_source_paths_exist():
    text = "\n".join(TEXTS[page] for page in PAGES)
    files = re.findall(r"(?<![\w/])(?:\w+/)+\w+\.py\b", text)
    directories = re.findall(r"`((?:\w+/)+)`", get_page_text("architecture.md"))
    assert files and directories
    assert [name for name in (*files, *directories) if not resolve_source_path(name)] == []


def test_cited_names_are_defined_in_their_source_files():
    text = "\n".join(TEXTS[page] for page in PAGES)
    citations = re.findall(r"`(\w+)` (?:in\s|\()`([\w/]+\.py)`", text)
    assert ("run_dagger", "drive_il/training/dagger.py") in citations
    for name, path in citations:
        source = resolve_source_path(path).read_text(encoding="utf-8")
        assert re.search(rf"^\s*(def |class |){name}\b", source, re.M), (name, path)
