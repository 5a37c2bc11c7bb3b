"""Changes another library's module once it is loaded, without loading it."""

from __future__ import annotations

import sys
from importlib.machinery import ModuleSpec
from importlib.util import find_spec
from types import ModuleType
from typing import Any, Callable


class _Finder:
    def __init__(self, name: str, change: Callable[[ModuleType], None]) -> None:
        self._name, self._change, self._is_searching = name, change, False

    def find_spec(self, name: str, *_: Any) -> ModuleSpec | None:
        if name != self._name or self._is_searching:
            return None
        try:
            self._is_searching = True
            spec: Any = find_spec(name)
        finally:
            self._is_searching = False
        if spec:
            execute = spec.loader.exec_module

            def execute_and_change(module: ModuleType) -> None:
                execute(module)
                if module.__name__ == name:  # a loader may serve many
                    self._change(module)

            spec.loader.exec_module = execute_and_change
        return spec


def after_import(name: str, change: Callable[[ModuleType], None]) -> None:
    if name in sys.modules:
        change(sys.modules[name])
    else:
        sys.meta_path.insert(0, _Finder(name, change))
