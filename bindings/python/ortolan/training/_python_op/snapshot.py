"""Takes back what a trial call did to Python's objects: counters, logs, and caches that would keep stand-ins."""

import argparse
import collections
import contextlib
import functools
import sys
import types
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any

import numpy as np
import torch

_DEPTH = 6
_MOST_ITEMS = 100_000  # More is data, and not state.
_NAMESPACES = (types.SimpleNamespace, argparse.Namespace)
_UNSET = object()


def is_library(name: object) -> bool:
    """Their state, such as a queue's, may be shared with other threads."""
    package = str(name).partition(".")[0]
    return package in ("torch", "numpy") or package in sys.stdlib_module_names


def codes_in(code: types.CodeType) -> Iterator[types.CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, types.CodeType):
            yield from codes_in(constant)


def names_in(code: types.CodeType) -> set[str]:
    """The attributes that it uses, and the variables that are not only its own."""
    return {name for each in codes_in(code) for name in (*each.co_names, *each.co_freevars, *each.co_cellvars)}


def _same(first: Iterable[Any], second: Iterable[Any]) -> bool:
    return list(map(id, first)) == list(map(id, second))


def _attribute(owner: Any, name: str) -> Any:
    with contextlib.suppress(AttributeError, ValueError):  # An empty cell raises the latter.
        return object.__getattribute__(owner, name)
    return _UNSET


class Snapshot:
    """Of what the roots lead to, through items, attributes, and the variables that functions name."""

    def __init__(self, roots: Iterable[Any]) -> None:
        # What was reached, and what that leads to, by its id.
        self.reached: dict[int, Any] = {}
        self.children: dict[int, list[Any]] = {}
        self.functions: list[types.FunctionType] = []
        self.named: dict[str, list[Any]] = {}  # The values of attributes, variables and keys.
        self.global_names: set[str] = set()
        # What `restore` had to take back.
        self.changed_names: set[str] = set()
        self.changed_identities: set[int] = set()
        self._restorers: list[Callable[[], None]] = []
        level = list(roots)
        for _ in range(_DEPTH):
            fresh = {id(each): each for each in level if id(each) not in self.reached}
            self.reached |= fresh
            self.children |= {identity: list(self._note(each)) for identity, each in fresh.items()}
            level = [child for identity in fresh for child in self.children[identity]]

    def restore(self) -> None:
        for restore in self._restorers:
            restore()

    def _undo(self, function: Callable[..., None], *arguments: Any) -> None:
        self._restorers.append(functools.partial(function, *arguments))

    def _note(self, value: Any) -> Iterable[Any]:
        """Records how to restore the value, and gives what it leads to."""
        kind = type(value)  # Unlike isinstance, this runs none of the object's code.
        if issubclass(kind, dict | list | set | collections.deque) and len(value) <= _MOST_ITEMS:
            self._undo(self._refill, value, dict(value) if issubclass(kind, dict) else list(value))
            return self._note_names(value) if issubclass(kind, dict) else value
        if issubclass(kind, tuple):
            return list(value[:_MOST_ITEMS])
        if kind is np.ndarray and value.flags.writeable and value.size <= _MOST_ITEMS:
            self._undo(self._reset_array, value, value.copy())
        elif kind in (staticmethod, classmethod, types.MethodType):
            return [value.__func__, getattr(value, "__self__", None)]
        elif kind is types.FunctionType:
            return self._note_function(value)
        elif issubclass(kind, type) and not is_library(value.__module__):
            self._undo(self._reset_class, value, dict(vars(value)))
            return [*self._note_names(vars(value)), *value.__bases__]
        elif issubclass(kind, type | types.ModuleType):
            return []
        elif issubclass(kind, (*_NAMESPACES, torch.nn.Module)) or not is_library(kind.__module__):
            members = (item for base in kind.__mro__ if "__slots__" in vars(base) for item in vars(base).items())
            slots = [name for name, member in members if type(member) is types.MemberDescriptorType]
            return [getattr(value, "__dict__", None), kind, *(self._note_slot(value, name, name) for name in slots)]
        return []

    def _note_names(self, values: Mapping[Any, Any]) -> list[Any]:
        for name, value in values.items():
            if type(name) is str:
                self.named.setdefault(name, []).append(value)
        return list(values.values())

    def _note_slot(self, owner: Any, attribute: str, name: str) -> Any:
        value = _attribute(owner, attribute)
        self._undo(self._reset_slot, owner, attribute, name, value)
        return self._note_names({name: value})[0]

    def _note_function(self, function: types.FunctionType) -> list[Any]:
        self.functions.append(function)
        cells = dict(zip(function.__code__.co_freevars, function.__closure__ or (), strict=True))
        self.reached.update((id(cell), cell) for cell in cells.values())
        found = [self._note_slot(cell, "cell_contents", name) for name, cell in cells.items()]
        names = names_in(function.__code__)
        found += self._note_globals(function.__globals__, names)
        modules = [each for each in found if type(each) is types.ModuleType]
        return found + [value for module in modules for value in self._note_globals(vars(module), names)]

    def _note_globals(self, variables: dict[str, Any], names: set[str]) -> list[Any]:
        if is_library(variables.get("__name__")):
            return []
        named = {name: variables[name] for name in names if name in variables}
        self.global_names.update(named)
        self._undo(self._reset_globals, variables, named)
        return self._note_names(named)

    def _differing(self, before: Mapping[Any, Any], now: Mapping[Any, Any], names: Iterable[Any]) -> list[Any]:
        found = [name for name in names if before.get(name, _UNSET) is not now.get(name, _UNSET)]
        self.changed_names.update(name for name in found if type(name) is str)
        return found

    def _refill(self, container: Any, items: Any) -> None:
        has_other_values = isinstance(container, dict) and self._differing(items, container, {*items, *container})
        if has_other_values or not _same(container, items):
            self.changed_identities.add(id(container))
            container.clear()
            (container.update if isinstance(container, dict | set) else container.extend)(items)

    def _reset_array(self, array: Any, before: Any) -> None:
        if array.tobytes() != before.tobytes():
            self.changed_identities.add(id(array))
            np.copyto(array, before)

    def _reset_class(self, owner: type, before: dict[str, Any]) -> None:
        for name in self._differing(before, vars(owner), {*before, *vars(owner)}):
            if name in before:
                setattr(owner, name, before[name])
            else:
                delattr(owner, name)

    def _reset_slot(self, owner: Any, attribute: str, name: str, before: Any) -> None:
        if _attribute(owner, attribute) is not before:
            self.changed_names.add(name)
            if before is _UNSET:
                object.__delattr__(owner, attribute)
            else:
                object.__setattr__(owner, attribute, before)

    def _reset_globals(self, variables: dict[str, Any], before: dict[str, Any]) -> None:
        variables.update({name: before[name] for name in self._differing(before, variables, before)})
