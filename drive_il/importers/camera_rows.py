"""Joins the rows of a log that has a separate row for each camera."""

import re
from collections import Counter, defaultdict
from collections.abc import Sequence

import numpy as np

from drive_il.importers.file_names import (
    CENTRE,
    LEFT,
    RIGHT,
    get_natural_key,
    parse_camera,
    parse_time,
    remove_camera,
)
from drive_il.importers.records import Record, Skip
from drive_il.runtime.errors import DataError

_MIN_PAIRED_FRACTION = 0.8
_MAX_DELAY = 0.6  # between the cameras of one time step, in frames
_MIN_CAMERA_FRACTION = 0.1  # of the rows
_LAST_NUMBER = re.compile(r"\d+(?=\D*$)")

RowPairs = dict[int, int]  # from the index of a centre row to that of a side row


def join_camera_rows(records: list[Record], skipped: Counter[Skip]) -> list[Record]:
    """Return a record for each centre row, with the side images of the same time step.

    A camera column is authoritative. Camera names in the paths are not sufficient, because `left/`
    may be a steering direction: the side rows must also have matching centre rows, or `records` is
    returned unchanged. Side rows that have no centre row are counted in `skipped`.
    """
    if any(len(record.images) > 1 for record in records):
        return records
    records = _join_named_cameras(records, skipped)
    _require_one_camera(records)
    return records


def _join_named_cameras(records: list[Record], skipped: Counter[Skip]) -> list[Record]:
    declared = {label: parse_camera(label) for label in {record.camera for record in records}}
    is_declared = len(set(declared.values())) > 1 and len(declared.keys() - {""}) > 1
    cameras = [declared[r.camera] if is_declared else parse_camera(r.name) for r in records]
    centre, left, right = (
        [record for record, camera in zip(records, cameras, strict=True) if camera == expected]
        for expected in (CENTRE, LEFT, RIGHT)
    )
    if is_declared and not centre:
        raise _create_cameras_error(records[0], sorted(declared))
    if not (side_count := len(left) + len(right)):
        if is_declared:
            skipped[Skip.OTHER_CAMERA] += len(records) - len(centre)
        return centre if is_declared else records
    side_pairs = [_pair_rows(centre, side) for side in (left, right)]
    paired_count = sum(map(len, side_pairs))
    if not is_declared and (
        None in cameras
        or paired_count < _MIN_PAIRED_FRACTION * side_count
        or len({record.steering for record in centre}) == 1 < len({r.steering for r in records})
    ):
        return records
    skipped[Skip.OTHER_CAMERA] += len(records) - len(centre) - paired_count
    left_images, right_images = (
        [side[pairs[index]].images[0] if index in pairs else "" for index in range(len(centre))]
        for side, pairs in zip((left, right), side_pairs, strict=True)
    )
    rows = zip(centre, left_images, right_images, strict=True)
    return [record._replace(images=(record.images[0], *sides)) for record, *sides in rows]


def _require_one_camera(records: Sequence[Record]) -> None:
    """Reject two image series that have the same steering at the same time steps."""
    series = defaultdict[str, list[Record]](list)
    for record in records:
        if not record.session:  # a tub has one camera
            series[record.camera or _LAST_NUMBER.sub("*", record.name)].append(record)
    names = sorted(series, key=lambda name: -len(series[name]))[:2]
    if len(names) < 2 or len(series[names[1]]) < _MIN_CAMERA_FRACTION * len(records):
        return
    for name in names:
        series[name].sort(key=lambda record: get_natural_key(record.name))
    first, second = (
        [r._replace(name=r.name.removeprefix(name.partition("*")[0])) for r in series[name]]
        for name in names
    )
    pairs = [(first[a].steering, second[b].steering) for a, b in _pair_rows(first, second).items()]
    distinct = set(pairs)  # most of any two drives may be straight
    if sum(a == b for a, b in distinct) > max(3, _MIN_PAIRED_FRACTION * len(distinct)):
        raise _create_cameras_error(second[0], names)


def _create_cameras_error(record: Record, names: Sequence[str]) -> DataError:
    return DataError(
        f"{record.location}: the rows are of several cameras ({', '.join(map(repr, names)):.200}); "
        "keep the centre camera's rows only, or add a column `camera` that holds center, left, "
        "right or other"
    )


def _pair_rows(centre: Sequence[Record], side: Sequence[Record]) -> RowPairs:
    """Pair by name, time, adjacency or position, whichever first matches most of the rows."""
    strategies = (
        lambda: _pair_by_name(centre, side),
        lambda: _pair_nearest(*([record.time_s for record in rows] for rows in (centre, side))),
        lambda: _pair_nearest(*([record.ticks for record in rows] for rows in (centre, side))),
        lambda: _pair_nearest(*([parse_time(r.name) for r in rows] for rows in (centre, side))),
        lambda: _pair_adjacent(centre, side),
        lambda: _pair_by_position(centre, side),
    )
    results = (strategy() for strategy in strategies)
    min_pair_count = _MIN_PAIRED_FRACTION * min(len(centre), len(side))
    return next((pairs for pairs in results if len(pairs) >= min_pair_count), {})


def _pair_by_name(centre: Sequence[Record], side: Sequence[Record]) -> RowPairs:
    indices = {remove_camera(record.name): index for index, record in enumerate(side)}
    names = (remove_camera(record.name) for record in centre)
    return {index: indices[name] for index, name in enumerate(names) if name in indices}


def _pair_nearest(centre_times: Sequence[float], side_times: Sequence[float]) -> RowPairs:
    centre, side = np.array(centre_times), np.array(side_times)
    distinct = np.unique(centre[np.isfinite(centre)])
    if len(distinct) < max(2, _MIN_PAIRED_FRACTION * len(centre)) or not np.isfinite(side).any():
        return {}
    order = side.argsort()[: np.isfinite(side).sum()]
    after = np.searchsorted(side[order], centre)
    candidates = order[np.clip([after - 1, after], 0, len(order) - 1)]
    delays = np.abs(side[candidates] - centre)
    nearest = candidates[delays.argmin(axis=0), np.arange(len(centre))]
    is_near = delays.min(axis=0) <= _MAX_DELAY * np.median(np.diff(distinct))
    return dict(zip(np.flatnonzero(is_near).tolist(), nearest[is_near].tolist(), strict=True))


def _pair_adjacent(centre: Sequence[Record], side: Sequence[Record]) -> RowPairs:
    """Pair interleaved rows. If some are missing, a pair must also have equal steering."""
    if not (centre and side):
        return {}
    offset = side[0].position - centre[0].position
    if abs(offset) >= max(3, np.diff([record.position for record in centre[:2]]).sum()):
        return {}
    indices = {record.position - offset: index for index, record in enumerate(side)}
    pairs = {i: indices[r.position] for i, r in enumerate(centre) if r.position in indices}
    if len(pairs) == len(centre) == len(side):
        return pairs
    return {a: b for a, b in pairs.items() if centre[a].steering == side[b].steering}


def _pair_by_position(centre: Sequence[Record], side: Sequence[Record]) -> RowPairs:
    """Pair the rows of a table that is grouped by camera, if the steering sequences match."""
    steering = [record.steering for record in centre]
    is_same = len(set(steering)) > 1 and steering == [record.steering for record in side]
    return {index: index for index in range(len(centre))} if is_same else {}
