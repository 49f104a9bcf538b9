"""The benchmark's workloads and their cases. It does not import torch."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

from drive_il.config.conditions import Conditions
from drive_il.config.loading import Layer, build_settings
from drive_il.config.settings import Settings

SUITES = ("standard", "hard")
BATCH_SIZES = (1, 64, 1024)
SIDE_VIEW_BATCH_SIZES = (1, 64, 256, 1024)
ROLLOUT_CARS, ROLLOUT_STEPS = 4096, 200
FRAME_SIZES = ((128, 48), (200, 66), (320, 160))
TRAINING_STEPS = {"small": 1000, "medium": 400, "pilotnet": 60, "resnet18": 30}
EVALUATE_KM = (4, 100)  # one small fleet, and two that our policy drives in parallel
LOG_ROWS = (500, 8000)
FLEET_FRAMES = 24_000  # at the first frame size

# A timer runs the workload once and returns seconds per unit. Ours is first, then the baselines.
Timers = Mapping[str, Callable[[], float]]


class Case(NamedTuple):
    """One row of the benchmark."""

    label: str
    settings: Settings
    amount: int  # of frames, steps, metres or rows
    batch_size: int = 1
    source: Path | None = None  # the user's log, for `import`
    is_slow: bool = False  # it is timed once, without repeats
    driver: str = "expert"  # or policy, for `rollout`


class Workload(NamedTuple):
    """One choice of `bench --only`."""

    prepare: str  # module:function, from a case and a scratch directory to its `Timers`
    unit: str
    list_cases: Callable[[Layer], Iterator[Case]]
    warmup_amount: int = 0  # of an untimed run before a slow case, which loads the kernels


def _create_case(base: Layer, label: str, overrides: Layer, amount: int, **fields: Any) -> Case:
    """A case uses its suite unmodified, whatever conditions the user's config sets."""
    resets = {"sim.conditions": Conditions(), "eval.conditions": Conditions(), "eval.suite": None}
    return Case(label, build_settings(base, resets, overrides), amount, **fields)


def _iterate_sizes() -> Iterator[tuple[str, Layer, float]]:
    """Yield each frame size's label, its settings, and its pixel count over that of the first."""
    for width, height in FRAME_SIZES:
        pixel_ratio = width * height / (FRAME_SIZES[0][0] * FRAME_SIZES[0][1])
        yield f"{width}×{height}", {"camera.width": width, "camera.height": height}, pixel_ratio


def _list_fleet_cases(min_steps: int, base: Layer) -> Iterator[Case]:
    """Every car count at the first frame size, and every frame size at the second car count."""
    default_cars = build_settings(base).sim.cars
    for suite in SUITES:
        for index, (size, camera, pixel_ratio) in enumerate(_iterate_sizes()):
            for cars in BATCH_SIZES[1:2] if index else sorted({*BATCH_SIZES, default_cars}):
                frames = round(FLEET_FRAMES / pixel_ratio / (24 if cars == 1 else 1))
                label, amount = f"{suite}, {size}, {cars:,} at once", max(frames, cars * min_steps)
                overrides = {**camera, "sim.suite": suite, "sim.cars": cars}
                is_slow = cars != default_cars or index > 0
                yield _create_case(base, label, overrides, amount, is_slow=is_slow)


def _list_eval_cases(base: Layer) -> Iterator[Case]:
    """A load is a car count and a distance in km. Episodes are 500 m long, unless there are few."""
    loads = ((1, 1), (8, 4), (128, 128), (1024, 512)), ((64, 32),), ((16, 8),)
    for suite in SUITES:
        for (size, camera, _), size_loads in zip(_iterate_sizes(), loads, strict=True):
            for cars, km in size_loads:
                overrides = {**camera, "sim.suite": suite, "sim.cars": cars}
                label = f"{suite}, {size}, {cars:,} at once, {km} km"
                yield _create_case(base, label, overrides, 1000 * km, is_slow=True)


