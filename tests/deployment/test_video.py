import csv
from fractions import Fraction
from functools import cache
from pathlib import Path

import av
import cv2
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from drive_il import Camera
from drive_il.config.sections import NetworkConfig
from drive_il.deployment.predict import predict_source
from drive_il.deployment.sources import open_source
from drive_il.policy.policy import Policy
from drive_il.runtime.errors import DataError

RATE_HZ, FRAME_COUNT = 30, 90
CONSTANT_PTS = range(FRAME_COUNT)
VARIABLE_PTS = [*range(30), *range(30, FRAME_COUNT, 6)]
TEXTURE = cv2.resize(
    np.random.default_rng(0).integers(256, size=(12, 64, 3), dtype=np.uint8), (256, 48)
)
CODECS = {
    "mp4": "libx264",
    "mkv": "libx264",
    "webm": "libvpx-vp9",
    "avi": "mpeg4",
    "ts": "libx264",
    "flv": "libx264",
}


def write_video(path, timestamps=CONSTANT_PTS, audio_s=0, configure=None):
    """Write a panning texture, with B-frames where the codec has them."""
    suffix = path.suffix[1:]
    options = {"movflags": "faststart"} if suffix == "mp4" else {}
    with av.open(str(path), "w", options=options) as file:
        # AVI cannot store the timestamps of B-frames at a variable frame rate.
        b_frame_count = 0 if suffix == "avi" and timestamps is VARIABLE_PTS else 2
        video = file.add_stream(CODECS[suffix], RATE_HZ, {"g": "15", "bf": f"{b_frame_count}"})
        video.codec_context.width, video.codec_context.height = 128, 48
        if configure:
            configure(video)
        audio = audio_s and file.add_stream("mp3", 44100, layout="mono")
        for index, pts in enumerate(timestamps):
            pixels = np.ascontiguousarray(TEXTURE[:, index : index + 128])
            frame = av.VideoFrame.from_ndarray(pixels, format="rgb24")
            frame.pts, frame.time_base = pts, Fraction(1, RATE_HZ)
            file.mux(video.encode(frame))
        file.mux(video.encode())
        if audio:
            samples = np.zeros((1, audio_s * 44100), np.float32)
            silence = av.AudioFrame.from_ndarray(samples, "fltp", "mono")
            silence.sample_rate, silence.pts = 44100, 0
            file.mux([*audio.encode(silence), *audio.encode()])
    return path


def read_frames(path):
    with open_source(path) as source:
        return list(source.frames)


@cache
def decode_with_pyav(path):
    with av.open(str(path)) as file:
        return [(frame.time, frame.to_ndarray(format="rgb24")) for frame in file.decode(video=0)]


@cache
def read_packet_positions(path):
    with av.open(str(path)) as file:
        return [packet.pos for packet in file.demux(video=0) if packet.size]


def count_verified_frames(frames, intact_path):
    """Assert that each readable frame equals the intact video's frame of that index."""
    expected = decode_with_pyav(intact_path)
    readable = [(index, frame) for index, frame in enumerate(frames) if frame.pixels is not None]
    for index, frame in readable:
        assert np.array_equal(frame.pixels, expected[index][1])
        assert frame.time_s == pytest.approx(expected[index][0] - expected[0][0], abs=2e-3)
    return len(readable)


@pytest.fixture(scope="module")
def intact_paths(tmp_path_factory):
    directory = tmp_path_factory.mktemp("videos")
    return {suffix: write_video(directory / f"intact.{suffix}") for suffix in CODECS}


@pytest.fixture
def policy():
    return Policy(Camera(), NetworkConfig())


@pytest.mark.parametrize("suffix", CODECS)
@pytest.mark.parametrize(
    ("timestamps", "audio_s"), [(CONSTANT_PTS, 0), (CONSTANT_PTS, 5), (VARIABLE_PTS, 0)]
)
def test_intact_video_has_no_unreadable_frames(tmp_path, suffix, timestamps, audio_s):
    audio_s *= suffix != "webm"  # WebM cannot hold MP3
    frames = read_frames(write_video(tmp_path / f"video.{suffix}", timestamps, audio_s))
    assert [frame.pixels is not None for frame in frames] == [True] * len(timestamps)
    expected_s = np.divide(timestamps, RATE_HZ)
    assert [frame.time_s for frame in frames] == pytest.approx(expected_s, abs=1e-3)


