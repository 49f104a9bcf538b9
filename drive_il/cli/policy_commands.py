"""The handlers of `drive-il predict` and `drive-il export`."""

from argparse import Namespace

from drive_il.cli import display
from drive_il.cli.arguments import CommandResult, read_layers
from drive_il.cli.policy_argument import load_policy_argument
from drive_il.config.loading import build_settings
from drive_il.config.log import FRAME_OPTIONS
from drive_il.config.settings import Settings
from drive_il.runtime.errors import ConfigError
from drive_il.storage.files import find_unused_path, require_empty_directory, require_new_file


def handle_predict(arguments: Namespace) -> CommandResult:
    """Write the steering for each input frame as CSV, and optionally an overlay video."""
    settings, csv_path = build_settings(*read_layers(arguments)), arguments.out
    if not csv_path:
        csv_path = find_unused_path(f"{arguments.input.resolve().stem}-steering", ".csv", ".mp4")
    elif csv_path.suffix.lower() != ".csv":
        if csv_path.suffix[1:2].isalpha() and not csv_path.is_dir():  # `v1.2` is a directory name
            raise ConfigError(
                f"--out takes a .csv file or a directory, not the {csv_path.suffix} file "
                f"{csv_path}; the overlay video is written beside the CSV file"
            )
        require_empty_directory(csv_path)
        csv_path /= "steering.csv"
    video_path = None if arguments.no_video else csv_path.with_suffix(".mp4")
    for path in filter(None, (csv_path, video_path)):
        require_new_file(path)

    from drive_il.deployment.predict import predict_source

    policy = load_policy_argument(arguments, settings)
    options = {name: value for name in FRAME_OPTIONS if (value := getattr(arguments, name))}
    result = predict_source(
        policy, arguments.input, csv_path, video_path, arguments.rate_hz, options
    )
    return result, display.format_prediction(result)


def handle_export(arguments: Namespace) -> CommandResult:
    """Write a run's policy as an ONNX file, or as a Donkeycar part."""
    settings = build_settings(*read_layers(arguments), {"device": "cpu"})
    if arguments.target == "donkeycar":
        return _export_donkeycar(arguments, settings)
    if arguments.out.suffix.lower() != ".onnx":
        raise ConfigError(f"with --target onnx, --out must end in .onnx: {arguments.out}")
    require_new_file(arguments.out)

    from drive_il.deployment.export import export_onnx

    result = export_onnx(load_policy_argument(arguments, settings), arguments.out)
    return result, display.format_export(result)


def _export_donkeycar(arguments: Namespace, settings: Settings) -> CommandResult:
    if arguments.out.suffix.lower() == ".onnx":
        raise ConfigError(f"with --target donkeycar, --out takes a directory, not {arguments.out}")
    require_empty_directory(arguments.out)

    from drive_il.deployment.donkeycar import export_donkeycar

    result = export_donkeycar(load_policy_argument(arguments, settings), arguments.out)
    return result, display.format_donkeycar_export(result)
