"""Digests of a Python callable in its current state: its bytecode and every value that it uses.

The file that defines it is not hashed: it may be a notebook, or the script to which the user adds
`resume=True`. Line numbers and file names are excluded for the same reason.
"""

import dis
import hashlib
import sys
from collections.abc import Callable, Iterator
from contextlib import suppress
from itertools import chain
from pathlib import Path
from types import CodeType, FunctionType, ModuleType
from typing import Any

import numpy as np
import torch

from drive_il.pipeline.fingerprints.imports import (
    Scope,
    find_imported_files,
    find_module_files,
    normalize_path,
    walk_code,
)

_MAX_DEPTH = 100  # of nested objects; it keeps the traversal under the recursion limit
_SCALARS = (type(None), bool, int, float, complex, str, type(...))
_CODE_FIELDS = (
    *("co_code", "co_consts", "co_names", "co_varnames", "co_freevars", "co_exceptiontable"),
    *("co_argcount", "co_posonlyargcount", "co_kwonlyargcount"),
)
_GLOBAL_LOADS = ("LOAD_GLOBAL", "LOAD_NAME")


class CallableHasher:
    """Hashes callables recursively. Library code contributes only its qualified name.

    Args:
        scope: The files that count as user code.

    Attributes:
        module_files: The files of the modules that the hashed callables refer to or import.
    """

    def __init__(self, scope: Scope) -> None:
        self.module_files = set[Path]()
        self._scope = scope
        self._depth = 0
        self._memo: dict[int, tuple[Any, str]] = {}  # holds each value, so that no id is reused

    def hash_callable(self, target: Callable[..., Any]) -> dict[str, str]:
        """Return a digest for each part of `target`, keyed by a description of that part."""
        if isinstance(target, FunctionType) and self._is_user_function(target):
            self._memo[id(target)] = target, "cycle"
            return {name: self._hash(value) for name, value in self._split_function(target)}
        return {"code or state": self._hash(target)}

    def _hash(self, value: Any) -> str:
        if type(value) in _SCALARS:
            return hex(value) if type(value) is int else repr(value)
        if id(value) in self._memo:
            return self._memo[id(value)][1]
        if self._depth == _MAX_DEPTH:
            return type(value).__qualname__
        self._memo[id(value)] = value, "cycle"
        self._depth += 1
        digest = hashlib.sha256(type(value).__qualname__.encode())
        if type(value) in (bytes, bytearray):
            digest.update(value)
        else:
            for part in self._split_value(value):
                digest.update(f"{self._hash(part)},".encode())
        self._depth -= 1
        self._memo[id(value)] = value, digest.hexdigest()
        return digest.hexdigest()

    def _split_value(self, value: Any) -> list[Any]:
        """Return the values that determine `value`."""
        if type(value) in (list, tuple):
            return list(value)
        if type(value) is dict:
            return [part for item in value.items() for part in item]
        if isinstance(value, set | frozenset):  # iteration order differs between processes
            return sorted(map(self._hash, value))
        if isinstance(value, torch.Tensor):
            return _split_tensor(value)
        if isinstance(value, torch.jit.ScriptModule):  # its state is in native objects
            return [value.state_dict()]
        if isinstance(value, np.ndarray) and not value.dtype.hasobject:
            content = np.ascontiguousarray(value).reshape(-1).view(np.uint8)
            return [str(value.dtype), value.shape, hashlib.sha256(content.data).digest()]
        if isinstance(value, CodeType):
            return [getattr(value, name) for name in _CODE_FIELDS]
        if isinstance(value, ModuleType):
            self.module_files.update(find_module_files(value.__name__))
            return [value.__name__]
        if isinstance(value, FunctionType):
            if self._is_user_function(value):
                return list(self._split_function(value))
            # A library's decorator holds the user's function in its closure.
            return [value.__module__, value.__qualname__, *_get_closure(value).values()]
        if isinstance(value, type):
            return self._split_class(value)
        if isinstance(value, property):
            return [value.fget]
        if isinstance(value, staticmethod | classmethod):
            return [value.__func__]
        return [type(value), *_split_object(value)]

    def _split_function(self, function: FunctionType) -> Iterator[tuple[str, Any]]:
        """Yield the description and value of the code, defaults, attributes and each variable."""
        code = function.__code__
        self.module_files.update(find_imported_files(code))
        yield "code", code
        yield "default arguments", (function.__defaults__, function.__kwdefaults__)
        yield "attributes", vars(function)
        blocks = list(walk_code(code))
        instructions = chain.from_iterable(map(dis.get_instructions, blocks))
        global_names = {op.argval for op in instructions if op.opname in _GLOBAL_LOADS}
        global_names &= function.__globals__.keys() - {"__file__", "__name__"}
        variables = {name: function.__globals__[name] for name in sorted(global_names)}
        pending = list((variables | _get_closure(function)).items())
        attribute_names = {name for block in blocks for name in block.co_names}
        visited_modules = set[ModuleType]()
        while pending:
            name, value = pending.pop()
            yield f"variable {name}", value
            # `helper.GAIN` may have been assigned since `helper` was imported.
            if isinstance(value, ModuleType) and value not in visited_modules:
                visited_modules.add(value)
                if self._is_user_module(value):
                    keys = sorted(attribute_names & vars(value).keys())
                    pending += [(f"{name}.{key}", vars(value)[key]) for key in keys]

    def _split_class(self, cls: type) -> list[Any]:
        module = sys.modules.get(cls.__module__)
        if module and not self._is_user_module(module):
            return [cls.__module__, cls.__qualname__]
        members = {
            name: member
            for name, member in vars(cls).items()
            if not name.startswith(("__", "_abc_"))
            or (isinstance(member, FunctionType) and not name.startswith("__annotate"))
        }
        return [cls.__qualname__, cls.__bases__, members]

    def _is_user_function(self, function: FunctionType) -> bool:
        name = function.__globals__.get("__file__") or function.__code__.co_filename
        return normalize_path(name) in self._scope

    def _is_user_module(self, module: ModuleType) -> bool:
        if file := vars(module).get("__file__"):
            return normalize_path(file) in self._scope
        return module.__name__.partition(".")[0] not in sys.stdlib_module_names


def _get_closure(function: FunctionType) -> dict[str, Any]:
    variables = {}
    for name, cell in zip(function.__code__.co_freevars, function.__closure__ or (), strict=True):
        with suppress(ValueError):  # the variable is not assigned yet
            variables[name] = cell.cell_contents
    return variables


def _split_tensor(tensor: torch.Tensor) -> list[Any]:
    if torch.nn.parameter.is_lazy(tensor) or tensor.is_meta or not tensor.numel():
        return []
    dense = tensor.dequantize() if tensor.is_quantized else tensor.detach().to_dense()
    flat = dense.cpu().flatten().clone(memory_format=torch.contiguous_format)
    content = flat.view(torch.uint8).numpy()  # NumPy lacks some dtypes, such as bfloat16
    return [str(tensor.dtype), tuple(tensor.shape), tensor.requires_grad, content]


def _split_object(value: Any) -> list[Any]:
    """Return the state of `value` from `__reduce_ex__`, or its attributes if that fails."""
    try:
        reduced = value.__reduce_ex__(4)
    except Exception:  # a lock, a file or a native handle; the exception type varies
        return [getattr(value, "__dict__", None)]
    if isinstance(reduced, str):  # a global, such as a function under `functools.cache`
        return [reduced, getattr(value, "__wrapped__", None)]
    return [*reduced[:3], *(list(items or ()) for items in reduced[3:5])]
