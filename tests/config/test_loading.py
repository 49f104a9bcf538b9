import pytest
from hypothesis import given
from hypothesis import strategies as st

from drive_il import ConfigError, DataError
from drive_il.config.base import parse_yaml
from drive_il.config.loading import (
    build_settings,
    format_settings_yaml,
    list_config_names,
    read_config,
    read_verified_config,
    write_settings,
)
from drive_il.config.settings import Settings


def load_settings(tmp_path, content):
    path = tmp_path / "config.yaml"
    path.write_bytes(content if isinstance(content, bytes) else content.encode())
    return build_settings(read_config(path))


def test_default_config_equals_the_defaults():
    assert build_settings(read_config("default")) == Settings()


def test_other_named_configs_differ_from_the_defaults():
    names = set(list_config_names()) - {"default"}
    assert names >= {"quick", "centre-only"}
    assert all(build_settings(read_config(name)) != Settings() for name in names)


def test_later_layers_override_individual_settings():
    train = build_settings({"train": {"steps": 5, "batch_size": 8}}, {"train.steps": 7}).train
    assert (train.steps, train.batch_size) == (7, 8)


def test_nested_and_dotted_keys_mix_at_any_depth():
    settings = build_settings(
        {"sim": {"conditions": {"Night": 1, "fog": 1}}},
        {"sim.conditions": {"fog": 0.5}, "eval": {"conditions.rain": 1}},
        {"sim.conditions.dusk": 0},
    )
    assert settings.eval_conditions == {"dusk": 0, "night": 1, "fog": 0.5, "rain": 1}
    assert build_settings(parse_yaml(format_settings_yaml(settings), "text")) == settings


def test_paths_may_be_path_objects(tmp_path):
    settings = build_settings({"data": tmp_path, "policy": tmp_path, "sim.tracks": [tmp_path]})
    assert {*settings.data, settings.policy, *settings.sim.tracks} == {str(tmp_path)}


@given(st.integers(0, 2**63 - 1), st.floats(1e-9, 1), st.text(st.characters(categories="LNPS")))
def test_settings_round_trip_through_yaml(seed, rate, name):
    settings = build_settings({"seed": seed, "train.learning_rate": rate, "data": [name, "007"]})
    assert build_settings(parse_yaml(format_settings_yaml(settings), "text")) == settings


@pytest.mark.parametrize(
    "content",
    [
        "train:\r\n  learning_rate: 1e-3\r\n  steps: 10\r\n",
        "# title\n\nTrain:\n  Learning_Rate: 0.001\n\n  STEPS: 010\ndagger:\ndevice: Auto",
        "train.learning_rate: 1.0e-3\ntrain.steps: '10'",
        "train: {learning_rate: 0.001, steps: 10}".encode("utf-8-sig"),
        "train: {learning_rate: 0.001, steps: 10}".encode("utf-16"),
    ],
)
def test_encoding_case_and_line_endings_do_not_change_the_settings(tmp_path, content):
    expected = build_settings({"train.learning_rate": 0.001, "train.steps": 10})
    assert load_settings(tmp_path, content) == expected


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("train: {step: 5}", "unknown setting 'step'; did you mean steps"),
        ("trian:", "unknown setting 'trian'"),
        ("train: {steps: 0}", "train.steps: should be greater than or equal to 1"),
        ("train: {steps: true}", "steps cannot be true"),
        ("train: {learning_rate: .nan}", "finite"),
        ("train: 5", "train: should hold"),
        ("seed: 1\nseed: 2", "line 2.*duplicate key"),
        ("seed: 1\nSeed: 2", "duplicate key 'seed'"),
        ("train.steps: 1\ntrain: {steps: 2}", "duplicate key 'train.steps'"),
        ("seed: !!python/object/apply:os.getpid []", "line 1"),
        ("- 1", "should hold"),
        ("camera: {pitch_deg: -20, hfov_deg: 40}", "show the road"),
        ("camera: {width: 4096, height: 4096}", "sim.cars: at most"),
        pytest.param("seed: " + "[" * 2000, "config.yaml", id="nesting"),
        pytest.param("#" * 300_000, "over the limit", id="size"),
        (b"\xff\x00\xfe", "not valid YAML"),
    ],
)
def test_invalid_file_raises_a_one_line_config_error(tmp_path, content, cause):
    with pytest.raises(ConfigError, match=cause) as error_info:
        load_settings(tmp_path, content)
    assert "\n" not in str(error_info.value)


@pytest.mark.parametrize("replacement", ["seed: [", "seed: 0\nSeed: 0"])
def test_damaged_run_config_raises_a_data_error(tmp_path, replacement):
    write_settings(Settings(), path := tmp_path / "config.yaml")
    assert build_settings(read_verified_config(path)) == Settings()
    path.write_text(path.read_text().replace("seed: 0", replacement))
    with pytest.raises(DataError):
        read_verified_config(path)
