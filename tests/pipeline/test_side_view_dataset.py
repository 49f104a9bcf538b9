import pickle
import re
import runpy

import numpy as np
import pytest
import torch
from torch.utils.data import DataLoader, StackDataset, Subset

from drive_il import ConfigError, SideViewDataset, correct_steering, load_policy, side_view
from drive_il.config.loading import read_run_config

NO_AUGMENT = {"flip": False, "photometric": []}


def load_batch(data, count=None):
    views, labels = next(iter(DataLoader(data, count or len(data))))
    return views.numpy(), labels.numpy()


def test_each_label_is_that_of_its_view(dataset):
    side_views = {"mode": "fixed", "offset_m": 0.5, "share": 0.5}
    augment = {"photometric_share": 0}
    data = SideViewDataset(dataset, side_views=side_views, augment=augment, recovery_m=9)
    (views, labels), (frames, steering) = load_batch(data, 200), dataset[:200]
    assert (views.dtype, labels.dtype) == (np.uint8, np.float32)
    match_counts = np.zeros(200, int)
    for sign in (1, -1):
        for offset_m, fraction in ((0, 1 / 4), (0.5, 1 / 8), (-0.5, 1 / 8)):
            expected = side_view(frames[:, :, ::sign], dataset.camera, offset_m)
            is_match = np.abs(views - expected.astype(int)).max(axis=(1, 2, 3)) <= 1
            expected_labels = correct_steering(sign * steering, offset_m, recovery_m=9)
            assert labels[is_match] == pytest.approx(expected_labels[is_match], abs=1e-6)
            assert is_match.mean() == pytest.approx(fraction, abs=0.08)
            match_counts += is_match
    assert (match_counts == 1).all()


@pytest.mark.parametrize("name", ["InvertImg", "ToGray"])
def test_photometric_transforms_change_views_and_not_labels(dataset, name):
    photometric = [{"name": name, "args": {"p": 1}}]
    augment = {"flip": False, "photometric": photometric, "photometric_share": 1}
    view, label = SideViewDataset(dataset, {"side_views.mode": "none"}, augment=augment)[-1]
    frame, steering = dataset[-1]
    expected = 255 - frame if name == "InvertImg" else (frame @ [0.299, 0.587, 0.114])[..., None]
    assert np.abs(view - expected.astype(float)).max() < 1
    assert label == pytest.approx(steering)


def test_the_split_holds_out_tracks_and_does_not_augment_them(dataset):
    training, validation = (SideViewDataset(dataset.path, split=s) for s in ("train", "validation"))
    assert sorted([*training.indices, *validation.indices]) == list(range(len(dataset)))
    tracks = dataset.labels["track"]
    assert not set(tracks[training.indices]) & set(tracks[validation.indices])
    for actual, expected in zip(load_batch(validation), dataset[validation.indices], strict=True):
        assert np.array_equal(actual, expected)
    with pytest.raises(IndexError):
        validation[len(validation)]
    assert len(SideViewDataset([dataset, dataset.path])) == 2 * len(dataset)


def test_a_recording_has_the_defaults_mask_and_split_of_a_run(recording, recording_run):
    data = SideViewDataset(recording, split="train", network={"shrink": 2})
    policy, frames = load_policy(recording_run), torch.from_numpy(recording.frames(slice(4)))
    assert data.recovery_m == read_run_config(recording_run)["recovery_m"] == 16
    assert data[0][0].shape == data.camera.frame_shape == (40, 80, 3)
    assert torch.equal(data.create_preprocessor()(frames), policy.window(frames))
    assert set(recording.labels["image"][data.indices]) == set(policy.trained_on.tolist())


def test_only_training_labels_are_smoothed(recording):
    settings = {"side_views.mode": "none", "augment": NO_AUGMENT}
    for split, is_smoothed in (("train", True), ("validation", False)):
        data = SideViewDataset(recording, settings, split=split)
        error = np.abs(load_batch(data)[1] - recording.steering[data.indices]).max()
        assert (error > 0.01) == is_smoothed


