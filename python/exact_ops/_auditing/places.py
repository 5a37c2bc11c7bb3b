"""Where in the user's model and source an op is called."""

from __future__ import annotations

import sys
from functools import lru_cache
from typing import Any
from weakref import WeakKeyDictionary

import torch

from .._core.frames import user_line
from .._core.torch_private import MODULE_CALL, current_autograd_node, next_node_number, node_number
from .trace_file import quoted

# The newest autograd nodes whose forward places are kept.
_NODES = 1 << 17


def source_line(frame: Any) -> str:
    return "{}:{}".format(*user_line(frame))


@lru_cache(maxsize=4096)
def _fields(line: tuple[str, int], path: str | None) -> str:
    source = '"source":' + quoted("{}:{}".format(*line))
    return source if path is None else f'{source},"module":{quoted(path)}'


def _module_call(frame: Any) -> Any:
    while frame and frame.f_code is not MODULE_CALL:
        frame = frame.f_back
    return frame


class Places:
    """Reads the stack, as hooks on modules would slow every thread's."""

    def __init__(self) -> None:
        self._paths: WeakKeyDictionary[torch.nn.Module, str] = WeakKeyDictionary()
        self._forward: dict[int, tuple[int, str]] = {}
        self._newest_node = next_node_number() - 1

    def _path(self, call: Any) -> str:
        module = call.f_locals["self"]
        if type(module).__hash__ is None:  # a dataclass
            return type(module).__name__
        if (known := self._paths.get(module)) is not None:
            return known
        if outer := _module_call(call.f_back):
            self._path(outer)  # names all that it holds
        if module not in self._paths:
            for path, inner in module.named_modules(prefix=type(module).__name__):
                if type(inner).__hash__ is not None:
                    self._paths[inner] = path
        return self._paths[module]

    def _on_stack(self) -> str:
        frame = sys._getframe(2)
        call = _module_call(frame)
        return _fields(user_line(frame), self._path(call) if call else None)

    def note_node(self) -> str | None:
        """Autograd makes an op's node just before the op runs. Returns the place of a new one."""
        if (number := next_node_number() - 1) == self._newest_node:
            return None
        self._newest_node, place = number, self._on_stack()
        self._forward[number % _NODES] = number, place
        return place

    def current(self) -> str:
        """As fields of a line. An op of backward has the place of its forward op."""
        place = self.note_node()
        if (node := current_autograd_node()) is None:
            return place or self._on_stack()
        wanted = node_number(node)
        number, forward = self._forward.get(wanted % _NODES, (None, ""))
        # A checkpoint's forward runs again inside some other node.
        if number != wanted or (torch.is_grad_enabled() and _module_call(sys._getframe())):
            forward = place or self._on_stack()
        return f'{forward},"backward":{quoted(node.name())}'
