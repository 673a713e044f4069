"""Finds the specs, the queue or the supervisor that `module:name` stands for."""

from __future__ import annotations

import importlib
import os
import sys
import traceback
from collections.abc import Iterable
from functools import reduce
from pathlib import Path
from types import ModuleType
from typing import Any, TypeAlias

from taskglass import JobQueue, Supervisor, TaskSpec
from taskglass_cli._exits import StartError, Stopped

Runnable: TypeAlias = Supervisor | JobQueue | list[Any]


def load(target: str) -> tuple[str, Runnable]:
    """Import the target. Returns the name of its module, and what there is to run."""
    module, found = look_up(target)
    return module, _runnable(target, found)


def look_up(target: str) -> tuple[str, object]:
    """Import the target. Returns the name of its module, and whatever it names."""
    source, colon, name = target.rpartition(":")
    if not (source and name):
        module = (source if colon else target) or "jobs"
        raise StartError(f"{target!r} is not MODULE:NAME. Write it as {module}:specs.")
    imported = _import(source)
    try:
        found = reduce(getattr, name.split("."), imported)
    except AttributeError:
        raise StartError(f"{source} has no {name!r}. {_suggestion(source, imported)}") from None
    return imported.__name__, found


def _import(source: str) -> ModuleType:
    folder = Path.cwd()
    module = source
    if source.endswith(".py") or "/" in source or os.sep in source:
        file = Path(source)
        if not (file.suffix == ".py" and file.is_file()):
            raise StartError(f"There is no Python file {source}.")
        folder = file.resolve().parent
        module = file.stem
    if not all(module.split(".")):
        raise StartError(f"{source!r} is not a module name. Write it in full, such as app.jobs.")
    if module in sys.modules and (folder / f"{module}.py").is_file():
        raise StartError(f"{module}.py has the name of a module that is in use already. Rename it.")
    sys.path[:0] = dict.fromkeys([str(folder), os.getcwd()])  # A console script has neither.
    try:
        return importlib.import_module(module)
    except Stopped:
        raise
    except (Exception, SystemExit) as error:
        if isinstance(error, ModuleNotFoundError) and f"{module}.".startswith(f"{error.name}."):
            raise StartError(
                f"There is no module {module!r} in {folder} or among the installed packages."
            ) from None
        _print_own_frames(error)
        raise StartError(f"Importing {source} raised {type(error).__name__}; see above.") from None


def _print_own_frames(error: BaseException) -> None:
    link = error.__traceback__
    while link is not None and link.tb_frame.f_code.co_name != "<module>":
        link = link.tb_next
    traceback.print_exception(type(error), error, link)


def _suggestion(source: str, module: ModuleType) -> str:
    if names := [name for name, value in vars(module).items() if _looks_runnable(value)]:
        return f"Did you mean {' or '.join(f'{source}:{name}' for name in names[:3])}?"
    return f"{module.__spec__ and module.__spec__.origin} defines no specs and no Supervisor."


def _looks_runnable(value: object) -> bool:
    if isinstance(value, list | tuple):
        return bool(value) and all(isinstance(each, TaskSpec) or callable(each) for each in value)
    return isinstance(value, Supervisor | JobQueue | TaskSpec)


def _runnable(target: str, found: object) -> Runnable:
    if isinstance(found, Supervisor | JobQueue):
        return found
    if isinstance(found, TaskSpec):
        return [found]
    if isinstance(found, Iterable) and not isinstance(found, str | bytes | dict):
        return list(found)
    # A function that returns specs would "succeed" as a job, having run none of them.
    if callable(found):
        name = target.rpartition(":")[2]
        raise StartError(
            f"{target} is a function. Say how to supervise it, such as"
            f" specs = [TaskSpec.periodic({name}, every=60)], and run that."
        )
    raise StartError(
        f"{target} is a {type(found).__name__}. It must be a TaskSpec, a list of them, a"
        " JobQueue or a Supervisor."
    )
