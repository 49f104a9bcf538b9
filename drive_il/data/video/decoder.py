"""Video decoding that continues after damage, and records which packets it affects."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

import av
import av.logging
from av.container import InputContainer
from av.video import VideoFrame, VideoStream

_AVI_UNKNOWN_FRAME_COUNT = 2**30  # in the header of an AVI that FFmpeg wrote to a pipe
_TS_READ_AHEAD_PACKETS = 3  # buffered by the demuxer and the parser

Log = list[tuple[int, str, str]]  # level, component and text


class PacketIndices(NamedTuple):
    """The `opaque` value of a decoded frame. Indices count video packets in decoding order."""

    keyframe: int  # the latest keyframe at or before `packet`
    packet: int


class VideoDecoder:
    """Decodes one stream. The attributes describe the packets that have been read so far."""

    def __init__(self, file: InputContainer, stream: VideoStream) -> None:
        self._file, self._stream = file, stream
        self.has_complete_index = stream.frames > 0 and "mp4" in file.format.name
        self.damaged_indices: set[int] = set()
        self.timestamps_s: list[float | None] = []  # by packet index
        self.is_truncated = False  # final once `decode_frames` is exhausted
        self._last_suspect_index, self._next_dts = -1, 0
        # Threaded decoders report errors late, for another packet, or not at all.
        stream.codec_context.thread_count = 1
        stream.codec_context.copy_opaque = True

    def decode_frames(self) -> Iterator[VideoFrame]:
        """Yield the frames in presentation order, damaged ones included."""
        keyframe_index = index = 0
        for packet in self._read_packets():
            if packet.is_keyframe:
                keyframe_index = index
            packet.opaque = PacketIndices(keyframe_index, index)
            time_s = None if packet.pts is None else float(packet.pts * self._stream.time_base)
            self.timestamps_s.append(None if packet.is_discard else time_s)
            if packet.is_corrupt:
                self.damaged_indices.add(index)
            yield from self._decode_packet(packet, index)
            index += 1
        if self.is_truncated:
            self.damaged_indices.add(index)
        flushed_frames = self._decode_packet(None, index)
        if self.is_truncated and self._file.format.name == "avi":
            # AVI stores no presentation times, so missing B-frames would shift these frames.
            self.damaged_indices |= {get_packet_indices(frame).packet for frame in flushed_frames}
        yield from flushed_frames

    def is_damaged_between(self, first_index: int, last_index: int) -> bool:
        """Return whether a packet in this inclusive range is damaged."""
        indices = range(first_index, last_index + 1)
        return bool(self.damaged_indices) and not self.damaged_indices.isdisjoint(indices)

    def _decode_packet(self, packet: av.Packet[Any] | None, index: int) -> list[VideoFrame]:
        try:
            frames = self._stream.decode(packet)
        except av.FFmpegError:
            if index not in self.damaged_indices:  # the damage may begin in the preceding packet
                self.damaged_indices |= {index - 1, index}
            return []
        for frame in frames:
            if frame.is_corrupt or frame.decode_error_flags:
                self.damaged_indices.add(get_packet_indices(frame).packet)
        return frames

    def _read_packets(self) -> Iterator[av.Packet[Any]]:
        """Yield the video packets, and record the damage that the demuxer reports."""
        packets, end_s = self._file.demux(), 0.0
        while True:
            # Demuxers skip damaged data and end at a truncation, and report it only in the log.
            with _capture_log() as log:
                try:
                    packet = next(packets, None)
                except av.FFmpegError:
                    packet, self.is_truncated = None, True
            self._record_log(log)
            if packet is None:
                break
            if packet.size:
                self.is_truncated = packet.is_corrupt  # only the last packet's value remains
                end_s = max(end_s, float((packet.pts or 0) * packet.time_base))
                if packet.stream_index == self._stream.index:
                    self._record_transport_gap(packet)
                    yield packet
        self.is_truncated |= self._is_shorter_than_declared(end_s)

    def _record_log(self, log: Log) -> None:
        for level, component, text in log:
            if component != self._file.format.name:
                continue
            if level <= av.logging.ERROR:
                self.is_truncated = True
                if "ended prematurely" not in text:  # the damage begins in the preceding packet
                    self.damaged_indices.add(len(self.timestamps_s) - 1)
            elif text.startswith(f"Continuity check failed for pid {self._stream.id} "):
                self._last_suspect_index = len(self.timestamps_s) + _TS_READ_AHEAD_PACKETS

    def _record_transport_gap(self, packet: av.Packet[Any]) -> None:
        """Detect whole frames lost from MPEG-TS: a continuity error, and then a timestamp gap."""
        index, expected_dts = len(self.timestamps_s), self._next_dts
        if packet.dts is not None and packet.duration:
            self._next_dts = packet.dts + packet.duration
            has_gap = packet.dts - expected_dts > packet.duration / 2
            if has_gap and index <= self._last_suspect_index:
                self.damaged_indices.add(index - 1)

    def _is_shorter_than_declared(self, end_s: float) -> bool:
        """Detect a truncation between packets, for which these demuxers report no error."""
        stream = self._stream
        if self.has_complete_index:
            return len(self.timestamps_s) < sum(entry.size > 0 for entry in stream.index_entries)
        if self._file.format.name == "avi":  # FFmpeg scales the duration by the bytes present
            return (stream.duration or 0) < stream.frames < _AVI_UNKNOWN_FRAME_COUNT
        if self._file.format.name == "flv":
            return (self._file.duration or 0) / av.time_base > end_s + 1
        return False


def get_packet_indices(frame: VideoFrame) -> PacketIndices:
    """Return the indices that `VideoDecoder` attached to `frame`."""
    assert isinstance(frame.opaque, PacketIndices)
    return frame.opaque


@contextmanager
def _capture_log() -> Iterator[Log]:
    """Yield the list that receives FFmpeg's log messages."""
    level, skip_repeated = av.logging.get_level(), av.logging.get_skip_repeated()
    av.logging.set_level(av.logging.DEBUG)  # the level of MPEG-TS continuity errors
    av.logging.set_skip_repeated(False)
    try:
        with av.logging.Capture(local=False) as log:  # other threads' would reach `logging`
            yield log
    finally:
        av.logging.set_level(level)
        av.logging.set_skip_repeated(skip_repeated)