def test_frame_history_gives_stacks(dataset):
    for split in ("train", "validation"):
        view, _ = SideViewDataset(dataset, split=split, network={"frames": 3})[-1]
        assert view.shape == (3, 48, 128, 3)


def load_epochs(data, seed, **options):
    """Return the (epochs, batches, batch size) labels of one item, so that only its view varies."""
    torch.manual_seed(seed)
    loader = DataLoader(Subset(data, [0] * 16), 4, **options)
    return torch.stack([torch.stack([labels for _, labels in loader]) for _ in range(2)])


@pytest.mark.filterwarnings("ignore:.*(use of fork|worker processes)")
@pytest.mark.parametrize(("worker_count", "is_persistent"), [(0, False), (2, False), (2, True)])
def test_views_differ_by_epoch_and_worker_and_follow_the_seed(dataset, worker_count, is_persistent):
    data = SideViewDataset(dataset, side_views={"share": 1})
    options = {"num_workers": worker_count, "persistent_workers": is_persistent}
    options["multiprocessing_context"] = "fork" if worker_count else None
    first, repeated, other = (load_epochs(data, seed, **options) for seed in (0, 0, 1))
    assert torch.equal(first, repeated)
    assert len(torch.cat([first, other]).unique()) == 2 * first.numel()


@pytest.mark.filterwarnings("ignore:.*use of fork")
def test_a_spawned_worker_gives_the_items_of_a_forked_one(dataset, recording):
    """forkserver pickles a dataset as spawn does."""
    sources = dataset, recording, SideViewDataset(dataset), SideViewDataset(recording)
    data, batches = StackDataset(*(Subset(source, range(8)) for source in sources)), []
    assert len(pickle.dumps(data)) < 100_000
    for method in ("fork", "spawn"):
        torch.manual_seed(0)
        batches += DataLoader(data, 8, num_workers=1, multiprocessing_context=method)
    torch.testing.assert_close(*batches, rtol=0, atol=0)


def test_a_loader_calls_the_getitem_of_a_subclass(dataset):
    class CroppedViews(SideViewDataset):
        def __getitem__(self, index):
            view, label = super().__getitem__(index)
            return view[:10], label

    assert load_batch(CroppedViews(dataset), 2)[0].shape == (2, 10, 128, 3)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"split": "val"}, "unknown split 'val'; choose from train, validation"),
        ({"seed": 0}, "call torch.manual_seed"),
        ({"train": {"steps": 5}}, "no setting 'train.steps'; choose from side_views, augment"),
        ({"side_views": {"offset": 1}}, "did you mean offset_m"),
        ({"side_views": {"mode": "recorded"}}, "has no side cameras"),
        ({"augment": {"photometric": [{"name": "Rotate"}]}}, "is not photometric"),
        ({"dataset": []}, "non-empty list"),
        ({"dataset": Subset([], [])}, "wrap the SideViewDataset in a Subset"),
    ],
)
def test_invalid_arguments_are_rejected(dataset, arguments, message):
    with pytest.raises(ConfigError, match=message):
        SideViewDataset(**{"dataset": dataset} | arguments)


def test_the_example_loop_learns_and_is_scored(dataset, repository_root, capsys):
    example = runpy.run_path(repository_root / "examples/pytorch_loop.py")
    score = example["train_and_evaluate"](dataset.path, epoch_count=6, km=0.5)
    errors = [float(error) for error in re.findall(r"error (\S+)", capsys.readouterr().out)]
    held_out = dataset.steering[SideViewDataset(dataset, split="validation").indices]
    assert errors[-1] < 0.7 * np.abs(held_out).mean()  # the error of steering straight
    assert 0.5 <= score["km"] < 0.55  # each car drives a whole number of steps
