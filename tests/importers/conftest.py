from itertools import count

import cv2
import numpy as np
import pytest

import drive_il


@pytest.fixture
def write_image():
    """Write a uniform image whose red channel encodes `image_id`."""

    def write(path, image_id, size=(32, 48)):
        path.parent.mkdir(parents=True, exist_ok=True)
        cv2.imwrite(str(path), np.full((*size, 3), (0, 100, 5 * image_id), np.uint8))
        return path

    return write


@pytest.fixture
def read_image_ids():
    """Decode the ids that `write_image` gave one camera's frames."""
    return lambda dataset, camera="centre": [
        round(red / 5) for red in dataset.frames(slice(None), camera)[:, 0, 0, 0].tolist()
    ]


@pytest.fixture
def write_log(write_image):
    """Write a table with a row for each of `image_ids`, whose steering is a hundredth of the id."""

    def write(path, image_ids, image_directory="IMG", row="IMG/{n}.png,{a}", header="file,steer"):
        for n in image_ids:
            write_image(path.parent / image_directory / f"{n}.png", n)
        rows = (row.format(n=n, a=n / 100) for n in image_ids)
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text("\n".join([header, *rows, ""]))
        return path

    return write


@pytest.fixture
def import_ids(import_log, read_image_ids):
    """Import a log, check that each label is a hundredth of its image's id, and return the ids."""

    def import_and_check(source, **options):
        dataset = import_log(source, **{"full_lock": 1, "positive": "right"} | options)
        assert dataset.steering * 100 == pytest.approx(read_image_ids(dataset), abs=1e-3)
        return read_image_ids(dataset)

    return import_and_check


@pytest.fixture
def import_log(tmp_path_factory):
    """`drive_il.import_log` with a new output directory for each call."""
    directory, counter = tmp_path_factory.mktemp("imported"), count()
    return lambda source, **options: drive_il.import_log(
        source, directory / str(next(counter)), **options
    )