def _list_evaluate_cases(base: Layer) -> Iterator[Case]:
    return (_create_case(base, f"{km} km", {}, 1000 * km) for km in EVALUATE_KM)


def _list_env_cases(base: Layer) -> Iterator[Case]:
    for suite in SUITES:
        for size, camera, _ in _iterate_sizes():
            yield _create_case(base, f"{suite}, {size}", {**camera, "sim.suite": suite}, 500)


def _list_batch_cases(batch_sizes: Sequence[int], base: Layer) -> Iterator[Case]:
    for size, camera, pixel_ratio in _iterate_sizes():
        for count in batch_sizes:
            amount = round(8000 / pixel_ratio / (8 if count == 1 else 1))
            yield _create_case(base, f"{size}, {count:,} at once", camera, amount, batch_size=count)


def _list_rollout_cases(base: Layer) -> Iterator[Case]:
    size, camera, _ = next(_iterate_sizes())
    for suite in SUITES:
        for driver in ("expert", "policy"):
            overrides = {**camera, "sim.suite": suite, "sim.cars": ROLLOUT_CARS}
            label = f"{suite}, {size}, {ROLLOUT_CARS:,} at once, {driver}"
            yield _create_case(base, label, overrides, ROLLOUT_CARS * ROLLOUT_STEPS, driver=driver)


def _list_train_cases(base: Layer) -> Iterator[Case]:
    for index, (size, camera, pixel_ratio) in enumerate(_iterate_sizes()):
        for backbone in ("small",) if index else TRAINING_STEPS:
            steps = round(TRAINING_STEPS[backbone] / pixel_ratio)
            overrides = {**camera, "network.backbone": backbone}
            is_slow = index > 0 or backbone != "small"
            yield _create_case(base, f"{backbone}, {size}", overrides, steps, is_slow=is_slow)


def _list_suite_cases(amount: int, base: Layer) -> Iterator[Case]:
    return (_create_case(base, suite, {"sim.suite": suite}, amount) for suite in SUITES)


def _list_import_cases(base: Layer) -> Iterator[Case]:
    return (_create_case(base, f"{n:,} rows", {}, n, is_slow=n > LOG_ROWS[0]) for n in LOG_ROWS)


_list_make_vec_cases = partial(_list_fleet_cases, 10)
_list_collect_cases = partial(_list_fleet_cases, 200)
_list_side_view_cases = partial(_list_batch_cases, SIDE_VIEW_BATCH_SIZES)

WORKLOADS = {
    "env": Workload("simulation:prepare_env", "frames/s", _list_env_cases),
    "make_vec": Workload("simulation:prepare_make_vec", "frames/s", _list_make_vec_cases, 64),
    "rollout": Workload("rollout:prepare_rollout", "frames/s", _list_rollout_cases),
    "collect": Workload("simulation:prepare_collect", "frames/s", _list_collect_cases, 64),
    "dagger": Workload("simulation:prepare_dagger", "labels/s", partial(_list_suite_cases, 32_000)),
    "eval": Workload("simulation:prepare_eval", "km/s", _list_eval_cases, 100),
    "evaluate": Workload("policy_forms:prepare_evaluate", "s", _list_evaluate_cases),
    "side_view": Workload("inference:prepare_side_view", "frames/s", _list_side_view_cases),
    "steer": Workload(
        "inference:prepare_steer", "frames/s", partial(_list_batch_cases, BATCH_SIZES)
    ),
    "train": Workload("training:prepare_train", "frames/s", _list_train_cases, 8),
    "import": Workload("logs:prepare_import", "images/s", _list_import_cases),
    "video": Workload("outputs:prepare_video", "frames/s", partial(_list_suite_cases, 300)),
    "report": Workload("outputs:prepare_report", "reports/s", partial(_list_suite_cases, 1)),
}
PARTS = ("start", "commands", *WORKLOADS)
