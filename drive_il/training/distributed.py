"""Lightning's DDP for the devices of one machine, without a socket that the network can reach."""

import logging
import os
import pickle
import shutil
import sys
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

import torch
from lightning.pytorch.strategies import DDPStrategy
from torch.multiprocessing import ProcessExitedException, ProcessRaisedException

from drive_il.runtime.devices import set_thread_count
from drive_il.runtime.errors import DeviceError, DriveILError
from drive_il.runtime.processes import PROCESS_DIED_MESSAGE, exit_with_parent

_NCCL_SHARED_BYTES = 1024**3


class LocalDDPStrategy(DDPStrategy):
    """Spawned processes that rendezvous through a file in `directory`, and use only loopback.

    Lightning's default rendezvous is a TCP server that listens on every interface.
    """

    def __init__(self, directory: Path) -> None:
        super().__init__(start_method="spawn")
        self._directory, self._thread_count = directory, torch.get_num_threads()

    def setup_distributed(self) -> None:
        exit_with_parent()
        logging.disable(logging.INFO)
        warnings.filterwarnings("ignore", module="lightning")
        os.dup2(sys.stderr.fileno(), sys.stdout.fileno())  # standard output carries results only
        set_thread_count(max(1, self._thread_count // self.num_processes))
        loopback = "lo0" if sys.platform == "darwin" else "lo"
        os.environ.update(GLOO_SOCKET_IFNAME=loopback, NCCL_SOCKET_IFNAME=loopback)
        os.environ.pop("NODE_RANK", None)
        is_cuda = self.root_device.type == "cuda"
        if is_cuda and shutil.disk_usage("/dev/shm").total < _NCCL_SHARED_BYTES:  # a container
            os.environ.setdefault("NCCL_SHM_DISABLE", "1")
        self.set_world_ranks()
        torch.distributed.init_process_group(
            "nccl" if is_cuda else "gloo",
            (self._directory / "rendezvous").as_uri(),
            world_size=self.world_size,
            rank=self.global_rank,
        )

    def on_exception(self, exception: BaseException) -> None:
        """Pass an error on to the parent, to which torch gives only the text of its traceback."""
        if isinstance(exception, DriveILError | OSError):
            (self._directory / f"{self.global_rank}.error").write_bytes(pickle.dumps(exception))
        super().on_exception(exception)


@contextmanager
def create_ddp_strategy() -> Iterator[LocalDDPStrategy]:
    """Yield the strategy, and re-raise the error that stopped one of its processes."""
    with TemporaryDirectory(prefix="drive-il-") as directory:
        try:
            yield LocalDDPStrategy(Path(directory))
        except ProcessExitedException:
            raise DeviceError(f"training: {PROCESS_DIED_MESSAGE}") from None
        except ProcessRaisedException:
            for path in Path(directory).glob("*.error"):
                raise pickle.loads(path.read_bytes()) from None
            raise
