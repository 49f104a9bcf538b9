"""The generic format: any table with a column of image paths and a column of steering."""

from pathlib import Path

from drive_il.config.log import LogOptions
from drive_il.importers.columns import read_table_records
from drive_il.importers.image_search import locate_images
from drive_il.importers.records import TABLE_OPTIONS, Entries, FormatDefaults, LogFormat
from drive_il.importers.rows import read_first_rows, read_rows


def read_records(path: Path, options: LogOptions, _: Path) -> Entries:
    """Yield a `Record` or a `Skip` for each row of the table at `path`."""
    find_image, notes = locate_images(path, options)
    yield from notes
    yield from read_table_records(lambda: read_rows(path, options.columns), find_image, options)


FORMAT = LogFormat(
    recognize=lambda path, _: bool(read_first_rows(path)),
    read=read_records,
    defaults=FormatDefaults(
        hfov_deg=80,
        height_m=1.3,
        pitch_deg=5,
        bonnet_fraction=0,
        wheelbase_m=2.7,
        wheel_angle_deg=lambda _: 30,
        rate_hz=10,
        speed_mps=10,
    ),
    full_lock=None,
    positive=None,
    unit_hint="such as 1, or 25 for degrees",
    options=TABLE_OPTIONS,
)
