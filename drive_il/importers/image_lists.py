"""Selects the cameras among several images of one time step."""

import re
from collections.abc import Sequence

from drive_il.data.images import IMAGE_SUFFIXES
from drive_il.importers.directories import format_names
from drive_il.importers.file_names import CENTRE, LEFT, OTHER, RIGHT, parse_camera
from drive_il.runtime.errors import ConfigError

_LIST_MARK = re.compile(r"""\.[a-z]{3,4}['"]?[;|, \])]""", re.I)
_LIST_SEPARATOR = re.compile(r"[;|,]|(?<=\.[a-z]{3})\s+|(?<=\.[a-z]{4})\s+", re.I)
_FILE_NAME = re.compile(r".+\.[a-z]{3,4}", re.I)
# img_VEHICLE_CAMERA_TYPE_NANOSECONDS. Type 0 is the scene, and camera 0 is front_center.
_AIRSIM_NAME = re.compile(r"img_(?:.*_)?(?P<camera>[^_]*)_(?P<type>\d{1,2})_\d{16,}\.\w+")
_NOT_COLOUR = re.compile(r"depth|semantic|lidar|topdown|bev(?![a-z])|label|infra", re.I)
_COLOUR = re.compile(r"rgb|colou?r|scene", re.I)


def split_image_list(cell: str) -> list[str]:
    """Return the images in a cell such as `a.png;b.png` or `['a.png']`; [] if it is no list."""
    if not _LIST_MARK.search(cell):
        return []
    items = (item.strip("'\" ") for item in _LIST_SEPARATOR.split(cell.strip("[]() ")))
    names = list(filter(None, items))
    is_list = (len(names) > 1 or cell[0] in "[(") and all(map(_FILE_NAME.fullmatch, names))
    return [name for name in names if name.lower().endswith(IMAGE_SUFFIXES)] if is_list else []


def select_views(
    names: Sequence[str], match: str | None, location: object, flag: str = "--image-match"
) -> list[str]:
    """Return [centre], or [centre, left, right] if the names identify all three.

    Args:
        names: Of the images, image series or topics that are to be chosen from.
        match: The user's text that identifies the centre camera.
        location: For the error.
        flag: The option that gives `match`.

    Raises:
        ConfigError: The centre camera is ambiguous.
    """
    colour = [name for name in names if _is_colour_view(name)] or list(names)
    centre, left, right = (
        _prefer_colour([name for name in colour if _parse_view(name) == camera])
        for camera in (CENTRE, LEFT, RIGHT)
    )
    if match:
        centre = [name for name in names if match in name]
    elif not centre:
        centre = _prefer_colour([name for name in colour if _parse_view(name) is None]) or colour
        airsim = ((name, _match_airsim_name(name)) for name in centre)
        centre = [name for name, parts in airsim if parts and parts["camera"] == "0"] or centre
    if len(centre) != 1:
        raise ConfigError(
            f"{location}: the centre camera is ambiguous among {format_names(names, 8)}; "
            f"give {flag} with text that only its name has"
        )
    has_sides = len(left) == len(right) == 1 and centre not in (left, right)
    return centre + left + right if has_sides else centre


def _parse_view(name: str) -> int | None:
    """Return `parse_camera`, also for a topic such as `/left/image_raw/compressed`."""
    cameras = map(parse_camera, reversed(name.split("/")))
    return next((camera for camera in cameras if camera is not None), None)


def _is_colour_view(name: str) -> bool:
    if airsim := _match_airsim_name(name):
        return airsim["type"] == "0"
    return _parse_view(name) != OTHER and not _NOT_COLOUR.search(name)


def _match_airsim_name(path: str) -> re.Match[str] | None:
    return _AIRSIM_NAME.fullmatch(path.rpartition("/")[2])


def _prefer_colour(names: list[str]) -> list[str]:
    return [name for name in names if _COLOUR.search(name)] or names
