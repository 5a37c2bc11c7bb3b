"""Holds a whole process to the options of `run`, and hands them to the Pythons that it starts."""

from __future__ import annotations

import atexit
import json
import os
import re
import subprocess
import sys
from collections.abc import Mapping
from contextlib import ExitStack
from functools import wraps
from typing import Any, Callable, NamedTuple

from .._core import following
from .._reproducible.block import running_block
from .._reproducible.context import reproducible
from .._reproducible.settings import Settings
from .rank_traces import RankTrace, rank_variables

VARIABLE = "EXACT_OPS_RUN"
_STARTUP = os.path.join(os.path.dirname(__file__), "startup")


class Options(NamedTuple):
    is_plain: bool
    strict: bool
    fast: bool
    trusted: list[str]
    record: str | None
    # Those of the nearest ancestor that records. A process with the same is no rank of its own.
    recording_rank: list[str | None] | None = None


def environment_for(options: Options, given: Mapping[Any, Any]) -> dict[str, str]:
    variables = {os.fsdecode(name): os.fsdecode(value) for name, value in given.items()}
    paths = [x for x in variables.get("PYTHONPATH", "").split(os.pathsep) if x != _STARTUP]
    variables["PYTHONPATH"] = os.pathsep.join([_STARTUP, *(paths if paths != [""] else [])])
    return {VARIABLE: json.dumps(options), **variables}


def _python_flags(command: Any) -> str | None:
    """The letters of its own options, if the command starts Python."""
    words = iter(map(os.fsdecode, command if isinstance(command, (list, tuple)) else [""]))
    if not re.fullmatch(r"python[\d.]*t?", os.path.basename(next(words, ""))):
        return None
    flags = ""
    for word in words:
        # -W and -X take a value, and -c and -m end the options.
        if not (match := re.fullmatch(r"-([^-WXcm]*)([WXcm]?)(.*)", word, re.DOTALL)):
            break
        flags += match[1]
        if match[2] in ("c", "m"):
            break
        if match[2] and not match[3]:
            next(words, None)
    return flags


def _starting_in_block(start: Callable[..., None], options: Options) -> Callable[..., None]:
    """A launcher may give its children an environment of its own."""

    @wraps(start)
    def start_process(process: Any, args: Any, *rest: Any, env: Any = None, **more: Any) -> None:
        if (flags := _python_flags(args)) is not None:
            following.announce("process")
            if (deaf := set(flags) & set("EIS")) and (block := running_block()):
                cause = "that option keeps the block out of the new process"
                block.refuse(f"python -{min(deaf)}", cause)
        variables = environment_for(options, os.environ if env is None else env)
        start(process, args, *rest, env=variables, **more)

    return start_process


def take_over(options: Options) -> ExitStack:
    """Enters the block for the rest of the process. Closing the result ends its trace."""
    recording = ExitStack()
    if options.record is not None:
        trace = RankTrace(options.record, recording)
        if options.recording_rank != rank_variables() and not _is_multiprocessing_child():
            trace.begin()
        options = options._replace(recording_rank=rank_variables())
    os.environ.pop(VARIABLE, None)
    os.environ.update(environment_for(options, os.environ))
    subprocess.Popen.__init__ = _starting_in_block(subprocess.Popen.__init__, options)  # type: ignore[method-assign]
    if not options.is_plain:
        settings = Settings(
            options.strict, frozenset(options.trusted), are_flags=True, fast=options.fast
        )
        block = reproducible.with_settings(settings)
        block.__enter__()
        atexit.register(block.__exit__)
    return recording


def _is_multiprocessing_child() -> bool:
    return any(word.startswith("from multiprocessing.") for word in sys.orig_argv)


def join() -> None:
    """For startup/sitecustomize.py."""
    try:
        take_over(Options(*json.loads(os.environ[VARIABLE])))
    except BlockingIOError as error:
        raise RuntimeError(f"{error}, with {{rank}} in --record") from None
