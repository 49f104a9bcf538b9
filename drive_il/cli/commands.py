"""One handler for each command.

Modules that load torch are imported after the settings are validated, so that a typo fails fast.
"""

from argparse import Namespace
from collections.abc import Callable
from importlib.util import find_spec

from drive_il.ablation.plan import load_study_plan
from drive_il.bench.benchmark import run_benchmark
from drive_il.cli import display
from drive_il.cli.arguments import CommandResult, read_layers, read_options, select_png_path
from drive_il.cli.drive_command import handle_drive
from drive_il.cli.eval_command import handle_eval
from drive_il.cli.policy_commands import handle_export, handle_predict
from drive_il.config.loading import Layer, build_settings, flatten_layers, read_run_config
from drive_il.config.log import LogOptions
from drive_il.config.sections import DaggerConfig
from drive_il.pipeline.api import import_log, resolve_job_settings, resolve_settings, run_layers
from drive_il.runtime.errors import NO_DAGGER_ON_A_RECORDING, ConfigError
from drive_il.storage.job import open_job
from drive_il.storage.run_config import JOB_FILE
from drive_il.storage.run_directory import is_trained_on_recording, read_run_datasets

# The settings that `dagger` does not inherit from the run that it starts from.
_DAGGER_RESETS: Layer = {
    "init": None,
    "device": "auto",
    "cuda_kernels": False,
    "threads": None,
    "train.devices": 1,
}


def handle_run(arguments: Namespace) -> CommandResult:
    """Run every stage of the pipeline."""
    flags = [name for name in ("collect.frames", "collect.noise") if name in arguments.overrides]
    if flags and arguments.overrides.get("data"):
        raise ConfigError(f"--data replaces the demonstrations, so --{flags[0]} has no effect")
    return _run_pipeline(arguments, [], {})


def handle_train(arguments: Namespace) -> CommandResult:
    """Run the pipeline on existing datasets, without DAgger."""
    if not (resolve_settings(*read_layers(arguments)).data or (arguments.out / JOB_FILE).exists()):
        raise ConfigError("train needs --data DATASET; `drive-il collect` or `import` creates one")
    return _run_pipeline(arguments, [], {"dagger.rounds": 0, "policy": None})


def handle_dagger(arguments: Namespace) -> CommandResult:
    """Run the pipeline from the policy, settings and datasets of an earlier run."""
    inherited: list[Layer] = [read_run_config(arguments.policy)]
    layers = read_layers(arguments)
    if is_trained_on_recording(arguments.policy) and "data" not in flatten_layers(*layers):
        raise ConfigError(NO_DAGGER_ON_A_RECORDING)
    if not build_settings(*inherited).dagger.rounds:
        inherited.append({"dagger.rounds": DaggerConfig().rounds})
    inherited += [{"data": read_run_datasets(arguments.policy)}, _DAGGER_RESETS]
    if not build_settings(*inherited, *layers).dagger.rounds:
        raise ConfigError("dagger.rounds is 0, so there is nothing to do; set --dagger.rounds")
    return _run_pipeline(arguments, inherited, {"policy": str(arguments.policy)})


def handle_collect(arguments: Namespace) -> CommandResult:
    """Write a dataset of the expert's demonstrations."""
    directory, resume = arguments.out, arguments.resume
    layers = [*read_layers(arguments), {"data": [], "policy": None, "init": None}]
    settings = resolve_job_settings("collect", [], layers, directory, resume)

    from drive_il.data.dataset import open_dataset
    from drive_il.data.summary import summarize_dataset
    from drive_il.envs.user_env import open_env
    from drive_il.pipeline.demonstrations import collect_demonstrations, prepare_collection
    from drive_il.pipeline.fingerprints.user_code import UserCode
    from drive_il.pipeline.inputs import create_job
    from drive_il.runtime.devices import set_thread_count

    set_thread_count(settings.threads)
    code = {name: source for name, source in settings.code.items() if name in ("env", "expert")}
    with UserCode(code) as user_code, open_env(settings.env) as env:
        with user_code.trace_files():  # the first call of user code may import and open files
            context, expert = prepare_collection(settings, env)
        with open_job(
            directory, create_job("collect", settings, user_code), resume, keep_empty=False
        ):
            stats = collect_demonstrations(context, expert, settings, directory, False)
    summary = summarize_dataset(open_dataset(directory))
    summary["interventions_while_collecting"] = stats.departures
    return summary, display.format_collection(summary)


