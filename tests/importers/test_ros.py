from types import SimpleNamespace

import cv2
import numpy as np
import pytest
from rosbags import rosbag1, rosbag2
from rosbags.typesys import Stores, get_types_from_msg, get_typestore

from drive_il.data.images import decode_image
from drive_il.deployment.sources import open_source
from drive_il.importers.ros_images import encode_image_message
from drive_il.runtime.errors import ConfigError, DataError

CAR_TYPE = "car_msgs/msg/Command"


def write_bag(path, topics, delay_ns=3_000_000):
    """Write six messages on each topic, 0.1 s apart. `topics` maps a name to a kind of message."""
    is_ros1 = path.suffix == ".bag"
    store = get_typestore(Stores.ROS1_NOETIC if is_ros1 else Stores.ROS2_HUMBLE)
    store.register(get_types_from_msg("float32 steering_angle\nfloat32 speed", CAR_TYPE))
    types = {name.rpartition("/")[2]: kind for name, kind in store.types.items()}

    def create_message(topic, kind, n):
        header = types["Header"](
            *[0] * is_ros1, store.types["builtin_interfaces/msg/Time"](0, 0), ""
        )
        pixels = np.full((32, 48, 3), (0, 100, 5 * (n + 10 * ("left" in topic))), np.uint8)
        vector = types["Vector3"]
        return {
            "raw": lambda: types["Image"](header, 32, 48, "bgr8", 0, 144, pixels.ravel()),
            "png": lambda: types["CompressedImage"](header, "png", cv2.imencode(".png", pixels)[1]),
            "twist": lambda: types["Twist"](vector(2, 0, 0), vector(0, 0, -n / 100)),
            "car": lambda: types["Command"](-n / 100, 3),
            "float": lambda: types["Float32"](n / 100),
        }[kind]()

    plugin = rosbag2.StoragePlugin.MCAP if "mcap" in path.name else rosbag2.StoragePlugin.SQLITE3
    writer = (
        rosbag1.Writer(path) if is_ros1 else rosbag2.Writer(path, version=9, storage_plugin=plugin)
    )
    serialize = store.serialize_ros1 if is_ros1 else store.serialize_cdr
    with writer:
        for topic, kind in topics.items():
            message_type = create_message(topic, kind, 0).__msgtype__
            connection = writer.add_connection(topic, message_type, typestore=store)
            for n in range(6):
                time_ns = 17 * 10**17 + n * 10**8 + delay_ns * ("Image" not in message_type)
                writer.write(
                    connection, time_ns, serialize(create_message(topic, kind, n), message_type)
                )
    return path


@pytest.mark.parametrize("name", ["drive.bag", "mcap", "sqlite"])
def test_bag_is_imported(import_log, read_image_ids, tmp_path, name):
    topics = {"/cam/image_raw": "raw", "/cam/depth/image_raw": "raw", "/cmd_vel": "twist"}
    write_bag(tmp_path / name, topics)
    dataset = import_log(tmp_path, full_lock=0.1)
    assert read_image_ids(dataset) == list(range(6))
    assert dataset.steering == pytest.approx(np.arange(6) / 10)
    assert dataset.labels["time_s"] == pytest.approx(np.arange(6) / 10)
    assert dataset.labels["speed_mps"].tolist() == [2] * 6


def test_side_cameras_and_a_steering_angle_are_selected(import_log, read_image_ids, tmp_path):
    topics = {f"/{name}_camera/image/compressed": "png" for name in ("left", "center", "right")}
    path = write_bag(tmp_path / "a.bag", topics | {"/cmd_vel": "twist", "/drive": "car"})
    dataset = import_log(path, full_lock=1, side_cameras_m=0.5, camera={"height_m": 1})
    assert read_image_ids(dataset, "left") == list(range(10, 16))
    assert read_image_ids(dataset) == pytest.approx(dataset.steering * 100)
    assert dataset.labels["speed_mps"].tolist() == [3] * 6


def test_ambiguous_topics_need_options(import_ids, tmp_path):
    path = write_bag(tmp_path / "a.bag", {"/a/image": "png", "/b/image": "png", "/servo": "float"})
    with pytest.raises(ConfigError, match="among /a/image, /b/image; give --image-topic"):
        import_ids(path)
    with pytest.raises(ConfigError, match=r"/servo \(Float32\); give --steering-topic"):
        import_ids(path, image_topic="/b/image")
    options = {"image_topic": "/b/image", "steering_topic": "/servo"}
    with pytest.raises(ConfigError, match="give --positive"):
        import_ids(path, positive=None, **options)
    assert import_ids(path, **options) == list(range(6))


def test_frames_before_the_first_command_are_skipped(import_log, read_image_ids, tmp_path):
    path = write_bag(tmp_path / "a.bag", {"/image": "png", "/drive": "car"}, delay_ns=2 * 10**8)
    dataset = import_log(path, full_lock=0.01 * 4)
    assert (read_image_ids(dataset), dataset.log.skipped) == (
        [2, 3, 4, 5],
        {"frames without steering": 2},
    )
    assert dataset.steering == pytest.approx([0, 0.25, 0.5, 0.75])


def test_predict_needs_no_steering_topic(tmp_path):
    with open_source(write_bag(tmp_path / "a.bag", {"/image": "png"})) as source:
        assert [frame.pixels[0, 0, 0] for frame in source.frames] == list(range(0, 30, 5))


@pytest.mark.parametrize("name", ["drive.bag", "mcap", "sqlite"])
def test_truncated_bag_is_rejected(import_ids, tmp_path, name):
    write_bag(tmp_path / name, {"/image": "raw", "/drive": "car"})
    file = max(tmp_path.rglob("*.*"), key=lambda path: path.stat().st_size)
    file.write_bytes(file.read_bytes()[:9000])
    with pytest.raises(DataError, match="not a readable ROS bag"):
        import_ids(tmp_path)


@pytest.mark.parametrize("encoding", ["rgb8", "bgra8", "bayer_rggb8", "bayer_grbg8"])
def test_raw_encoding_keeps_its_colours(encoding):
    values, layout = {"r": 200, "g": 100, "b": 20, "a": 255}, encoding[:-1].rpartition("_")[2]
    cell = np.array([values[channel] for channel in layout], np.uint8)
    rows = np.tile(cell.reshape(2, 2), (4, 4)) if "bayer" in encoding else np.tile(cell, (8, 8))
    padded = np.pad(rows, [(0, 0), (0, 3)])
    fields = {"height": 8, "width": 8, "step": padded.shape[1], "is_bigendian": 0}
    message = SimpleNamespace(encoding=encoding, data=padded.ravel(), **fields)
    assert decode_image(encode_image_message(message, ""))[4, 4].tolist() == [200, 100, 20]
