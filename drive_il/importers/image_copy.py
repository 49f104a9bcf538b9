"""Validates a log's images and copies them into the dataset."""

import os
import zlib
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from itertools import batched

import cv2
import numpy as np
from numpy.typing import NDArray

from drive_il.data.arrays import ArrayWriter, compute_checksum
from drive_il.data.images import inspect_image, read_image_file
from drive_il.data.signatures import SIGNATURE_LENGTH, compute_signature
from drive_il.importers.records import Record, Skip
from drive_il.runtime.processes import iterate_results

SizeFilter = tuple[int | None, int | None]  # height and width; None accepts any

SKIPS = list(Skip)
# An image's state is an index into SKIPS or one of these. ABSENT: the record has no path.
VALID, ABSENT = -1, -2
ENTRY_DTYPE = np.dtype(
    [
        ("image", "i8"),
        ("signature", "f4", SIGNATURE_LENGTH),  # in the range of the file's samples
        # For the centre, left and right camera:
        ("state", "i1", 3),
        ("size", "i4", (3, 2)),
        ("white_level", "i4", 3),
        ("span", "i8", (3, 2)),
        ("checksum", "u8", 3),
    ]
)
_RECORDS_PER_CHUNK = 16
_MAX_THREADS = 8


def copy_images(
    records: Sequence[Record], images: ArrayWriter | None, size: SizeFilter = (None, None)
) -> NDArray[np.void]:
    """Append the records' valid images of `size` to `images`; return an `ENTRY_DTYPE` row each."""
    table = np.empty(len(records), ENTRY_DTYPE)
    thread_count = min(cv2.getNumberOfCPUs(), _MAX_THREADS)
    chunks = batched(records, _RECORDS_PER_CHUNK)
    with ThreadPoolExecutor(thread_count) as pool:
        submit = partial(pool.submit, partial(_load_images, size))
        for index, (entries, data) in enumerate(iterate_results(submit, chunks, thread_count + 1)):
            if images:
                entries["span"] += images.row_count
                images.append(np.frombuffer(data, np.uint8))
            table[index * _RECORDS_PER_CHUNK :][: len(entries)] = entries
    return table


def compute_file_checksums(records: Sequence[Record]) -> NDArray[np.uint64]:
    """Return the `checksum` column that `copy_images` would give, without decoding anything."""
    checksums = np.zeros(len(records), ENTRY_DTYPE["checksum"])
    for row, record in enumerate(records):
        for camera, path in enumerate(record.images):
            if path and (data := read_image_file(path)):
                checksums[row, camera] = compute_checksum(data)
    return checksums


def _load_images(size: SizeFilter, records: Sequence[Record]) -> tuple[NDArray[np.void], bytes]:
    entries, files, end = np.zeros(len(records), ENTRY_DTYPE), [], 0
    columns = (entries[name] for name in ENTRY_DTYPE.fields or ())
    ids, signatures, states, sizes, levels, spans, checksums = columns
    states[:] = ABSENT
    for row, record in enumerate(records):
        for camera, path in enumerate(record.images):
            data, index = read_image_file(path) if path else None, (row, camera)
            checksums[index] = compute_checksum(data) if data else 0
            if not (data and (info := inspect_image(data))):
                reasons = {None: Skip.MISSING_IMAGE, b"": Skip.EMPTY_IMAGE}
                states[index] = SKIPS.index(reasons.get(data, Skip.UNREADABLE_IMAGE))
                continue
            states[index], sizes[index], levels[index] = VALID, info.size, info.white_level
            if size[0] not in (None, info.size[0]) or size[1] not in (None, info.size[1]):
                states[index] = SKIPS.index(Skip.UNSELECTED_SIZE)
                continue
            files.append(data)
            spans[index] = end, (end := end + len(data))
            if not camera:
                name = os.fsencode(path.rpartition("/")[2].lower())
                ids[row] = len(data) << 32 | zlib.crc32(data, zlib.crc32(name))
                signatures[row] = compute_signature(info.block_means)
    return entries, b"".join(files)
