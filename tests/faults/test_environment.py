import os
import signal

import pytest
import torch

from drive_il import load_policy, open_dataset

pytestmark = pytest.mark.faults

LIMIT_RESOURCES = """
resource.setrlimit(resource.RLIMIT_CPU, (20, 20))
used_bytes = int(open("/proc/self/statm").read().split()[0]) * resource.getpagesize()
resource.setrlimit(resource.RLIMIT_AS, (used_bytes + 2**30,) * 2)
"""
EXIT_ON_NETWORK_ACCESS = """
def audit(event, arguments):
    if event in ("socket.connect", "socket.getaddrinfo", "socket.gethostbyname", "socket.sendto"):
        os._exit(99)
sys.addaudithook(audit)
"""
CONNECT_TO_OWN_SERVER = """
import socket
server = socket.create_server(("127.0.0.1", 0))
socket.socket().connect(server.getsockname())
"""


def test_a_full_disk_preserves_finished_stages(start_command, small_run_flags, tmp_path):
    """The file size limit admits the demonstrations, but not the larger dataset of round 1."""
    limit = "resource.setrlimit(resource.RLIMIT_FSIZE, (8_000_000,) * 2)"
    arguments = "run", *small_run_flags, "--dagger.frames=500", "--out", tmp_path
    exit_status, message = start_command(*arguments, prelude=limit).wait_for_exit()
    assert (exit_status, "File too large" in message, "--resume" in message) == (2, True, True)
    assert len(open_dataset(tmp_path / "datasets/demonstrations")) == 400
    assert not list(tmp_path.rglob("*.partial"))
    load_policy(tmp_path)
    assert start_command(*arguments, "--resume").get_result()["expert_labels"] == 900


def test_a_read_only_directory_is_reported(start_command, tmp_path):
    (tmp_path / "out").mkdir(0o555)
    drop_privileges = f"""
import drive_il.cli.commands
os.chdir({str(tmp_path)!r}); os.chmod(".", 0o755)
if not os.getuid(): os.setuid(65534)
"""
    command = start_command("collect", "--frames=8", "--out", "out/data", prelude=drop_privileges)
    assert command.wait_for_exit() == (2, "drive-il: error: out/data: Permission denied")


def test_a_second_command_is_locked_out_and_the_first_completes(
    start_command, small_run_flags, tmp_path
):
    first = start_command("run", *small_run_flags, "--out", tmp_path)
    first.wait_for_file(tmp_path, "config.yaml")
    os.kill(first.pid, signal.SIGSTOP)
    others = [
        start_command(*command, "--out", tmp_path) for command in (["run", "--resume"], ["collect"])
    ]
    exits = [other.wait_for_exit() for other in others]
    os.kill(first.pid, signal.SIGCONT)
    assert exits == [(2, f"drive-il: error: directory {tmp_path} is locked by another process")] * 2
    assert first.get_result()["km"] == 0.4


ALIAS_BOMB = "a: &a [1, 1]\n" + "".join(
    f"{chr(98 + n)}: &{chr(98 + n)} [{f'*{chr(97 + n)}, ' * 9}]\n" for n in range(12)
)


@pytest.mark.parametrize(
    ("command", "content", "expected"),
    [
        ("collect --frames 1000000000000", "", "100000000"),
        ("collect --frames 100000000 --camera.width 4096", "", "the frames need"),
        ("run --camera.width 100000", "", "4096"),
        (
            "run --camera.width 4096 --camera.height 4096 --sim.cars 1 --train.batch_size 2 "
            "--frames 2 --dagger.rounds 0",
            "",
            "network.shrink",
        ),
        ("run --sim.cars 100000000", "", "16384"),
        ("run --sim.cars 16384 --camera.width 4096", "", "fit at once"),
        ("collect --track FILE", "segments: [{straight_m: 1e12}]", "FILE"),
        ("run --config FILE", "seed: " + "[" * 50_000, "FILE"),
        ("run --config FILE", "train: " + "{a: " * 300 + "}" * 300, "FILE"),
        (
            "run --config FILE",
            "augment: {photometric: [{name: ToGray, args: {"
            + ALIAS_BOMB.replace("\n", ", ")
            + "}}]}",
            "FILE",
        ),
    ],
    ids=range(10),
)
def test_oversized_inputs_are_rejected_within_resource_limits(
    start_command, tmp_path, command, content, expected
):
    (path := tmp_path / "FILE").write_text(content)
    arguments = [path if word == "FILE" else word for word in command.split()]
    process = start_command(*arguments, "--out", tmp_path / "out", prelude=LIMIT_RESOURCES)
    exit_status, message = process.wait_for_exit()
    assert (exit_status, expected in message) == (2, True), message
    assert not list(tmp_path.glob("out/*"))


def test_no_command_accesses_the_network(start_command, small_run_flags, udacity_log, tmp_path):
    data, run, recording_run = (tmp_path / name for name in ("data", "run", "recording_run"))
    for command in (
        ("doctor",),
        ("import", udacity_log, "--out", data),
        ("inspect", data),
        ("train", "--data", data, *small_run_flags, "--out", recording_run),
        ("predict", recording_run, udacity_log / "IMG", "--no-video"),
        ("export", recording_run, "--out", tmp_path / "policy.onnx"),
        ("run", *small_run_flags, "--out", run),
    ):
        start_command(*command, prelude=EXIT_ON_NETWORK_ACCESS).get_result()
    control = start_command("doctor", prelude=EXIT_ON_NETWORK_ACCESS + CONNECT_TO_OWN_SERVER)
    assert control.wait_for_exit()[0] == 99


def test_two_ddp_processes_match_one_process(start_command, small_run_flags, dataset, tmp_path):
    """Each takes half of every batch, and DDP averages their gradients."""
    overrides = "--train.precision=float32", "--train.steps=12", "--augment.photometric_share=0"
    arguments = "train", "--data", dataset.path, *small_run_flags, *overrides
    one, two = (
        start_command(*arguments, f"--train.devices={n}", "--out", tmp_path / f"{n}").get_result()
        for n in (1, 2)
    )
    weights = [
        torch.cat([w.flatten() for w in load_policy(tmp_path / n).parameters()]) for n in "12"
    ]
    assert (weights[0] - weights[1]).abs().mean() < 1e-5
    curves = [[point["validation_mae"] for point in m["rounds"][0]["curve"]] for m in (one, two)]
    assert curves[1] == pytest.approx(curves[0], rel=1e-2)
    assert not torch.equal(*weights)  # the summation order differs
