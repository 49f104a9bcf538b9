"""Signatures: 8×8 luma thumbnails, by which frames are compared whatever their name or encoding.

A distance is the RMS difference of two signatures, in grey levels.
"""

from dataclasses import dataclass, field
from typing import Any, Self

import cv2
import numpy as np
from numpy.typing import NDArray

Signatures = NDArray[np.uint8]  # (N, SIGNATURE_LENGTH)
Mask = NDArray[np.bool_]

_SIZE_PX = 8
SIGNATURE_LENGTH = _SIZE_PX**2
# On two real recordings, JPEG at quality 10 moved a frame by at most 1.6, and the nearest frame of
# another lap was at least 3.3 away.
SAME_FRAME_DISTANCE = 2.0
_DCT = cv2.dct(np.eye(_SIZE_PX), flags=cv2.DCT_ROWS)
# Low frequencies carry most of the variance, which lets a k-d tree prune.
_TREE_BASIS = np.kron(_DCT, _DCT) / _SIZE_PX


def compute_signature(block_means: NDArray[np.float32]) -> NDArray[Any]:
    """Reduce `ImageInfo.block_means` to `SIGNATURE_LENGTH` floats in the same range."""
    return cv2.resize(block_means, (_SIZE_PX, _SIZE_PX), interpolation=cv2.INTER_AREA).ravel()


def compute_distances(first: Signatures, second: Signatures) -> NDArray[np.float32]:
    """Return the distance between corresponding rows."""
    differences = np.subtract(first, second, dtype=np.float32)
    return np.divide(np.linalg.norm(differences, axis=-1), _SIZE_PX, dtype=np.float32)


def find_nearest(
    queries: Signatures,
    candidates: Signatures,
    count: int,
    max_distance: float = np.inf,
    tolerance: float = 0,
) -> tuple[NDArray[np.float64], NDArray[np.intp]]:
    """Return (N, count) distances and indices of each query's nearest candidates.

    Where there is no candidate within `max_distance`, they are infinity and `len(candidates)`.
    A `tolerance` speeds the search up, and allows results 1 + `tolerance` times too far.
    """
    from scipy.spatial import KDTree  # slow to import

    return KDTree(candidates @ _TREE_BASIS).query(
        queries @ _TREE_BASIS, range(1, count + 1), eps=tolerance, distance_upper_bound=max_distance
    )


def _create_empty_signatures() -> Signatures:
    return np.empty((0, SIGNATURE_LENGTH), np.uint8)


@dataclass(frozen=True)
class FrameIndex:
    """A nearest-neighbour index that detects copies of the `marked` frames.

    It also stores the `unmarked` frames of the same recordings, so that a copy of one of those is
    not mistaken for a similar marked frame.
    """

    marked: Signatures = field(default_factory=_create_empty_signatures)
    unmarked: Signatures = field(default_factory=_create_empty_signatures)

    def match(self, signatures: Signatures) -> Mask:
        """Return which frames are nearest to a marked one, within `SAME_FRAME_DISTANCE`."""
        to_marked, to_unmarked = (
            find_nearest(signatures, candidates, 1, SAME_FRAME_DISTANCE)[0][:, 0]
            for candidates in (self.marked, self.unmarked)
        )
        return np.isfinite(to_marked) & (to_marked <= to_unmarked)

    def add(self, signatures: Signatures, is_marked: Mask) -> Self:
        """Return an index that includes `signatures`. A copy of a marked frame stays marked."""
        unmarked = signatures[~is_marked]
        return type(self)(
            np.unique(np.r_[self.marked, signatures[is_marked]], axis=0),
            np.unique(np.r_[self.unmarked, unmarked[~self.match(unmarked)]], axis=0),
        )
