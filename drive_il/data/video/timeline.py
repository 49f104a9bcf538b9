"""A video's timeline: a timestamp for every frame, including the damaged and the missing."""

import heapq
import re
from collections import deque
from collections.abc import Iterator
from itertools import chain, repeat
from statistics import fmean

import av
import numpy as np
from av.container import InputContainer
from av.video import VideoFrame, VideoStream

from drive_il.data.video.decoder import VideoDecoder, get_packet_indices

Entry = tuple[float, VideoFrame | None]  # seconds, and None for an unreadable frame

_MAX_REORDERED_FRAMES = 16  # H.264's and HEVC's limit
_MAX_GAP_S = 24 * 3600  # a longer gap comes from a placeholder or a corrupt value in the file
_FORMATS_WITHOUT_PTS = ("avi", "asf")  # their timestamps are in decoding order


def read_timeline(file: InputContainer, stream: VideoStream, rate_hz: float) -> Iterator[Entry]:
    """Yield an entry per frame, in presentation order, with timestamps that increase from 0.

    A frame is unreadable if it is missing, is damaged, or may be predicted from such a frame.
    A timestamp gap counts as missing frames only next to damage: elsewhere it is a variable
    frame rate. `rate_hz` is the nominal frame rate, used until intervals have been measured.
    """
    origin_s = None
    for time_s, frame in _fill_gaps(file, stream, rate_hz):
        origin_s = time_s if origin_s is None else origin_s
        yield time_s - origin_s, frame


def _fill_gaps(file: InputContainer, stream: VideoStream, rate_hz: float) -> Iterator[Entry]:
    decoder, period_s = VideoDecoder(file, stream), 1 / rate_hz
    intervals_s: deque[float] = deque(maxlen=30)
    last_s = float((stream.start_time or 0) * stream.time_base) - period_s
    last_index, entry_count, is_damaged, shift_s = 0, 0, False, 0.0
    for timestamp_s, frame in _delay_frames(decoder, file.format.name in _FORMATS_WITHOUT_PTS):
        keyframe_index, index = get_packet_indices(frame)
        if timestamp_s is None:  # an elementary stream
            timestamp_s = last_s + (float(frame.duration * stream.time_base) or period_s) - shift_s
        if entry_count and timestamp_s + shift_s <= last_s:  # concatenated recordings
            shift_s = last_s + period_s - timestamp_s
        time_s = timestamp_s + shift_s

        if is_damaged or decoder.is_damaged_between(last_index, index + _MAX_REORDERED_FRAMES):
            if decoder.has_complete_index and not decoder.is_truncated:
                missing_s = _find_packet_timestamps(decoder, last_index, last_s, time_s)
            else:
                missing_count = _count_missing_frames(time_s - last_s, period_s)
                missing_s = np.linspace(last_s, time_s, missing_count + 2)[1:-1].tolist()
            yield from zip(missing_s, repeat(None))
            entry_count += len(missing_s)
        elif entry_count:
            intervals_s.append(time_s - last_s)
            period_s = fmean(intervals_s)

        is_damaged = is_damaged and not frame.key_frame
        is_damaged = is_damaged or decoder.is_damaged_between(keyframe_index, index)
        yield time_s, None if is_damaged else frame
        last_s, last_index, entry_count = time_s, index, entry_count + 1

    has_damaged_end = any(index >= last_index for index in decoder.damaged_indices)
    end_s = _get_declared_end_s(file, stream) if has_damaged_end else None
    if decoder.has_complete_index and decoder.damaged_indices:
        missing_count = sum(not entry.is_discard for entry in stream.index_entries) - entry_count
    elif end_s and end_s - last_s < _MAX_GAP_S:
        missing_count = _count_missing_frames(end_s - last_s, period_s)
    else:
        missing_count = int(has_damaged_end and not is_damaged)  # a lower bound
    yield from ((last_s + step * period_s, None) for step in range(1, missing_count + 1))


def _delay_frames(
    decoder: VideoDecoder, sort_timestamps: bool
) -> Iterator[tuple[float | None, VideoFrame]]:
    """Yield each frame with its timestamp, once the frames that it may refer to are decoded."""
    frames: deque[VideoFrame] = deque()
    timestamps_s: list[float] = []
    for decoded in chain(decoder.decode_frames(), repeat(None, _MAX_REORDERED_FRAMES)):
        if decoded is not None:
            frames.append(decoded)
            if sort_timestamps and decoded.time is not None:
                heapq.heappush(timestamps_s, decoded.time)
        if frames and (decoded is None or len(frames) > _MAX_REORDERED_FRAMES):
            frame = frames.popleft()
            yield heapq.heappop(timestamps_s) if timestamps_s else frame.time, frame


def _count_missing_frames(gap_s: float, period_s: float) -> int:
    return max(0, round(gap_s / period_s) - 1) if gap_s < _MAX_GAP_S else 0


def _find_packet_timestamps(
    decoder: VideoDecoder, last_index: int, after_s: float, before_s: float
) -> list[float]:
    """Return the timestamps of the packets that are presented strictly between the two times."""
    recent_s = decoder.timestamps_s[max(0, last_index - _MAX_REORDERED_FRAMES) :]
    return sorted(t for t in recent_s if t is not None and after_s + 1e-6 < t < before_s - 1e-6)


def _get_declared_end_s(file: InputContainer, stream: VideoStream) -> float | None:
    """Return the timestamp at which the header says that the video ends."""
    if file.format.name == "avi":
        # FFmpeg delays the timestamps of a stream with B-frames by one tick.
        return float((stream.frames + stream.codec_context.has_b_frames) * stream.time_base)
    if file.duration_estimation_method != "stream":  # estimated from the remaining data
        return None
    if stream.duration:
        return float(((stream.start_time or 0) + stream.duration) * stream.time_base)
    # Matroska has a tag per stream. The file's duration may be that of a longer audio track.
    if tag := re.fullmatch(r"(\d+):(\d+):(\d+\.?\d*)", stream.metadata.get("DURATION", "")):
        hours, minutes, seconds = map(float, tag.groups())
        return 3600 * hours + 60 * minutes + seconds
    return file.duration and file.duration / av.time_base
