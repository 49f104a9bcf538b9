"""Resolve a study file into each arm's settings, at equal budgets. It does not import torch."""

import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from os import PathLike
from pathlib import Path
from typing import Any, NamedTuple

from drive_il.config.base import suggest_name
from drive_il.config.loading import Layer, build_settings, flatten_layers
from drive_il.config.settings import Settings
from drive_il.config.study import Study, read_study
from drive_il.pipeline.api import resolve_settings
from drive_il.runtime.errors import NO_DAGGER_ON_A_RECORDING, ConfigError, DataError, InputError

MAX_JOBS = 1024
_BUDGET_SETTINGS = ("collect.frames", "train.steps")
_SHARED_SETTINGS = ("seed", "device", "cuda_kernels", "threads", "data", "env")
_SIMULATOR_SECTIONS = ("collect", "sim", "expert", "dagger")


class Budget(NamedTuple):
    """The cost of a complete run: cloning and all DAgger rounds."""

    expert_labels: int
    gradient_steps: int


class Contrast(NamedTuple):
    """A paired comparison of `arm` with the baseline `against`."""

    arm: str
    against: str
    differs_in: list[str]  # settings, ignoring the budget's split between cloning and rounds


class StudyPlan(NamedTuple):
    """A study with its settings resolved. Each pair of an arm and a seed is one trial."""

    name: str
    study: Study
    base: Settings
    arms: dict[str, Settings]
    seeds: list[int]
    contrasts: list[Contrast]
    skipped_arms: list[str]  # they need side cameras, which the recording lacks


def load_study_plan(
    source: str | PathLike[str] | Layer,
    configs: Sequence[str | PathLike[str] | Layer],
    seed_count: int | None = None,
) -> StudyPlan:
    """Read a study and the `configs` that override its base, and resolve it."""
    study = read_study(source)
    if seed_count:
        study = study.model_copy(update={"seeds": list(range(seed_count))})
    layers = [c if isinstance(c, Mapping) else study.read_layer(str(c)) for c in configs]
    return plan_study("study" if isinstance(source, Mapping) else Path(source).stem, study, layers)


def plan_study(name: str, study: Study, layers: Sequence[Layer]) -> StudyPlan:
    """Resolve and validate `study`. `layers` override its base, and its arms override them."""
    base, has_side_cameras = _resolve_base(*study.base, *layers)
    if study.needs_data and not base.data:
        raise ConfigError(f"the study {name} needs a recording: give --data DATASET")
    arms = dict[str, Settings]()
    for arm, overrides in study.expand_arms().items():
        with prefix_errors_with_arm(arm):
            arms[arm] = _resolve_arm(base, overrides)
            _require_comparable(arm, arms, base)
    contrasts = _create_contrasts(study, arms)
    skipped = [arm for arm in arms if arms[arm].side_views.needs_cameras and not has_side_cameras]
    if len(skipped) == len(arms):
        raise DataError("every arm needs side cameras, and the recording has none")
    seeds = [build_settings({"seed": base.seed + seed}).seed for seed in study.seeds]
    if len(set(seeds)) < len(seeds):
        raise ConfigError("seeds: a seed is listed twice")
    arms = {arm: settings for arm, settings in arms.items() if arm not in skipped}
    contrasts = [pair for pair in contrasts if {pair.arm, pair.against} <= set(arms)]
    return StudyPlan(name, study, base, arms, seeds, contrasts, skipped)


def compute_budget(settings: Settings) -> Budget:
    """Add up cloning and the rounds. With `dagger.afresh`, each round takes `train.steps`."""
    dagger, steps = settings.dagger, settings.train.steps
    label_count = settings.collect.frames + dagger.rounds * dagger.frames
    return Budget(label_count, steps + dagger.rounds * (steps if dagger.afresh else dagger.steps))


@contextmanager
def prefix_errors_with_arm(arm: str) -> Iterator[None]:
    """Re-raise any `InputError` as the same class, with the arm's name before its message."""
    try:
        yield
    except InputError as error:
        raise type(error)(f"arm {arm!r}: {error}") from None


def _resolve_base(*layers: Layer) -> tuple[Settings, bool]:
    """Return the base settings, and whether their data can have side cameras."""
    if not (base := resolve_settings(*layers)).data:
        return base, True

    from drive_il.data.dataset import open_dataset

    datasets = [open_dataset(path) for path in base.data]
    if not datasets[0].log:
        raise DataError("a study takes a recording as its data; it collects simulated data itself")
    fixed = {"collect.frames": sum(map(len, datasets)), "eval.pushes": 0}
    base = resolve_settings({"dagger.rounds": 0}, *layers, fixed)
    return base, all(dataset.side_cameras_m for dataset in datasets)


