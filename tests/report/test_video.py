import av
import numpy as np


def test_video_is_browser_compatible_and_every_panel_changes(simulated_run):
    with av.open(str(simulated_run / "drive.mp4")) as container:
        stream = container.streams.video[0]
        codec = stream.codec_context
        assert (codec.name, codec.pix_fmt, stream.average_rate) == ("h264", "yuv420p", 10)
        frames = [frame.to_ndarray(format="rgb24") for frame in container.decode(stream)]
    assert len(frames) == 10
    changed = np.abs(frames[-1].astype(int) - frames[0]) > 40
    assert all(panel.any() for panel in (changed[:288], changed[288:, :256], changed[288:, 256:]))
    content = (simulated_run / "drive.mp4").read_bytes()
    assert content.index(b"moov") < content.index(b"mdat")  # the index precedes the frames
