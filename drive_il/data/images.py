"""Reading, validating and decoding image files."""

import io
import os
import re
from pathlib import Path
from typing import Any, NamedTuple

import cv2
import numpy as np
import simplejpeg
from numpy.typing import NDArray
from PIL.PngImagePlugin import PngImageFile

IMAGE_SUFFIXES = (".jpg", ".jpeg", ".png", ".bmp", ".webp", ".tif", ".tiff", ".ppm")
MAX_IMAGE_BYTES = 64 * 1024**2
# The sample values that may mean white in a 16-bit or floating-point image.
WHITE_LEVELS = (1, 2**8 - 1, 2**10 - 1, 2**12 - 1, 2**14 - 1, 2**16 - 1)
MAX_WHITE_LEVEL = WHITE_LEVELS[-1]
BLOCK_SIZE = 8  # of JPEG, which stores each block's mean

_MAX_PIXELS = 2**28
# libjpeg's warnings for lost image data. Webcams pad intact images with a few extraneous bytes.
_JPEG_DATA_LOSS = re.compile(r"premature end|bad \w+ code|instead of RST|\d{3,} extraneous", re.I)
_JPEG_START, _JPEG_END = b"\xff\xd8", b"\xff\xd9"
_PPM_HEADER = re.compile(rb"P([2356])(?:(?:\s|#[^\n]*\n)+(\d+)){3}")


class ImageInfo(NamedTuple):
    """The metadata and block means of a valid image."""

    size: tuple[int, int]  # height and width, after EXIF rotation
    block_means: NDArray[np.float32]  # luma of each `BLOCK_SIZE` square, in the file's sample range
    white_level: int  # the smallest of `WHITE_LEVELS` that fits; 0 if the range is 0-255


def read_image_file(path: str | Path) -> bytes:
    """Return the file's content. One over `MAX_IMAGE_BYTES` is truncated, so it does not decode."""
    with open(path, "rb", buffering=0) as file:  # noqa: PTH123 - Path.open is a third slower
        return file.read() if os.fstat(file.fileno()).st_size <= MAX_IMAGE_BYTES else file.read(1)


def decode_image(data: bytes, white_level: int = MAX_WHITE_LEVEL) -> NDArray[np.uint8] | None:
    """Decode an image to (H, W, 3) RGB, rotated as its EXIF data specifies.

    Args:
        data: The content of an image file. Use `inspect_image` first, unless it is known intact.
        white_level: The sample value that maps to 255 in a 16-bit or floating-point image. Cameras
            store 10 or 12 bits in 16-bit files without saying so.

    Returns:
        The pixels, or None if OpenCV rejects the data.
    """
    samples = _decode_samples(data)
    if samples is None or samples.dtype == np.uint8:
        return samples
    return _scale_to_bytes(samples, white_level)


def inspect_image(data: bytes) -> ImageInfo | None:
    """Validate an image by decoding it. Return None if it is truncated, corrupt or no image."""
    try:
        if data.startswith(_JPEG_START):
            height, width, *_ = simplejpeg.decode_jpeg_header(data)
            if height * width > _MAX_PIXELS:
                return None
            # At 1/8 scale all the data is still parsed. Unlike OpenCV, this reports lost data.
            means = simplejpeg.decode_jpeg(data, "GRAY", min_height=1, min_width=1, strict=True)
            if b"Exif\0" not in data:  # otherwise OpenCV must apply the orientation
                return ImageInfo((height, width), means[..., 0].astype(np.float32), 0)
        elif data.startswith(b"\x89PNG"):
            PngImageFile(io.BytesIO(data)).verify()  # OpenCV's libpng would write to stderr
    except ValueError as error:
        # The decoder stops at its first warning, so a harmless one can hide a truncation.
        lacks_end_marker = data.startswith(_JPEG_START) and _JPEG_END not in data
        if lacks_end_marker or _JPEG_DATA_LOSS.search(str(error)):
            return None
    except (OSError, SyntaxError, IndexError):  # as Pillow reports a damaged PNG
        return None
    if (samples := _decode_samples(data)) is None:
        return None
    return ImageInfo(samples.shape[:2], compute_block_means(samples), _infer_white_level(samples))


def _decode_samples(data: bytes) -> Any:
    """Return RGB samples: uint8 if their range is known, else as stored. None on failure."""
    try:
        buffer = np.frombuffer(data, np.uint8)
        samples = cv2.imdecode(buffer, cv2.IMREAD_COLOR_RGB | cv2.IMREAD_ANYDEPTH)
    except cv2.error:  # an empty file, or a header that claims an absurd size
        return None
    if samples is None or not (header := _PPM_HEADER.match(data)):
        return samples
    # OpenCV applies a PPM's maximum value only to 8-bit text files.
    is_scaled, max_value = header[1] in b"23" and samples.dtype == np.uint8, int(header[2])
    if is_scaled or max_value in (255, MAX_WHITE_LEVEL):
        return samples
    return _scale_to_bytes(samples, max_value)


def _scale_to_bytes(samples: NDArray[Any], white_level: int) -> NDArray[np.uint8]:
    return cv2.convertScaleAbs(samples, alpha=255 / white_level).astype(np.uint8, copy=False)


def _infer_white_level(samples: NDArray[Any]) -> int:
    if samples.dtype == np.uint8:
        return 0
    peak = samples.max() / (2 if samples.dtype.kind == "f" else 1)  # floats may exceed white
    return next((level for level in WHITE_LEVELS if peak <= level), MAX_WHITE_LEVEL)


def compute_block_means(samples: NDArray[Any]) -> NDArray[np.float32]:
    """Return the mean luma of each `BLOCK_SIZE` square of an RGB image, as JPEG stores it."""
    luma = cv2.cvtColor(samples.astype(np.float32), cv2.COLOR_RGB2GRAY)
    padded = np.pad(luma, [(0, -length % BLOCK_SIZE) for length in luma.shape], "edge")
    scale = 1 / BLOCK_SIZE
    means = cv2.resize(padded, None, fx=scale, fy=scale, interpolation=cv2.INTER_AREA)
    return means.astype(np.float32, copy=False)
