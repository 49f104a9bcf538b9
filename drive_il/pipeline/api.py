"""`drive_il.run` and `drive_il.import_log`, and the resolution of a job's settings."""

from collections.abc import Sequence
from contextlib import closing
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any

from drive_il.config.loading import (
    Layer,
    build_settings,
    flatten_layers,
    read_config,
    read_run_config,
)
from drive_il.config.log import LogOptions
from drive_il.config.settings import Settings
from drive_il.config.user_code import is_user_code
from drive_il.runtime.errors import ConfigError
from drive_il.runtime.validation import validate_model
from drive_il.storage.job import Job, open_job, read_resumed_settings
from drive_il.storage.run_directory import LOG_DIRECTORY

if TYPE_CHECKING:
    from lightning.pytorch.callbacks import Callback
    from lightning.pytorch.loggers import Logger

    from drive_il.data.dataset import Dataset

# Both displace the car, which the contract of a user's env does not provide for.
_UNAVAILABLE_IN_ENV: Layer = {"eval.pushes": 0, "eval.diagnosis_frames": 0}


def run(
    out: str | PathLike[str],
    *configs: str | PathLike[str] | Layer,
    resume: bool = False,
    callbacks: "Callback | Sequence[Callback]" = (),
    logger: "Logger | Sequence[Logger] | bool" = True,
    **settings: Any,
) -> dict[str, Any]:
    """Run the pipeline, as `drive-il run` does, and return the content of `metrics.json`.

    Args:
        out: A new or empty run directory.
        configs: Each is a name, a YAML file or a dict. Later ones override earlier ones.
        resume: Continue the job in `out`, if there is one.
        callbacks: Lightning callbacks, for the `Trainer` of cloning and of each DAgger round.
        logger: Lightning loggers to use besides the TensorBoard and CSV logs; False for no logs.
        settings: They override all `configs`.
    """
    layers = [read_config(str(c)) if isinstance(c, str | PathLike) else c for c in configs]
    return run_layers([], [*layers, settings], Path(out).expanduser(), resume, callbacks, logger)


def import_log(
    source: str | PathLike[str],
    out: str | PathLike[str],
    camera: Layer | None = None,
    resume: bool = False,
    **options: Any,
) -> "Dataset":
    """Import a driving log, as `drive-il import` does, and return the dataset.

    Args:
        source: The log's file, directory or archive.
        out: A new or empty directory for the dataset.
        camera: `Camera` fields that replace the format's defaults.
        resume: Continue the import in `out`, if there is one.
        options: The fields of `LogOptions`, such as `full_lock`.
    """
    source, out = Path(source).expanduser(), Path(out).expanduser()
    arguments = read_resumed_settings(out, "import", resume) | options
    arguments["source"] = str(source.resolve())
    camera = arguments["camera"] = dict(camera or arguments.get("camera", {}))
    fields = {name: value for name, value in arguments.items() if name not in ("source", "camera")}
    log_options = validate_model(LogOptions, fields)

    from drive_il.data.dataset import MANIFEST_FILE, open_dataset
    from drive_il.importers import importer
    from drive_il.importers.log_reader import open_log

    with open_log(source, log_options) as log:
        inputs = {str(log.path.resolve()): log.compute_digest()}
        job = Job("import", arguments | log_options.model_dump(), inputs)
        with open_job(out, job, resume, keep_empty=False):
            if (out / MANIFEST_FILE).exists():
                importer.require_same_images(log, open_dataset(out))
            else:
                importer.import_log(log, out, log_options, camera)
    return open_dataset(out)


def run_layers(
    inherited: Sequence[Layer],
    overrides: Sequence[Layer],
    out: Path,
    resume: bool,
    callbacks: Any = (),
    logger: Any = True,
) -> dict[str, Any]:
    """`run` for layers of settings: `inherited` from an earlier run, and the user's `overrides`."""
    settings = resolve_job_settings("run", inherited, overrides, out, resume)

    from drive_il.pipeline.run import execute_run  # slow to import, so after the settings' checks
    from drive_il.training.trainer import TrainerOptions

    options = TrainerOptions.from_arguments(callbacks, logger, out / LOG_DIRECTORY)
    if not settings.train.validation_share:
        options.require_no_validation_monitor()
    return execute_run(settings, out, resume, options)


def resolve_job_settings(
    kind: str, inherited: Sequence[Layer], overrides: Sequence[Layer], out: Path, resume: bool
) -> Settings:
    """Merge `inherited`, the stored settings of a resumed job, and `overrides`, in that order."""
    earlier = [*inherited, read_resumed_settings(out, kind, resume)]
    overridden = flatten_layers(*overrides)
    for setting, source in build_settings(*earlier).code.items():
        if is_user_code(source) and setting not in overridden:  # a run directory is untrusted
            raise ConfigError(
                f"the earlier run was made with {setting} {source!r}; "
                f"to run that code, name it with --{setting}"
            )
    return resolve_settings(*earlier, *overrides)


def resolve_settings(*layers: Layer) -> Settings:
    """Merge `layers` over the defaults that `derive_defaults` gives."""
    settings = build_settings(derive_defaults(*layers), *layers)
    return build_settings(dict(settings), _UNAVAILABLE_IN_ENV) if settings.env else settings


def derive_defaults(*layers: Layer) -> dict[str, Any]:
    """Return the defaults that follow from the `data`, `env` and `init` settings in `layers`."""
    overrides = flatten_layers(*layers)
    sources = build_settings(
        {name: overrides[name] for name in ("data", "env", "init") if name in overrides}
    )
    defaults: dict[str, Any] = {}
    if sources.env:
        from drive_il.envs.user_env import UserEnv
        from drive_il.pipeline.defaults import derive_env_defaults
        from drive_il.pipeline.fingerprints.user_code import UserCode

        with UserCode(sources.code), closing(UserEnv(sources.env, needs_labels=False)) as env:
            defaults = derive_env_defaults(env.description.camera, env.description.car)
    if sources.data:
        from drive_il.data.dataset import open_dataset
        from drive_il.pipeline.defaults import derive_data_defaults

        defaults |= derive_data_defaults([open_dataset(path) for path in sources.data])
    if sources.init and not Path(sources.init).is_file():
        earlier = build_settings(read_run_config(Path(sources.init)))
        network = earlier.network.model_dump()
        if is_user_code(network["backbone"]):  # a run never chooses code to run
            del network["backbone"]
        camera = defaults.get("camera") or build_settings(*layers).camera
        if earlier.camera.frame_shape != camera.frame_shape:
            del network["shrink"]
        defaults |= {f"network.{name}": value for name, value in network.items()}
    return defaults
