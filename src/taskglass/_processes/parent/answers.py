"""Does for a child's `current()` what only the parent's can do."""

import pickle
from collections.abc import Mapping, Sequence
from datetime import datetime
from typing import Any, Protocol

from taskglass._model.declare.specs import TaskSpec
from taskglass._model.errors import ConfigError
from taskglass._processes.exceptions import pack_exception
from taskglass._processes.messages import Answer, Question
from taskglass._processes.pickling import pickled_value, reason


class AttemptContext(Protocol):
    """The parent's `current()`. A `Question` or a `Report` may name its other methods."""

    task_id: str
    name: str
    attempt: int
    slot: str | None
    labels: Mapping[str, str]
    scheduled_at: datetime | None

    def need(self, spec: TaskSpec[Any]) -> object: ...


def answer(
    question: Question, data: memoryview, context: AttemptContext, needs: Sequence[TaskSpec[Any]]
) -> tuple[Answer, bytes]:
    """The message to send back, and its value."""
    try:
        args = unpickled(f"The value for current().{question.method}() of {context.name}", data)
        if question.method == "need":
            result = context.need(_spec_named(args[0], needs, context.name))
        else:
            result = getattr(context, question.method)(*args)
        return Answer(error=None), pickled_value(f"What {context.name} needs", result)
    except Exception as error:
        return Answer(error=pack_exception(error.with_traceback(None))), b""


def _spec_named(name: str, needs: Sequence[TaskSpec[Any]], asker: str) -> TaskSpec[Any]:
    specs = [spec for spec in needs if spec.name == name]
    if len(specs) != 1:
        raise ConfigError(
            f"{asker} must list exactly one spec named {name} in needs=[...], since a"
            " child process knows a spec by its name."
        )
    return specs[0]


def unpickled(what: str, data: memoryview) -> Any:
    """A value from a child. It raises a `ConfigError` that begins with `what`."""
    try:
        return pickle.loads(data)
    except Exception as error:
        raise ConfigError(
            f"{what} cannot be unpickled in the parent process"
            f" ({reason(error)}). Use plain data, or a class that pickle can rebuild."
        ) from None
