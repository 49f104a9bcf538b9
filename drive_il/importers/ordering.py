"""Restores the time order of a log's frames, whose rows may have been sorted or shuffled."""

from collections.abc import Sequence
from itertools import compress

import numpy as np
from numpy.typing import NDArray

from drive_il.data.signatures import Signatures, compute_distances
from drive_il.importers.file_names import Numbering

Order = NDArray[np.intp]

MIN_FRAMES_TO_COMPARE = 30  # with fewer, the images' content is no evidence
MAX_REVERSAL_FRACTION = 0.2  # more backward time steps mean shuffled rows, not a clock restart
_PATH_LENGTH_RATIO = 0.9  # a candidate order must be this much shorter to override an earlier one
# Distances of consecutive and of most similar frames, relative to that of unrelated frames.
_MAX_CONSECUTIVE_RATIO, _MAX_NEAREST_RATIO = 0.8, 0.6
_SAMPLE_SIZE = 500
_CHUNK_ROWS = 2048


def restore_order(
    clock: NDArray[np.float64] | None,
    sessions: NDArray[np.intp],
    numbering: Numbering | None,
    signatures: Signatures,
) -> Order:
    """Return the rows' indices in time order.

    The candidates are the orders by time, by file name and by row. The first is chosen unless the
    sum of consecutive signature distances is clearly smaller along another, because a clock may
    restart and names may be arbitrary.

    Args:
        clock: (N,) times in any unit, if the log has them.
        sessions: (N,) session index of each row; the primary sort key.
        numbering: The frame counter in the file names, if they have one.
        signatures: Of the centre images.
    """
    rows = sessions.argsort(kind="stable")
    candidates = [rows]
    if numbering:
        candidates.insert(0, np.lexsort((numbering.counter, numbering.series, sessions)))
    if clock is not None:
        by_time = candidates[0][np.lexsort((clock[candidates[0]], sessions[candidates[0]]))]
        reversals = (np.diff(clock[rows]) < 0) & (np.diff(sessions[rows]) == 0)
        may_restart = 0 < reversals.sum() <= MAX_REVERSAL_FRACTION * len(rows)
        candidates.insert(len(candidates) if may_restart else 0, by_time)
    if len(rows) < MIN_FRAMES_TO_COMPARE:
        return candidates[0]
    lengths = [_compute_step_distances(signatures[order]).sum() for order in candidates]
    is_acceptable = (_PATH_LENGTH_RATIO * length <= min(lengths) for length in lengths)
    return next(compress(candidates, is_acceptable))


def is_time_ordered(signatures: Signatures, steering: Sequence[float], is_numbered: bool) -> bool:
    """Return whether frames without usable times are consecutive frames of a drive.

    Numbered images are presumed to be, unless the log has pairs that are far more similar than its
    consecutive ones. Other images must resemble their successors and not be sorted by `steering`.
    """
    changes = np.sign(np.diff(steering))
    if not is_numbered and np.count_nonzero(changes) == abs(changes.sum()) > 4:
        return False
    if len(signatures) < MIN_FRAMES_TO_COMPARE:
        return True
    rng = np.random.default_rng(0)
    unrelated = compute_distances(signatures, rng.permutation(signatures)).mean()
    if _compute_step_distances(signatures).mean() <= _MAX_CONSECUTIVE_RATIO * unrelated:
        return True
    sample = rng.permutation(signatures)[:_SAMPLE_SIZE]
    nearest = [np.partition(compute_distances(sample, query), 1)[1] for query in sample]
    return is_numbered and bool(np.mean(nearest) > _MAX_NEAREST_RATIO * unrelated)


def _compute_step_distances(signatures: Signatures) -> NDArray[np.float32]:
    chunk_count = len(signatures) // _CHUNK_ROWS + 1  # float differences take 8 times the memory
    after, before = (
        np.array_split(rows, chunk_count) for rows in (signatures[1:], signatures[:-1])
    )
    return np.concatenate(list(map(compute_distances, after, before)))
