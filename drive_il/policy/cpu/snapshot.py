"""Detects any edit of some modules, so that what was derived from them is never stale.

A tensor's version counter is not enough: it misses writes through `.data` and through NumPy.
"""

from collections.abc import Sequence
from operator import is_
from typing import Any

from torch import nn

_TENSOR_NAMES = "weight", "bias", "running_mean", "running_var", "mask"


class ModuleSnapshot:
    """The attributes and tensors of float32 CPU modules that have no submodules.

    The values of an `nn.Linear`'s contiguous tensors are not compared, which would take as long as
    applying them. Views of them stay current.
    """

    def __init__(self, modules: Sequence[nn.Module]) -> None:
        self._slots = [(m, name) for m in modules for name in _TENSOR_NAMES if hasattr(m, name)]
        self._objects = self._list_objects(modules)
        self._aliases, self._contents = [], []
        for module, name in self._slots:
            if (tensor := getattr(module, name)) is not None:
                self._aliases.append((tensor, tensor.detach(), tensor.data_ptr()))
                if not (type(module) is nn.Linear and tensor.is_contiguous()):
                    array = tensor.detach().numpy()
                    self._contents.append((bytearray(array.ravel("K").data), array))

    def matches(self, modules: Sequence[nn.Module]) -> bool:
        """Return whether `modules` are the same objects, with the same attributes and values."""
        objects = self._list_objects(modules)
        return (
            len(objects) == len(self._objects)
            and all(map(is_, objects, self._objects))
            # `share_memory_` moves a storage's data, and frees the memory of the arrays below.
            and all(
                tensor.is_set_to(alias) and tensor.data_ptr() == address
                for tensor, alias, address in self._aliases
            )
            and all(content == array.ravel("K").data for content, array in self._contents)
        )

    def _list_objects(self, modules: Sequence[nn.Module]) -> list[Any]:
        objects = [getattr(module, name, None) for module, name in self._slots]
        for module in modules:
            objects.append(type(module))
            objects.extend(vars(module).values())
        return objects
