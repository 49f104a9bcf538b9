"""Run trials on a Dask cluster, and send each worker the recordings that it lacks."""

import os
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path

from distributed import Client, get_worker

from drive_il.ablation.allocation import THREAD_COUNT_VARIABLE
from drive_il.ablation.recordings import find_recording, get_cache_directory, send_recording
from drive_il.ablation.trial import MissingRecordingError, Trial, TrialOutput
from drive_il.runtime.errors import DataError, DeviceError

Transfer = tuple[str, str]  # a worker's address and a recording's digest
TrialFuture = Future[TrialOutput]


class ClusterExecutor:
    """Submits trials. One whose worker lacks a recording is retried after the transfer."""

    def __init__(self, client: Client) -> None:
        self._client, self._executor = client, client.get_executor(pure=False)
        self._sender = ThreadPoolExecutor(1)  # one transfer at a time bounds the memory
        self._completed_transfers = set[Transfer]()

    def submit(self, trial: Trial) -> TrialFuture:
        """Return a future that completes after the trial's last attempt."""
        result = TrialFuture()
        self._start_attempt(trial, result, set())
        return result

    def shutdown(self) -> None:
        """Cancel the pending trials and transfers, without waiting."""
        self._executor.shutdown(wait=False)
        self._sender.shutdown(wait=False, cancel_futures=True)

    def _start_attempt(self, trial: Trial, result: TrialFuture, misses: set[Transfer]) -> None:
        """`misses` are the transfers that earlier attempts of this trial have requested."""

        def handle_completion(attempt: Future[TrialOutput | Transfer]) -> None:
            if attempt.cancelled():
                result.set_exception(DeviceError("the scheduler was lost or cancelled the trial"))
            elif error := attempt.exception():
                result.set_exception(error)
            elif isinstance(output := attempt.result(), TrialOutput):
                result.set_result(output)
            else:  # callbacks run in Dask's event loop, which a transfer would block
                self._sender.submit(self._send_and_retry, trial, result, misses, output)

        self._executor.submit(_run_on_worker, trial).add_done_callback(handle_completion)

    def _send_and_retry(
        self, trial: Trial, result: TrialFuture, misses: set[Transfer], transfer: Transfer
    ) -> None:
        address, digest = transfer
        path = Path(trial.settings.data[trial.recordings.index(digest)])
        try:
            if transfer in misses:
                raise DataError(f"the copy of {path} on worker {address} is damaged or missing")
            if transfer not in self._completed_transfers and address in self._client.nthreads():
                if not (source := find_recording(path, digest, None)):
                    raise MissingRecordingError(path, digest)
                try:
                    send_recording(self._client, address, source, digest)
                    self._completed_transfers.add(transfer)
                except OSError:
                    if address in self._client.nthreads():  # otherwise retry on another worker
                        raise
            self._start_attempt(trial, result, misses | {transfer})
        except Exception as error:
            result.set_exception(error)


def _run_on_worker(trial: Trial) -> TrialOutput | Transfer:
    """Return the trial's output, or the transfer that this worker needs first."""
    from drive_il.ablation.execution import run_trial  # slow, and not needed by the client

    worker, variable = get_worker(), os.environ.get(THREAD_COUNT_VARIABLE, "")
    worker_threads = max(1, int(variable)) if variable.isdecimal() else 1
    trial = trial.copy_with(threads=trial.settings.threads or worker_threads)
    try:
        return run_trial(trial, cache_directory=get_cache_directory(worker))
    except MissingRecordingError as error:
        return worker.address, error.digest
