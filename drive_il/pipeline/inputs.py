"""The user's files that settings name: tracks and code."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

from drive_il.config import user_code
from drive_il.config.loading import flatten_layers
from drive_il.config.settings import Settings
from drive_il.data.dataset import open_dataset
from drive_il.pipeline.fingerprints.user_code import Fingerprint, UserCode
from drive_il.sim.tracks.catalog import is_path
from drive_il.storage.job import Job
from drive_il.storage.package import hash_file
from drive_il.storage.run_config import POLICY_FILE


def create_job(kind: str, settings: Settings, user_code: UserCode) -> Job:
    """Return the settings and input digests that a resumed job must match."""
    settings = make_paths_absolute(settings)
    fingerprint = fingerprint_inputs(settings, user_code)
    inputs = {str(path): digest for path, digest in fingerprint.files.items()} | fingerprint.values
    inputs |= {path: open_dataset(path).compute_digest() for path in settings.data}
    written_files = [str(path) for path in fingerprint.written_files]
    return Job(kind, flatten_layers(settings.model_dump(mode="json")), inputs, written_files)


def fingerprint_inputs(settings: Settings, user_code: UserCode) -> Fingerprint:
    """Hash all inputs but datasets: the user's code, track files, and policies to start from."""
    runs = [Path(run) for run in (settings.policy, settings.init) if run]
    paths = [
        *_list_track_files(settings),
        *(run / POLICY_FILE if run.is_dir() else run for run in runs),
    ]
    fingerprint = user_code.compute_fingerprint()
    return fingerprint._replace(files=fingerprint.files | {path: hash_file(path) for path in paths})


def make_paths_absolute(settings: Settings) -> Settings:
    """Return `settings` with paths that are valid in any working directory."""

    def resolve_path(path: str | Path) -> Path:
        return Path(path).expanduser().resolve()

    resolved = {
        "data": tuple(str(resolve_path(path)) for path in settings.data),
        "policy": settings.policy and str(resolve_path(settings.policy)),
        "init": settings.init and str(resolve_path(settings.init)),
    }
    return map_paths(settings, resolve_path).model_copy(update=resolved)


def map_paths(settings: Settings, convert: Callable[[Path], Path]) -> Settings:
    """Return `settings` with `convert` applied to the paths of track files and user code."""

    def map_tracks(section: Any) -> Any:
        names = (str(convert(Path(name))) if is_path(name) else name for name in section.tracks)
        return section.model_copy(update={"tracks": tuple(names)})

    def map_source(source: user_code.Source) -> user_code.Source:
        module, _, name = user_code.get_source_name(source).rpartition(":")
        return f"{convert(Path(module))}:{name}" if module.endswith(".py") else source

    backbone = map_source(settings.network.backbone)
    return settings.model_copy(
        update={
            "env": settings.env and map_source(settings.env),
            "expert": map_source(settings.expert),
            "network": settings.network.model_copy(update={"backbone": backbone}),
            "train": settings.train.model_copy(update={"loss": map_source(settings.train.loss)}),
            "sim": map_tracks(settings.sim),
            "eval": map_tracks(settings.eval),
        }
    )


def _list_track_files(settings: Settings) -> list[Path]:
    return [Path(name) for name in (*settings.sim.tracks, *settings.eval.tracks) if is_path(name)]
