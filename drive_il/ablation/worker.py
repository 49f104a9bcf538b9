"""`drive-il worker`: serve a Dask scheduler with as many worker processes as this machine fits."""

import asyncio
from collections.abc import Sequence

from distributed import Nanny

from drive_il.ablation.allocation import Allocation
from drive_il.runtime.errors import ConfigError

PRELOADED_MODULES = ["drive_il.ablation.execution"]
START_TIMEOUT_S = 120  # to reach the scheduler, and to import torch in all processes at once


def serve_scheduler(address: str, allocations: Sequence[Allocation]) -> None:
    """Run one worker per allocation until the scheduler closes. A worker that dies is restarted.

    Raises:
        ConfigError: The workers cannot connect to `address`.
    """
    asyncio.run(_run_workers(address, allocations))


async def _run_workers(address: str, allocations: Sequence[Allocation]) -> None:
    nannies: list[Nanny] = []
    try:
        try:
            nannies += (_create_nanny(address, allocation) for allocation in allocations)
            await asyncio.gather(*nannies)
        except (OSError, RuntimeError, ValueError) as error:
            cause = error.__cause__ or error
            raise ConfigError(f"cannot join the Dask scheduler at {address}: {cause}") from None
        await asyncio.gather(*(nanny.finished() for nanny in nannies))
    finally:
        await asyncio.gather(*(nanny.close() for nanny in nannies))


def _create_nanny(address: str, allocation: Allocation) -> Nanny:
    """A trial's device is the client's setting, so a CPU worker hides the GPUs from `auto`."""
    return Nanny(
        address,
        nthreads=1,
        memory_limit=0,  # Dask would count the memory-mapped datasets, and kill the worker
        env={"CUDA_VISIBLE_DEVICES": ""} | allocation.environment,
        preload=PRELOADED_MODULES,
        death_timeout=START_TIMEOUT_S,
        dashboard=False,
    )