def _resolve_arm(base: Settings, layer: Layer) -> Settings:
    """An arm with different rounds keeps the base's budget: cloning gets the remainder."""
    overrides, inherited = flatten_layers(layer), flatten_layers(dict(base))
    if base.data and overrides.get("dagger.rounds", base.dagger.rounds):
        raise ConfigError(NO_DAGGER_ON_A_RECORDING)
    if shared := [setting for setting in _SHARED_SETTINGS if setting in overrides]:
        raise ConfigError(f"{shared[0]} is the same for all arms; set it under `base`")
    for setting in ("dagger.frames", "dagger.steps"):
        overrides[setting] = _apply_multiplier(overrides.get(setting, "1x"), inherited[setting])
    requested = [overrides.pop(setting, "1x") for setting in _BUDGET_SETTINGS]
    dagger, (labels, steps) = build_settings(inherited, overrides).dagger, compute_budget(base)
    remainders = base.collect.frames, base.train.steps
    if (dagger.rounds, dagger.afresh) != (base.dagger.rounds, base.dagger.afresh):
        remainders = (
            labels - dagger.rounds * dagger.frames,
            steps // (1 + dagger.rounds) if dagger.afresh else steps - dagger.rounds * dagger.steps,
        )
    for setting, value, remainder in zip(_BUDGET_SETTINGS, requested, remainders, strict=True):
        overrides[setting] = _apply_multiplier(value, remainder)
        if remainder < 1 and overrides[setting] != value:
            raise ConfigError(
                f"its rounds exhaust the base's {labels:,} labels or {steps:,} steps; "
                f"raise {setting} in the base, or set it in the arm"
            )
    return build_settings(inherited, overrides)


def _apply_multiplier(value: Any, default: int) -> Any:
    """Return 4 * `default` for `4x`, and any value that is not a multiplier unchanged."""
    match = re.fullmatch(r"(\d{1,6}(?:\.\d+)?) ?[xX×]", str(value))
    return round(float(match[1]) * default) if match else value


def _require_comparable(arm: str, arms: Mapping[str, Settings], base: Settings) -> None:
    settings = arms[arm]
    if settings.policy or settings.init:
        raise ConfigError("a study trains from scratch, so it takes no policy or init")
    if settings.train.devices > 1:
        raise ConfigError("a study gives each run one device, so train.devices must be 1")
    if base.data:
        for section in _SIMULATOR_SECTIONS:
            if getattr(settings, section) != getattr(base, section):
                raise ConfigError(f"it changes {section}, which has no effect on a recording")
        if settings.train.validation_share != base.train.validation_share:
            raise ConfigError("all arms share one split, so none may change train.validation_share")
        if not settings.train.validation_share:
            raise ConfigError(
                "a study scores held-out frames, so train.validation_share cannot be 0"
            )
    if _get_evaluation_settings(settings) != _get_evaluation_settings(base):
        raise ConfigError(
            "all arms share one evaluation, so none may change eval or sim.cars; to train one in "
            "another suite, set eval.suite under `base`"
        )
    if (duplicate := next(name for name in arms if arms[name] == settings)) != arm:
        raise ConfigError(f"its settings are those of arm {duplicate!r}")


def _get_evaluation_settings(settings: Settings) -> tuple[Any, ...]:
    return settings.eval, settings.eval_suite, settings.eval_conditions, settings.sim.cars


def _create_contrasts(study: Study, arms: Mapping[str, Settings]) -> list[Contrast]:
    """Return the declared contrasts, or else pair each arm with the most similar earlier one."""
    factors, names = {name: _get_factors(settings) for name, settings in arms.items()}, list(arms)

    def pair_arms(arm: str, against: str) -> Contrast:
        for name in {arm, against} - set(arms):
            hint = suggest_name(name, arms) or f"choose from {', '.join(arms)}"
            raise ConfigError(f"contrasts: there is no arm {name!r}; {hint}")
        changed = [key for key, value in factors[arm].items() if value != factors[against][key]]
        return Contrast(arm, against, changed)

    pairs = {frozenset(pair) for pair in study.contrasts if len(set(pair)) == 2}
    if len(pairs) < len(study.contrasts):
        raise ConfigError("contrasts: each must be a pair of two different arms, listed once")
    return [pair_arms(*pair) for pair in study.contrasts] or [
        min((pair_arms(arm, other) for other in names[:index]), key=lambda c: len(c.differs_in))
        for index, arm in enumerate(names[1:], start=1)
    ]


def _get_factors(settings: Settings) -> dict[str, Any]:
    """Return every setting, with the run's total budget in place of that of cloning."""
    totals = zip(_BUDGET_SETTINGS, compute_budget(settings), strict=True)
    return flatten_layers(dict(settings)) | dict(totals)
