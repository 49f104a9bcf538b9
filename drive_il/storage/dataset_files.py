"""The names of a dataset's files."""

MANIFEST_FILE, LABELS_FILE, CHECKSUMS_FILE = "dataset.json", "labels.npy", "checksums.npy"
FRAME_FILES = {"centre": "frames.npy", "left": "left.npy", "right": "right.npy"}
IMAGES_FILE, SPANS_FILE, SIGNATURES_FILE = "images.npy", "spans.npy", "signatures.npy"
THROTTLE_FILE = "throttle.npy"
HISTORY_DIRECTORY = "history"  # a dataset of the unlabelled past frames, for `network.frames`
# Every file that a dataset of any format may have. Deleting in this order invalidates it first.
DATASET_FILES = (
    *(MANIFEST_FILE, LABELS_FILE, CHECKSUMS_FILE, SIGNATURES_FILE),
    *(*FRAME_FILES.values(), IMAGES_FILE, SPANS_FILE, THROTTLE_FILE),
)
