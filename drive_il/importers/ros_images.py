"""Converts ROS image messages to the content of image files."""

from typing import Any

import cv2
import numpy as np

from drive_il.runtime.errors import DataError

COMPRESSED_TYPE, RAW_TYPE = "sensor_msgs/msg/CompressedImage", "sensor_msgs/msg/Image"
# The channel count of each encoding, and OpenCV's conversion to BGR if it needs one.
_ENCODINGS: dict[str, tuple[int, int | None]] = {
    **dict.fromkeys(("mono8", "mono16", "8uc1"), (1, None)),
    **dict.fromkeys(("bgr8", "bgr16", "8uc3"), (3, None)),
    **dict.fromkeys(("rgb8", "rgb16"), (3, cv2.COLOR_RGB2BGR)),
    **dict.fromkeys(("bgra8", "bgra16", "8uc4"), (4, cv2.COLOR_BGRA2BGR)),
    **dict.fromkeys(("rgba8", "rgba16"), (4, cv2.COLOR_RGBA2BGR)),
    **dict.fromkeys(("yuv422", "uyvy"), (2, cv2.COLOR_YUV2BGR_UYVY)),
    **dict.fromkeys(("yuv422_yuy2", "yuyv"), (2, cv2.COLOR_YUV2BGR_YUY2)),
    **{
        f"bayer_{pattern}{bits}": (1, getattr(cv2, f"COLOR_Bayer{pattern.upper()}2BGR"))
        for pattern in ("rggb", "bggr", "gbrg", "grbg")
        for bits in (8, 16)
    },
}


def encode_image_message(message: Any, location: str) -> bytes:
    """Return a compressed image as it is, and a raw one as PNG. Damage gives an unreadable file."""
    try:
        if hasattr(message, "encoding"):
            return _encode_raw_image(message, location)
        encoding = message.format.partition(";")[0].strip().lower()
        if encoding.startswith("bayer") and encoding in _ENCODINGS:
            mosaic = cv2.imdecode(message.data, cv2.IMREAD_UNCHANGED)
            if mosaic is not None and mosaic.ndim == 2:
                return _encode_png(mosaic, _ENCODINGS[encoding][1])
    except cv2.error:
        return b"\0"
    return bytes(message.data)


def _encode_raw_image(message: Any, location: str) -> bytes:
    if (encoding := message.encoding.lower()) not in _ENCODINGS:
        raise DataError(
            f"{location}: the image encoding {message.encoding!r:.40} is not supported; "
            "give another --image-topic, or republish it as rgb8"
        )
    channel_count, conversion = _ENCODINGS[encoding]
    dtype = np.dtype(f"{'<>'[bool(message.is_bigendian)]}u{2 if encoding.endswith('16') else 1}")
    height, row_bytes = message.height, message.width * channel_count * dtype.itemsize
    if not 0 < row_bytes <= message.step or len(message.data) != height * message.step:
        return b"\0"
    rows = np.ascontiguousarray(message.data.reshape(height, message.step)[:, :row_bytes])
    samples = rows.view(dtype).astype(dtype.newbyteorder("="), copy=False)
    return _encode_png(samples.reshape(height, message.width, channel_count), conversion)


def _encode_png(samples: Any, conversion: int | None) -> bytes:
    bgr = samples if conversion is None else cv2.cvtColor(samples, conversion)
    return cv2.imencode(".png", bgr)[1].tobytes()
