import pickle

import cv2
import numpy as np
import pytest
import torch
from torch.utils.data import DataLoader, Subset


def test_items_are_the_stored_frames_and_labels(dataset):
    frames, labels = np.load(dataset.path / "frames.npy"), np.load(dataset.path / "labels.npy")
    for index in (0, -1, np.int64(7), torch.tensor(9), slice(2, 5)):
        frame, steering = dataset[index]
        assert np.array_equal(frame, frames[index])
        assert np.array_equal(steering, labels["steering"][index])
        assert (frame.dtype, steering.dtype) == (np.uint8, np.float32)
    for index in (len(dataset), -len(dataset) - 1, 0.5):
        with pytest.raises(IndexError):
            dataset[index]


def test_a_recording_batch_is_its_image_files(recording, udacity_log, two_threads):
    paths, rows = sorted(udacity_log.glob("IMG/center_*")), [5, -1, 0, 5, 17]
    frames, steering = next(iter(DataLoader(Subset(recording, rows), batch_size=5)))
    assert np.array_equal(frames, [cv2.imread(paths[row])[..., ::-1] for row in rows])
    assert np.array_equal(frames[4], recording[17][0])
    assert torch.equal(steering, torch.from_numpy(recording.steering[rows]))
    assert len(list(recording)) == len(paths)


def test_datasets_are_pickled_as_paths(dataset, recording):
    for data in (dataset, recording):
        assert len(content := pickle.dumps(data)) < 500
        assert np.array_equal(pickle.loads(content)[3][0], data[3][0])
