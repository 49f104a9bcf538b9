"""Finds the directory of a table's images if they are not where the table says."""

import os
import re
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from pathlib import Path

from drive_il.config.log import LogOptions
from drive_il.importers.directories import format_names, list_subdirectories, walk_directories
from drive_il.importers.file_names import CENTRE, parse_camera
from drive_il.importers.image_finder import ImageFinder
from drive_il.importers.image_lists import split_image_list
from drive_il.importers.records import NotALogError, Note, Skip
from drive_il.importers.rows import Row, read_rows
from drive_il.runtime.errors import ConfigError

# Only such directories are searched outside the log's own, where others may hold unrelated logs.
_CAMERA = "(cent(er|re)|front|left|right|rgb)"
_IMAGE_DIRECTORY = re.compile(
    rf"({_CAMERA}[_-])?(imgs?|images?|frames|rgb|photos|cam(era)?)([_-]{_CAMERA})?"
)
_MAX_SAMPLE_SIZE = 200
_MIN_MATCH_RATIO = 0.8  # a directory with this fraction of the best one's matches competes with it


def locate_images(
    table: Path,
    options: LogOptions,
    names_are_unique: bool = False,
    list_id_rows: Callable[[], Iterator[Row | Skip]] | None = None,
) -> tuple[ImageFinder, list[Note]]:
    """Return the finder of `table`'s images, with a note if their directory had to be searched for.

    Args:
        names_are_unique: As for `ImageFinder`.
        list_id_rows: Reads the rows of a table whose image names lack their suffix.

    Raises:
        NotALogError: Several directories have images of these names.
    """
    create_finder = partial(ImageFinder, by_stem=bool(list_id_rows))
    if options.image_directory:
        if not (root := table.parent / Path(options.image_directory).expanduser()).is_dir():
            raise ConfigError(f"--image-directory is not a directory: {root}")
        return create_finder(root, names_are_unique), []
    rows = list_id_rows() if list_id_rows else read_rows(table, options.columns)
    find_beside, names = create_finder(table.parent, True), list[str]()
    for name in _iterate_image_names(rows):
        if find_beside(name):
            return create_finder(table.parent, names_are_unique), []
        names.append(name)
    sample = names[:: len(names) // _MAX_SAMPLE_SIZE + 1]
    roots: dict[frozenset[str], Path] = {}
    for root in list_image_roots(table.parent, sample):
        paths = map(create_finder(root, True), sample)
        roots.setdefault(frozenset(os.path.realpath(path) for path in paths if path), root)
    if not (best_count := max(map(len, roots), default=0)):
        return create_finder(table.parent, names_are_unique), []
    best = [root for paths, root in roots.items() if len(paths) >= _MIN_MATCH_RATIO * best_count]
    root = _select_root(table, best)
    note = Note(f"The images are read from {os.path.relpath(root, table.parent)}.")
    return create_finder(root, names_are_unique), [note]


def list_image_roots(directory: Path, logged_paths: Sequence[str] = ()) -> list[Path]:
    """Return the directories in and beside `directory` that may hold the images of a log in it."""
    parent = directory.resolve().parent
    first_parts = {parts[0] for path in logged_paths if (parts := re.split(r"[/\\]", path))[1:]}
    siblings = [path for path in list_subdirectories(parent) if path != directory.resolve()]
    roots = [*walk_directories(directory)]
    roots += [parent] * any(path.name in first_parts for path in siblings)
    for sibling in siblings:
        if _IMAGE_DIRECTORY.fullmatch(sibling.name.lower()):
            roots += walk_directories(sibling, 1)
    return roots


def _iterate_image_names(rows: Iterator[Row | Skip]) -> Iterator[str]:
    for row in rows:
        for cell in map(row.get_cell, row.images) if isinstance(row, Row) else ():
            yield from split_image_list(cell) or [cell]


def _select_root(table: Path, roots: list[Path]) -> Path:
    """Select the directory that is named after the table, or after the centre camera."""
    words = set(re.findall(r"[a-z\d]+", table.stem.lower())) - {"data", "log"}
    for is_match in (
        lambda name: words & set(re.findall(r"[a-z\d]+", name.lower())),
        lambda name: parse_camera(name) == CENTRE,
    ):
        roots = [root for root in roots if is_match(root.name)] or roots
    if len(roots) > 1:
        names = format_names([os.path.relpath(root, table.parent) for root in roots])
        raise NotALogError(
            f"{table}: several directories have images of its names ({names}); "
            "give --image-directory"
        )
    return roots[0]
