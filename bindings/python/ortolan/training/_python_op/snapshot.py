"""Takes back what a trial call did to Python's objects: counters, logs, and caches that would keep stand-ins."""

import argparse
import collections
import functools
import sys
import types
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np
import torch

_DEPTH = 6
_MOST_ITEMS = 100_000  # More is data, and not state.
_NAMESPACES = (types.SimpleNamespace, argparse.Namespace)


def _is_library(name: object) -> bool:
    """Their state, such as a queue's, may be shared with other threads."""
    package = str(name).partition(".")[0]
    return package in ("torch", "numpy") or package in sys.stdlib_module_names


def _same(first: Iterable[Any], second: Iterable[Any]) -> bool:
    return list(map(id, first)) == list(map(id, second))


def _refill(container: Any, items: Any) -> None:
    is_dict = isinstance(container, dict)
    if _same(container, items) and (not is_dict or _same(container.values(), items.values())):
        return
    container.clear()
    (container.update if isinstance(container, dict | set) else container.extend)(items)


def _reset_class(owner: type, attributes: dict[str, Any]) -> None:
    for name in vars(owner).keys() - attributes.keys():
        delattr(owner, name)
    for name, value in attributes.items():
        if vars(owner).get(name) is not value:
            setattr(owner, name, value)


class Snapshot:
    """Of what the roots lead to, through items, attributes, and the variables that functions name."""

    def __init__(self, roots: Iterable[Any]) -> None:
        self.reached: dict[int, Any] = {}
        self.global_names: set[str] = set()
        self._restorers: list[Callable[[], object]] = []
        level = list(roots)
        for _ in range(_DEPTH):
            fresh = {id(each): each for each in level if id(each) not in self.reached}
            self.reached |= fresh
            level = [child for each in fresh.values() for child in self._note(each)]

    def restore(self) -> None:
        for restore in self._restorers:
            restore()

    def _undo(self, function: Callable[..., object], *arguments: Any) -> None:
        self._restorers.append(functools.partial(function, *arguments))

    def _note(self, value: Any) -> Iterable[Any]:
        """Records how to restore the value, and gives what it leads to."""
        kind = type(value)  # Unlike isinstance, this runs none of the object's code.
        if issubclass(kind, dict | list | set | collections.deque) and len(value) <= _MOST_ITEMS:
            self._undo(_refill, value, dict(value) if issubclass(kind, dict) else list(value))
            return list(value.values() if issubclass(kind, dict) else value)
        if issubclass(kind, tuple):
            return list(value[:_MOST_ITEMS])
        if kind is np.ndarray and value.flags.writeable and value.size <= _MOST_ITEMS:
            self._undo(np.copyto, value, value.copy())
        elif kind in (staticmethod, classmethod, types.MethodType):
            return [value.__func__, getattr(value, "__self__", None)]
        elif kind is types.FunctionType:
            return self._note_function(value)
        elif issubclass(kind, type) and not _is_library(value.__module__):
            self._undo(_reset_class, value, dict(vars(value)))
            return [*vars(value).values(), *value.__bases__]
        elif issubclass(kind, (*_NAMESPACES, torch.nn.Module)) or not _is_library(kind.__module__):
            return [getattr(value, "__dict__", None), kind] if not issubclass(kind, type | types.ModuleType) else []
        return []

    def _note_function(self, function: types.FunctionType) -> list[Any]:
        found = []
        for cell in function.__closure__ or ():
            if cell != types.CellType():  # It is not empty.
                self.reached[id(cell)] = cell
                self._undo(setattr, cell, "cell_contents", cell.cell_contents)
                found.append(cell.cell_contents)
        if not _is_library(function.__globals__.get("__name__")):
            named = {
                name: function.__globals__[name] for name in function.__code__.co_names if name in function.__globals__
            }
            self.global_names.update(named)
            self._undo(function.__globals__.update, named)
            found += named.values()
        return found