def test_frames_hidden_by_an_edit_list_are_not_unreadable(tmp_path):
    frames = read_frames(write_video(tmp_path / "trimmed.mp4", range(-10, 80)))
    assert [frame.pixels is not None for frame in frames] == [True] * 80


@pytest.mark.parametrize("suffix", ["mp4", "mkv"])
def test_timestamps_count_from_the_first_frame(tmp_path, suffix):
    frames = read_frames(write_video(tmp_path / f"late.{suffix}", range(3000, 3030)))
    assert [frame.time_s for frame in frames] == pytest.approx(np.arange(30) / RATE_HZ, abs=1e-3)


def test_concatenated_recordings_have_increasing_timestamps(intact_paths, tmp_path):
    (tmp_path / "joined.ts").write_bytes(intact_paths["ts"].read_bytes() * 2)
    times_s = [frame.time_s for frame in read_frames(tmp_path / "joined.ts")]
    assert times_s == pytest.approx(np.arange(2 * FRAME_COUNT) / RATE_HZ, abs=1e-3)


@pytest.mark.parametrize("suffix", ["mp4", "mkv", "webm", "avi", "flv"])
@given(packet_index=st.integers(20, 55), byte_offset=st.integers(0, 20))
def test_truncated_video_keeps_an_entry_for_every_frame(
    intact_paths, suffix, packet_index, byte_offset
):
    intact_path = intact_paths[suffix]
    size = read_packet_positions(intact_path)[packet_index] + byte_offset
    truncated_path = intact_path.with_stem("truncated")
    truncated_path.write_bytes(intact_path.read_bytes()[:size])
    frames = read_frames(truncated_path)
    assert len(frames) == FRAME_COUNT
    assert packet_index - 4 <= count_verified_frames(frames, intact_path) <= packet_index + 1


@pytest.mark.parametrize("suffix", CODECS)
def test_damage_affects_the_frames_up_to_the_next_keyframe(intact_paths, tmp_path, suffix):
    content = bytearray(intact_paths[suffix].read_bytes())
    positions = read_packet_positions(intact_paths[suffix])
    start, stop = positions[35] + 16, positions[40] + 16
    content[start:stop] = bytes(stop - start)
    (path := tmp_path / f"damaged.{suffix}").write_bytes(content)
    frames = read_frames(path)
    assert len(frames) == FRAME_COUNT
    assert count_verified_frames(frames, intact_paths[suffix]) <= FRAME_COUNT - 5
    assert all(frame.pixels is not None for frame in frames[:30])
    if CODECS[suffix] != "libvpx-vp9":  # the demuxer resumes at a cluster, and that file has one
        assert all(frame.pixels is not None for frame in frames[60:])


def test_damaged_mp4_of_variable_frame_rate_keeps_its_timestamps(tmp_path):
    path = write_video(tmp_path / "video.mp4", VARIABLE_PTS)
    content, positions = bytearray(path.read_bytes()), read_packet_positions(path)
    content[positions[33] : positions[35]] = bytes(positions[35] - positions[33])
    path.write_bytes(content)
    frames = read_frames(path)
    assert any(frame.pixels is None for frame in frames)
    assert [frame.time_s for frame in frames] == pytest.approx(np.divide(VARIABLE_PTS, RATE_HZ))


def test_predict_reports_unreadable_frames_in_result_csv_and_overlay(
    intact_paths, policy, tmp_path
):
    path, size = tmp_path / "truncated.mkv", read_packet_positions(intact_paths["mkv"])[45] + 5
    path.write_bytes(intact_paths["mkv"].read_bytes()[:size])
    result = predict_source(policy, path, tmp_path / "out.csv", tmp_path / "out.mp4")
    assert (result["frames"], result["unreadable"]) == (45, 45)
    rows = list(csv.DictReader(Path(result["csv"]).read_text().splitlines()))
    assert [bool(row["steering"]) for row in rows] == [True] * 45 + [False] * 45
    overlay = decode_with_pyav(result["video"])
    assert [pixels[:100].mean() > 50 for _, pixels in overlay] == [True] * 45 + [False] * 45


def test_overlay_has_the_timestamps_of_the_input(policy, tmp_path):
    path = write_video(tmp_path / "video.mkv", VARIABLE_PTS)
    result = predict_source(policy, path, tmp_path / "out.csv", tmp_path / "out.mp4")
    expected_s = np.divide(VARIABLE_PTS, RATE_HZ)
    times_s = [time_s for time_s, _ in decode_with_pyav(result["video"])]
    assert times_s == pytest.approx(expected_s, abs=1e-3)
    with av.open(result["video"]) as file:
        assert expected_s[-1] < file.duration / av.time_base < expected_s[-1] + 0.25