def handle_import(arguments: Namespace) -> CommandResult:
    """Convert a driving log to a dataset."""
    values = flatten_layers(*read_layers(arguments))
    camera_keys = [key for key in values if key.startswith("camera.")]
    camera = {key.removeprefix("camera."): values.pop(key) for key in camera_keys}
    build_settings(values)  # only to validate them; the importer validates the camera
    options = read_options(arguments, LogOptions)
    dataset = import_log(arguments.source, arguments.out, camera, arguments.resume, **options)

    from drive_il.data.summary import summarize_dataset

    summary = summarize_dataset(dataset)
    return summary, display.format_import(summary)


def handle_inspect(arguments: Namespace) -> CommandResult:
    """Summarize a dataset, and write a contact sheet of its side views."""
    fixed = {"data": str(arguments.dataset), "network.shrink": 1}
    settings = resolve_settings(*read_layers(arguments), fixed)
    path = select_png_path(arguments.out, f"{arguments.dataset.resolve().name}-sheet")

    from drive_il.data.aggregate import AggregatedDataset
    from drive_il.data.dataset import open_dataset
    from drive_il.data.summary import summarize_dataset
    from drive_il.pipeline.contexts import get_augmentation
    from drive_il.report.contact_sheet import plot_contact_sheet
    from drive_il.report.figures import write_png

    dataset, augmentation = open_dataset(arguments.dataset), get_augmentation(settings)
    dataset.compute_digest()  # verifies every frame
    write_png(path, plot_contact_sheet(AggregatedDataset([dataset]), augmentation, rows=6))
    summary = summarize_dataset(dataset) | {"contact_sheet": str(path.resolve())}
    return summary, display.format_inspection(summary)


def handle_ablate(arguments: Namespace) -> CommandResult:
    """Run a study, or list its trials with `--dry-run`."""
    configs = [*arguments.config, arguments.overrides]
    plan = load_study_plan(arguments.study, configs, arguments.seeds)
    if not (arguments.out or arguments.dry_run):
        raise ConfigError("ablate needs --out DIR, or --dry-run")

    from drive_il.ablation.runner import list_runs, run_study

    if arguments.dry_run:
        runs = list_runs(plan, arguments.out, arguments.resume)
        return {"study": plan.name, "runs": runs}, display.format_study_plan(runs)
    summary = run_study(plan, arguments.out, arguments.resume, arguments.jobs, arguments.scheduler)
    return summary, display.format_study(summary, arguments.out)


def handle_worker(arguments: Namespace) -> CommandResult:
    """Serve a Dask scheduler until it closes. The settings describe the trials to expect."""
    settings = build_settings(*read_layers(arguments))
    if not find_spec("distributed"):
        raise ConfigError('worker needs Dask; in a clone: pip install ".[cluster]"')

    from drive_il.ablation.allocation import allocate_workers
    from drive_il.ablation.worker import serve_scheduler

    allocations = allocate_workers(arguments.jobs, [settings])
    serve_scheduler(arguments.address, allocations)
    workers = [allocation._asdict() for allocation in allocations]
    return {"workers": workers}, f"The scheduler at {arguments.address} has closed."


def handle_bench(arguments: Namespace) -> CommandResult:
    """Run the benchmarks."""
    settings = build_settings(*read_layers(arguments))
    result = run_benchmark(settings, arguments.only, arguments.log, arguments.driving)
    return result, display.format_benchmark(result)


def handle_doctor(arguments: Namespace) -> CommandResult:
    """Describe the resources that a job would use, and check a GPU's results against the CPU's."""
    settings = build_settings(*read_layers(arguments))

    from drive_il.cli.doctor import check_device, inspect_machine
    from drive_il.runtime.devices import select_device

    machine = inspect_machine(settings)
    if arguments.compile:
        from drive_il.cli.precompile import compile_cpu_kernels

        compile_cpu_kernels()
    checks = [] if arguments.no_checks else check_device(select_device(settings.device))
    machine |= {"checks": checks, "failed": [c["name"] for c in checks if not c["passed"]]}
    return machine, display.format_machine(machine)


def _run_pipeline(arguments: Namespace, inherited: list[Layer], fixed: Layer) -> CommandResult:
    overrides = [*read_layers(arguments), fixed]
    metrics = run_layers(inherited, overrides, arguments.out, arguments.resume)
    return metrics, display.format_run(metrics, arguments.out)


COMMANDS: dict[str, Callable[[Namespace], CommandResult]] = {
    "run": handle_run,
    "collect": handle_collect,
    "import": handle_import,
    "train": handle_train,
    "dagger": handle_dagger,
    "eval": handle_eval,
    "inspect": handle_inspect,
    "ablate": handle_ablate,
    "worker": handle_worker,
    "predict": handle_predict,
    "export": handle_export,
    "drive": handle_drive,
    "bench": handle_bench,
    "doctor": handle_doctor,
}
