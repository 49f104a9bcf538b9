"""Settings that refer to user code: `file.py:name`, `module:name`, or the callable itself."""

import sys
from collections.abc import Callable
from contextlib import suppress
from importlib import import_module
from importlib.util import module_from_spec, spec_from_file_location
from pathlib import Path
from traceback import extract_tb
from typing import Annotated, Any

from pydantic import PlainSerializer, PlainValidator

from drive_il.runtime.errors import ConfigError

Source = str | Callable[..., Any]

TIMM_PREFIX = "timm:"
_SCRIPT_MODULE_PREFIX = "drive_il_user:"
_SCRIPT_DIRECTORIES: list[Path] = []  # of the imported scripts; each was appended to `sys.path`
_PRELOADED_MODULES: set[str] = set()  # imported before the first script, so never unloaded


def get_source_name(source: Source) -> str:
    """Return a string as it is, and `module:qualified_name` for a callable or for its type."""
    if isinstance(source, str):
        return source
    definition = source if hasattr(source, "__qualname__") else type(source)
    return f"{definition.__module__}:{definition.__qualname__}"


def is_user_code(source: Source) -> bool:
    """Return False if `source` is the name of a built-in expert or backbone, or of timm's."""
    name = get_source_name(source)
    return ":" in name and not name.lower().startswith(TIMM_PREFIX)


def load_source(setting: str, source: Source) -> Callable[..., Any]:
    """Import the callable that `source` names. `setting` is the name that errors cite.

    This executes the module, so `source` must come from the user and never from a stored run.
    """
    if not isinstance(source, str):
        return source
    location, _, name = source.rpartition(":")
    if not callable(target := getattr(import_location(setting, location), name, None)):
        raise ConfigError(f"{setting}: {location} has no function or class called {name!r}")
    return target


def import_location(setting: str, location: str) -> Any:
    """Import and return the module that a `.py` file or a module name refers to."""
    try:
        return _import_script(location) if location.endswith(".py") else import_module(location)
    except Exception as error:
        raise wrap_user_error(f"{setting}: cannot import {location}", error) from error


def unload_sources() -> None:
    """Remove the imported scripts and their sibling modules from `sys.modules` and `sys.path`.

    Otherwise two directories that each contain a `helper.py` would both use the first one.
    """
    for name in [name for name in sys.modules.keys() - _PRELOADED_MODULES if _is_from_script(name)]:
        del sys.modules[name]
    _PRELOADED_MODULES.clear()
    while _SCRIPT_DIRECTORIES:
        with suppress(ValueError):  # user code may have modified `sys.path`
            sys.path.remove(str(_SCRIPT_DIRECTORIES.pop()))


def wrap_user_error(context: str, error: Exception) -> ConfigError:
    """Return a one-line error with `context`, `error`, and its innermost line of user code."""
    frames = [
        frame
        for frame in extract_tb(error.__traceback__)
        if not Path(frame.filename).is_relative_to(Path(__file__).parents[1])
        and not any(part in frame.filename for part in ("importlib", "site-packages"))
    ]
    location = f" ({frames[-1].filename}, line {frames[-1].lineno})" if frames else ""
    return ConfigError(f"{context}: {type(error).__name__}: {error}{location}")


def _import_script(filename: str) -> Any:
    path = Path(filename).expanduser().resolve()
    if (name := f"{_SCRIPT_MODULE_PREFIX}{path}") not in sys.modules:
        if not _SCRIPT_DIRECTORIES:
            _PRELOADED_MODULES.update(sys.modules)
        sys.path.append(str(path.parent))  # so that it can import its sibling modules
        _SCRIPT_DIRECTORIES.append(path.parent)
        spec: Any = spec_from_file_location(name, path)
        sys.modules[name] = module_from_spec(spec)  # before executing it: dataclasses look it up
        try:
            spec.loader.exec_module(sys.modules[name])
        except BaseException:
            del sys.modules[name]
            raise
    return sys.modules[name]


def _is_from_script(name: str) -> bool:
    """Return whether the loaded module `name` is a script, or was imported from its directory."""
    spec = getattr(sys.modules[name], "__dict__", {}).get("__spec__")  # avoids lazy `__getattr__`
    package = name.partition(".")[0]
    if name.startswith(_SCRIPT_MODULE_PREFIX):
        return True
    if not (_SCRIPT_DIRECTORIES and spec) or package == "drive_il":
        return False
    locations = [spec.origin] if spec.origin else list(spec.submodule_search_locations or ())
    roots = [f"{path}/{package}{suffix}/" for path in _SCRIPT_DIRECTORIES for suffix in ("", ".py")]
    return any(f"{location}/".startswith(tuple(roots)) for location in locations)


def _validate_source(value: Any) -> Source:
    if callable(value):
        return value
    if not isinstance(value, str) or value.endswith(".py"):
        raise ValueError("should be a built-in name; for user code, write file.py:name")
    return value.strip() if is_user_code(value) else value.strip().lower()


def _validate_env_source(value: Any) -> Source:
    if not (callable(value) or (isinstance(value, str) and value and not value.endswith(".py"))):
        raise ValueError("should be a Gymnasium id, or a function or class as file.py:name")
    return value.strip() if isinstance(value, str) else value  # an id is case-sensitive


# The types of the fields that hold a `Source`.
_SERIALIZER = PlainSerializer(get_source_name, when_used="json")
Code = Annotated[Source, PlainValidator(_validate_source), _SERIALIZER]
EnvCode = Annotated[Source, PlainValidator(_validate_env_source), _SERIALIZER]
