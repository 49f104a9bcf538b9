"""Run each page's commands in order, at reduced size, in a directory with their input files."""

import re
import shlex
import shutil
from pathlib import Path

import av
import cv2
import pytest

pytestmark = pytest.mark.docs

ROOT = Path(__file__).parents[1]
# `worker` and `drive` wait for a peer, so their own tests run them. MetaDrive is not installed.
SKIPPED_PATTERN = r"^drive-il (worker|drive) |metadrive"
REDUCED_VALUES = {
    "--km": 0.2,
    "--frames": 200,
    "--dagger.frames": 100,
    "--dagger.rounds": 2,
    "--seeds": 1,
}


def extract_code_blocks(page, language):
    return re.findall(f"```{language}\n(.*?)```", page.read_text(encoding="utf-8"), re.S)


def extract_commands(pages):
    """Map each page to its argument lists, except those that an earlier page already has."""
    first_pages = {}
    for page in pages:
        for line in "".join(extract_code_blocks(page, "sh")).splitlines():
            if line.startswith("drive-il") and not re.search(SKIPPED_PATTERN, line):
                first_pages.setdefault(tuple(shlex.split(line, comments=True)[1:]), page)
    return {
        page: [list(argv) for argv, first_page in first_pages.items() if first_page == page]
        for page in first_pages.values()
    }


COMMANDS_BY_PAGE = extract_commands([ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))])


def pair_with_flags(argv):
    """Return (previous argument, argument) pairs."""
    return zip(["", *argv], argv, strict=False)


def reduce_workload(argv, tiny_config_path, page):
    argv = [REDUCED_VALUES.get(flag, argument) for flag, argument in pair_with_flags(argv)]
    if argv[0] == "bench":  # tests/bench runs the other cases
        return [*(argument for argument in argv if argument != "--driving"), "--only=start"]
    if argv[0] == "ablate":  # only the README's study runs its trials
        argv += ["--seeds=1", "--eval.km=0.1"] if page.name == "README.md" else ["--dry-run"]
    uses_recording = any("lake" in str(path) or path == "data/mine" for path in argv[:3])
    if argv[0] == "train" and uses_recording:
        return [*argv, "--train.steps=5", "--eval.video_s=1"]
    return argv if uses_recording or argv[0] == "import" else [*argv, "--config", tiny_config_path]


@pytest.fixture(scope="session")
def input_directory(udacity_log, tmp_path_factory):
    """A Sully Chen log, a generic table, a video, and the manual's YAML examples."""
    directory, images = tmp_path_factory.mktemp("inputs"), sorted(udacity_log.glob("IMG/center*"))
    (directory / "road").mkdir()
    for index, image in enumerate(images[:40]):
        shutil.copy(image, directory / "road" / f"{index}.jpg")
    (directory / "road/data.txt").write_text("".join(f"{i}.jpg {i}.500000\n" for i in range(40)))
    rows = (f"road/{index}.jpg,{1500 + index}\n" for index in range(40))
    (directory / "log.csv").write_text("image,servo\n" + "".join(rows))
    with av.open(str(directory / "dashcam.mp4"), "w") as file:
        stream = file.add_stream("libx264", 10, width=160, height=80)
        for image in images[:5]:
            file.mux(stream.encode(av.VideoFrame.from_ndarray(cv2.imread(str(image)), "bgr24")))
        file.mux(stream.encode())
    for name, page in (("mine.yaml", "settings.md"), ("my-study.yaml", "run-an-ablation.md")):
        (directory / name).write_text(*extract_code_blocks(ROOT / "docs" / page, "yaml"))
    return directory


@pytest.mark.parametrize("page", COMMANDS_BY_PAGE, ids=lambda page: page.name)
def test_page_commands_run(
    page, request, input_directory, tiny_config_path, run_command, tmp_path, monkeypatch
):
    monkeypatch.chdir(tmp_path)
    shutil.copytree(input_directory, tmp_path, dirs_exist_ok=True)
    for name in ("examples", "data/tracks"):
        shutil.copytree(ROOT / name, name)
    get_fixture = request.getfixturevalue
    # Inputs that the user supplies, or that another page creates.
    input_factories = {
        "runs/quick": lambda: get_fixture("simulated_run"),
        "runs/first": lambda: get_fixture("simulated_run"),
        "runs/centre": lambda: get_fixture("simulated_run"),
        "runs/centre/datasets/demonstrations": lambda: get_fixture("dataset").path,
        "runs/lake": lambda: get_fixture("recording_run"),
        "data/demos": lambda: get_fixture("dataset").path,
        "data/another-day": lambda: get_fixture("recording").path,
        "my-log": lambda: get_fixture("udacity_log"),
        "recordings/lake": lambda: get_fixture("udacity_log"),
        "recordings/lake/IMG": lambda: get_fixture("udacity_log") / "IMG",
    }
    for argv in COMMANDS_BY_PAGE[page]:
        for flag, argument in pair_with_flags(argv):
            if argument in input_factories and flag != "--out" and not Path(argument).exists():
                Path(argument).parent.mkdir(parents=True, exist_ok=True)
                Path(argument).symlink_to(input_factories[argument]())
        assert run_command(*reduce_workload(argv, tiny_config_path, page)), argv
        if "--out" in argv and argv[0] != "ablate":
            assert Path(argv[argv.index("--out") + 1]).exists()