def test_unreadable_images_keep_their_interval_in_the_overlay(policy, tmp_path):
    (directory := tmp_path / "images").mkdir()
    for index in (0, 3):
        cv2.imwrite(str(directory / f"{index}.png"), TEXTURE[:, :128])
    (directory / "1.png").write_bytes(b"not an image")
    (directory / "2.png").symlink_to("missing.png")
    result = predict_source(policy, directory, tmp_path / "out.csv", tmp_path / "out.mp4")
    assert (result["frames"], result["unreadable"]) == (2, 2)
    times_s = [time_s for time_s, _ in decode_with_pyav(result["video"])]
    assert times_s == pytest.approx(np.arange(4) / 15)


@pytest.mark.parametrize("degrees", [0, 90, 180, 270])
@pytest.mark.parametrize("is_mirrored", [False, True])
def test_display_matrix_is_applied(tmp_path, degrees, is_mirrored):
    """As in `ffmpeg -display_rotation -display_hflip`: counterclockwise, and then mirrored."""
    path = write_video(
        tmp_path / "video.mp4",
        range(2),
        configure=lambda video: video.set_display_rotation(degrees, hflip=is_mirrored),
    )
    for frame, (_, stored) in zip(read_frames(path), decode_with_pyav(path), strict=True):
        rotated = np.rot90(stored, degrees // 90)
        assert np.array_equal(frame.pixels, np.fliplr(rotated) if is_mirrored else rotated)


def test_oblique_display_rotation_is_rejected(tmp_path):
    path = write_video(tmp_path / "v.mp4", range(2), configure=lambda v: v.set_display_rotation(30))
    with pytest.raises(DataError, match="not a multiple of 90°"):
        read_frames(path)


def test_non_square_pixels_are_resampled_to_the_display_size(policy, tmp_path):
    def set_aspect_ratio(video):
        video.codec_context.sample_aspect_ratio = Fraction(3, 2)

    path = write_video(tmp_path / "video.mp4", range(2), configure=set_aspect_ratio)
    actual, expected = read_frames(path)[0].pixels, cv2.resize(TEXTURE[:, :128], (192, 48))
    assert np.corrcoef(actual.ravel(), expected.ravel())[0, 1] > 0.9
    with pytest.raises(DataError, match=r"192×48.*sample aspect ratio of 3:2"):
        predict_source(policy, path, tmp_path / "out.csv", None)


@pytest.mark.parametrize(("colorspace", "kr", "kb"), [(1, 0.2126, 0.0722), (6, 0.299, 0.114)])
@pytest.mark.parametrize("is_full_range", [False, True])
@pytest.mark.parametrize("bit_count", [8, 10])
def test_colour_matrix_range_and_depth_are_applied(
    tmp_path, colorspace, kr, kb, is_full_range, bit_count
):
    """The planes follow the closed forms of BT.709 and BT.601."""
    red, green, blue = rgb = np.array([200, 60, 30]) / 255
    luma = kr * red + (1 - kr - kb) * green + kb * blue
    yuv = np.array([luma, (blue - luma) / (2 - 2 * kb), (red - luma) / (2 - 2 * kr)])
    levels = yuv * 255 + (0, 128, 128) if is_full_range else yuv * (219, 224, 224) + (16, 128, 128)
    pixel_format, dtype = ("yuv444p", np.uint8) if bit_count == 8 else ("yuv444p10le", np.uint16)
    frame = av.VideoFrame(128, 48, pixel_format)
    for plane, level in zip(frame.planes, levels * 2 ** (bit_count - 8), strict=True):
        np.frombuffer(plane, dtype)[:] = round(level)
    with av.open(str(tmp_path / "video.mkv"), "w") as file:
        video = file.add_stream("ffv1", RATE_HZ, width=128, height=48, pix_fmt=pixel_format)
        for tagged in (video.codec_context, frame):
            tagged.colorspace, tagged.color_range = colorspace, 1 + is_full_range
        file.mux([*video.encode(frame), *video.encode()])
    assert read_frames(tmp_path / "video.mkv")[0].pixels[9, 9] == pytest.approx(255 * rgb, abs=2)
