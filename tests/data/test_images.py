import cv2
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image

from drive_il import import_log
from drive_il.data.images import decode_image, inspect_image
from drive_il.deployment.sources import open_source

PIXELS = np.random.default_rng(0).integers(256, size=(96, 128, 3), dtype=np.uint8)
JPEG = cv2.imencode(".jpg", PIXELS)[1].tobytes()
SCALE_OPTIONS = {"full_lock": 1, "positive": "right"}


@settings(max_examples=300)
@given(st.integers(0, len(JPEG) - 1), st.binary(min_size=1, max_size=4))
def test_image_that_passes_inspection_decodes(index, noise):
    corrupted = JPEG[:index] + noise + JPEG[index + len(noise) :]
    if info := inspect_image(corrupted):
        assert decode_image(corrupted).shape == (*info.size, 3)


@pytest.mark.parametrize("suffix", [".jpg", ".png"])
def test_truncation_is_detected_without_stderr_output(suffix, capfd):
    data = cv2.imencode(suffix, PIXELS)[1].tobytes()
    assert inspect_image(data).size == (96, 128)
    for end in range(0, len(data) - 8, 97):
        assert inspect_image(data[:end]) is None
        assert inspect_image(data[:end].ljust(len(data), b"\0")) is None
    assert inspect_image(data[:2000] + bytes(4096) + data[6096:]) is None
    assert not capfd.readouterr().err


@pytest.mark.parametrize("suffix", [".jpg", ".png"])
@pytest.mark.parametrize("trailer", [JPEG[:2000], b"ftypmp42" + bytes(9000) + b"\xff\xda\0"])
def test_trailing_data_is_accepted(suffix, trailer):
    data = cv2.imencode(suffix, PIXELS)[1].tobytes()
    assert inspect_image(data + trailer).size == (96, 128)
    assert np.array_equal(decode_image(data + trailer), decode_image(data))


def test_optimized_jpeg_with_a_long_zero_run_is_accepted():
    pixels = np.full((1080, 1920, 3), 255, np.uint8)
    pixels[-96:, :128] = PIXELS
    data = cv2.imencode(".jpg", pixels, [cv2.IMWRITE_JPEG_OPTIMIZE, 1])[1].tobytes()
    assert bytes(4096) in data
    assert inspect_image(data).size == (1080, 1920)


def test_webcam_padding_is_accepted():
    assert inspect_image(JPEG[:-2] + bytes(30) + JPEG[-2:]).size == (96, 128)


def test_size_and_block_means_follow_the_exif_rotation(tmp_path):
    exif = Image.Exif()
    exif[0x0112] = 6  # Orientation: rotate 90° clockwise
    Image.fromarray(PIXELS[..., ::-1]).save(
        tmp_path / "rotated.jpg", exif=exif, quality=100, subsampling=0
    )
    info = inspect_image((tmp_path / "rotated.jpg").read_bytes())
    assert info.size == (128, 96)
    assert np.abs(info.block_means - np.rot90(inspect_image(JPEG).block_means, -1)).max() < 1.5


@pytest.mark.parametrize("bits", [8, 10, 12, 16])
@pytest.mark.parametrize("suffix", [".png", ".tif", ".ppm", "-declared.ppm"])
def test_high_bit_depth_images_share_one_white_level(tmp_path, tmp_path_factory, suffix, bits):
    expected, white = np.stack([PIXELS // 8, PIXELS]), 2**bits - 1  # the first is dark
    for index, pixels in enumerate(expected):
        samples, path = np.round(pixels * (white / 255)), tmp_path / f"{index}{suffix}"
        if "declared" in suffix:
            data = samples.astype(">u2" if bits > 8 else "u1").tobytes()
            path.write_bytes(b"P6\n# a camera\n128 96\n%d\n" % white + data)
        else:
            cv2.imwrite(str(path), samples.astype(np.uint16)[..., ::-1])
    (tmp_path / "log.csv").write_text(f"0{suffix},0\n1{suffix},0.5\n")
    dataset = import_log(tmp_path, tmp_path_factory.mktemp("dataset"), **SCALE_OPTIONS)
    assert np.array_equal(dataset.frames(slice(None)), expected)
    assert dataset.signatures.mean(axis=1) == pytest.approx(expected.mean(axis=(1, 2, 3)), abs=1)
    with open_source(tmp_path) as source:
        assert np.array_equal([frame.pixels for frame in source.frames], expected)
