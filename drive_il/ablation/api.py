"""`drive_il.ablate`."""

from os import PathLike
from pathlib import Path
from typing import Any

from pydantic import Field

from drive_il.ablation.plan import MAX_JOBS, load_study_plan
from drive_il.config.base import Model
from drive_il.config.loading import Layer
from drive_il.config.study import MAX_SEEDS
from drive_il.runtime.errors import ConfigError
from drive_il.runtime.validation import validate_model


class _Counts(Model):
    seeds: int | None = Field(ge=1, le=MAX_SEEDS)
    jobs: int | None = Field(ge=1, le=MAX_JOBS)


def ablate(
    study: str | PathLike[str] | Layer,
    out: str | PathLike[str],
    *configs: str | PathLike[str] | Layer,
    seeds: int | None = None,
    resume: bool = False,
    jobs: int | None = None,
    scheduler: str | None = None,
    **settings: Any,
) -> dict[str, Any]:
    """Run a study, as `drive-il ablate` does, and return what its `--json` prints.

    A trial that fails does not raise. It is listed under the result's `failed`.

    Args:
        study: A built-in study's name, a study file, or a dict of such a file's content.
        out: A new or empty output directory.
        configs: Each is a name, a YAML file or a dict. They override the study's base.
        seeds: The number of seeds; by default the study's own.
        resume: Run only the trials that `out` lacks.
        jobs: The number of parallel trials; by default as many as the machine fits.
        scheduler: The address of a Dask scheduler, which replaces the local processes.
        settings: They override all `configs`.
    """
    counts = validate_model(_Counts, {"seeds": seeds, "jobs": jobs})
    if jobs and scheduler:
        raise ConfigError("jobs is for local processes, so it excludes scheduler")
    plan = load_study_plan(study, [*configs, settings], counts.seeds)

    from drive_il.ablation.runner import run_study  # slow to import, so after the plan's checks

    return run_study(plan, Path(out).expanduser(), resume, counts.jobs, scheduler)
