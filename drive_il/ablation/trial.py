"""A trial: one arm with one seed. Its inputs and outputs are picklable, so it runs anywhere."""

import hashlib
import json
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, NamedTuple

from drive_il.ablation.trial_files import TrialFiles
from drive_il.ablation.trial_result import TrialResult
from drive_il.config.settings import Settings
from drive_il.config.study import Horizon
from drive_il.data.dataset import open_dataset
from drive_il.envs.user_env import UserEnv, open_env
from drive_il.pipeline.checks import PreparedRun, prepare_run
from drive_il.pipeline.fingerprints.user_code import Fingerprint, UserCode
from drive_il.pipeline.inputs import fingerprint_inputs, make_paths_absolute, map_paths
from drive_il.runtime.errors import DataError
from drive_il.storage.package import Package, get_package

_UNHASHED_SETTINGS = {
    "device": True,
    "cuda_kernels": True,
    "threads": True,
    "eval": {"video_s", "diagnosis_frames"},
}


class MissingRecordingError(DataError):
    """No dataset on this machine has the `digest` that `path` had when the study started."""

    def __init__(self, path: Path, digest: str) -> None:
        super().__init__(f"{path} is missing, or has changed since the study started")
        self.path, self.digest = path, digest

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.path, self.digest)


@dataclass(frozen=True)
class Trial:
    """Everything that a worker needs to run one trial, except the recordings' content."""

    settings: Settings  # with the client's absolute paths
    files: TrialFiles
    horizon: Horizon | None
    recordings: list[str]  # the digest of each of `settings.data`
    package: Package = field(default_factory=get_package)

    @classmethod
    def from_settings(cls, settings: Settings, horizon: Horizon | None) -> "Trial":
        """Run the preflight checks, which raise `InputError`, and pack the files that they read."""
        on_cpu = settings.model_copy(update={"device": "cpu"})  # only the workers may have GPUs
        with UserCode(settings.code) as user_code, open_env(settings.env) as env:
            files = TrialFiles.pack(prepare_trial(on_cpu, user_code, env)[1])
        digests = [open_dataset(path).compute_digest() for path in settings.data]
        return cls(make_paths_absolute(settings), files, horizon, digests)

    def copy_with(self, **settings: Any) -> "Trial":
        """Return a copy with these top-level settings replaced, without validation."""
        return replace(self, settings=self.settings.model_copy(update=settings))

    @property
    def name(self) -> str:
        """The seed and a hash of every input's content. Paths and the arm's name are not hashed."""
        fingerprint, get_name = self.files.fingerprint, self.files.get_portable_name
        portable = map_paths(self.settings, lambda path: Path(get_name(path)))
        content = [
            portable.model_dump(mode="json", exclude=_UNHASHED_SETTINGS | {"data": True}),  # type: ignore[arg-type]
            {get_name(path): digest for path, digest in fingerprint.files.items()},
            fingerprint.values,
            self.horizon and self.horizon.model_dump(),
            self.recordings,
            self.package,
        ]
        digest = hashlib.sha256(json.dumps(content, sort_keys=True).encode()).hexdigest()
        return f"seed-{self.settings.seed}-{digest[:16]}"


class TrialOutput(NamedTuple):
    """What a worker returns to the client."""

    result: TrialResult
    files: dict[Path, bytes]  # the policy and the logs, relative to the run's directory


def prepare_trial(
    settings: Settings, user_code: UserCode, env: UserEnv | None
) -> tuple[PreparedRun, Fingerprint]:
    """Run the preflight checks, and fingerprint the files that they read."""
    with user_code.trace_files():
        run = prepare_run(settings, expert_drives_evaluation=True, env=env)
    return run, fingerprint_inputs(make_paths_absolute(settings), user_code)
