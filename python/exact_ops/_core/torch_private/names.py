"""Finds and wraps what torch keeps under a name such as "module:Class.attribute"."""

from __future__ import annotations

import inspect
from functools import cache
from pkgutil import resolve_name
from types import CodeType
from typing import Any, Callable

import torch


def missing_from_torch(name: str) -> ImportError:
    return ImportError(f"exact_ops: torch {torch.__version__} has no {name}")


def find_in_torch(name: str) -> Any:
    try:
        return resolve_name(name)
    except (AttributeError, ImportError) as error:
        raise missing_from_torch(name) from error


@cache
def code_of(name: str) -> CodeType:
    return inspect.unwrap(find_in_torch(name)).__code__


def wrap_in_torch(name: str, wrapper: Callable[[Any], Any]) -> None:
    module, _, path = name.partition(":")
    owner, _, attribute = path.rpartition(".")
    setattr(find_in_torch(f"{module}:{owner}"), attribute, wrapper(find_in_torch(name)))


def wrap_reflected_division(wrapper: Callable[[Any], Any]) -> None:
    """Inside torch's own wrapper, by whose identity modes and subclasses know `3 / x`."""
    method = torch.Tensor.__rtruediv__
    cell = dict(zip(method.__code__.co_freevars, method.__closure__ or ()))["f"]
    cell.cell_contents = wrapper(cell.cell_contents)
