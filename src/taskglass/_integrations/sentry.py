"""Gives each attempt a Sentry scope of its own, and captures its failure as an exception."""

import atexit
import linecache
import re
import threading
import time
from asyncio import CancelledError
from collections import OrderedDict
from contextvars import copy_context
from functools import cache
from time import sleep
from types import FrameType
from typing import Any
from weakref import WeakValueDictionary

from sentry_sdk import capture_event, get_client
from sentry_sdk.scope import Scope, add_global_event_processor, use_isolation_scope, use_scope
from sentry_sdk.utils import event_from_exception

from taskglass._delivery.subscriber import AttemptScope
from taskglass._integrations.attempt import AttemptIntegration
from taskglass._model.errors import AttemptTimeout, ProcessDied
from taskglass._model.masking import Masker
from taskglass._model.report.stacks import MAX_FRAMES, is_ours
from taskglass._model.report.threads import frames_of

_ENGINE = ("taskglass._engine.", "taskglass._calling.")
_EXIT_WAIT = 2.0  # As long as Sentry itself waits for its queue.
_FAILED_TASKS_KEPT = 20_000  # The logs may be a whole queue of events behind.
_LOG_THREADS = ("taskglass-failure_log", "taskglass-structlog")
_SOURCE_LINES = frozenset({"pre_context", "context_line", "post_context"})
_TASK_ID = re.compile(r"[0-9a-f]{16}-\d+|\d+-[0-9a-f]{16}")  # In memory, or stored.
_FAILURE_KIND = re.compile(
    r"attempt_(?:failed|timed_out|canceled|aborted)|retries_exhausted|task_finished"
)

# By task id. The log may get to a failure before `report_failure` does, or long after.
_running: WeakValueDictionary[str, "SentryAttempt"] = WeakValueDictionary()
_failed: OrderedDict[str, str] = OrderedDict()  # With the type of the last error.
_unreported: WeakValueDictionary[str, "SentryAttempt"] = WeakValueDictionary()


def for_attempt(attempt: AttemptScope) -> AttemptIntegration:
    """Even if the SDK is not initialised, since it may be by the time that the attempt fails."""
    _running[attempt.task_id] = integration = SentryAttempt(attempt)
    return integration


class SentryAttempt(AttemptIntegration):
    """Copies of the scopes in which the supervisor started, with the attempt's tags."""

    def __init__(self, attempt: AttemptScope) -> None:
        self._task_id = attempt.task_id
        self._name = attempt.name
        self._current = Scope.get_current_scope().fork()
        self._isolation = scope = Scope.get_isolation_scope().fork()
        scope.clear_breadcrumbs()
        scope.set_new_propagation_context()  # Or all attempts would make one endless trace.
        scope.set_transaction_name(attempt.name)
        tags = {"task": attempt.name, "task_id": attempt.task_id, "attempt": str(attempt.number)}
        if attempt.slot is not None:
            tags["slot"] = attempt.slot
        for key, value in {**attempt.labels, **tags}.items():
            scope.set_tag(key, value)
        self._context = copy_context()
        self._thread: int | None = None
        self._reported = False

    def around(self, on_loop: bool) -> Any:
        """It is its own context manager. The uses of one attempt never overlap."""
        self._thread = None if on_loop else threading.get_ident()
        return self

    def __enter__(self) -> None:
        self._managers = use_isolation_scope(self._isolation), use_scope(self._current)
        for manager in self._managers:
            manager.__enter__()

    def __exit__(self, kind: type[BaseException] | None, *_: object) -> None:
        self._thread = None
        if kind is not None and issubclass(kind, Exception) and not self._reported:
            self._context = copy_context()  # Sentry 2 notes in it what the code has captured.
            self._hold_exit()
        for manager in reversed(self._managers):
            manager.__exit__(None, None, None)  # contextlib would fail on a frozen exception.

    def report_failure(
        self, error: BaseException, *, masker: Masker, final: bool, first: bool
    ) -> None:
        """Capture it here and now, so that no queue of ours can drop it."""
        self._reported = True
        try:
            _failed.pop(self._task_id, None)
            _failed[self._task_id] = type(error).__name__
            if len(_failed) > _FAILED_TASKS_KEPT:
                _failed.popitem(last=False)
            if _running.get(self._task_id) is self:
                _running.pop(self._task_id, None)
            if final or first:
                self._context.copy().run(self._capture, error, masker, final)
        finally:
            _unreported.pop(self._task_id, None)

    def _hold_exit(self) -> None:
        if get_client().is_active():
            _unreported[self._task_id] = self
            _wait_at_exit()

    def _capture(self, error: BaseException, masker: Masker, final: bool) -> None:
        with use_isolation_scope(self._isolation), use_scope(self._current):
            if not get_client().is_active():
                return
            self._hold_exit()
            stuck_at = self._thread_frames(masker)
            mechanism = {"type": "taskglass", "handled": not final}
            event, hint = event_from_exception(error, mechanism=mechanism, **_options())
            exceptions = event["exception"]["values"]
            for exception in exceptions:
                _tidy(exception, masker)
            if type(error) is AttemptTimeout and error.__traceback__ is None:
                _locate_timeout(error, exceptions, stuck_at)
            if type(error) in (AttemptTimeout, ProcessDied):  # It may have no frames to group by.
                event["fingerprint"] = ["{{ default }}", self._name]
            event["level"] = "error" if final else "warning"
            capture_event(event, hint=hint)

    def _thread_frames(self, masker: Masker) -> list[dict[str, Any]]:
        """Where an abandoned thread is. Its variables are in use, so they are left alone."""
        if (thread := self._thread) is None:
            return []
        found = []
        for frame in frames_of(thread)[:MAX_FRAMES]:
            if is_ours(frame.f_code.co_filename):
                break
            found.append(_describe_frame(frame, masker))
        return found[::-1] if self._thread is not None else []  # It may have moved on meanwhile.


def _options() -> dict[str, Any]:
    """Sentry 2 ignores its settings unless it is handed them."""
    takes_them = "client_options" in event_from_exception.__code__.co_varnames[:2]
    options = {**get_client().options, "include_local_variables": False}
    return {"client_options": options} if takes_them else {}


def _describe_frame(frame: FrameType, masker: Masker) -> dict[str, Any]:
    file = frame.f_code.co_filename
    line = frame.f_lineno
    return {
        "abs_path": file,
        "filename": file,
        "module": frame.f_globals.get("__name__"),
        "function": frame.f_code.co_name,
        "lineno": line,
        "context_line": masker.mask(linecache.getline(file, line or 0).rstrip()),
    }


def _tidy(exception: dict[str, Any], masker: Masker) -> None:
    """Mask the message and the source lines. Leave out variables, and the engine's frames."""
    if isinstance(message := exception.get("value"), str):
        exception["value"] = masker.mask(message)
    if isinstance(stack := exception.get("stacktrace"), dict):
        stack["frames"] = [f for f in stack["frames"] if not str(f["module"]).startswith(_ENGINE)]
        for frame in stack["frames"]:
            frame.pop("vars", None)
            for part in frame.keys() & _SOURCE_LINES:
                frame[part] = _masked(frame[part], masker)
        if not stack["frames"]:
            del exception["stacktrace"]


def _masked(source: Any, masker: Masker) -> Any:
    """A line or a list of them. One that Sentry has cut short is an object with a `value`."""
    if isinstance(source, list):
        return [_masked(line, masker) for line in source]
    line = getattr(source, "value", source)
    return masker.mask(line) if isinstance(line, str) else line


def _locate_timeout(error: BaseException, exceptions: list[Any], stuck_at: list[Any]) -> None:
    """A timeout is never raised, so give it the frames of its thread, or of its cancel."""
    if stuck_at:
        exceptions[-1]["stacktrace"] = {"frames": stuck_at}
    elif type(error.__cause__) is CancelledError and "stacktrace" in exceptions[-2]:
        exceptions[-1]["stacktrace"] = exceptions[-2].pop("stacktrace")


@cache
def _wait_at_exit() -> None:
    """A script may learn of a failure, and exit, while a daemon thread is still capturing it."""

    def wait() -> None:
        deadline = time.monotonic() + _EXIT_WAIT
        while _unreported and time.monotonic() < deadline:
            sleep(0.005)

    atexit.register(wait)  # After Sentry's own handler, so that it runs before.


def _drop_logged_failure(event: Any, hint: Any) -> Any:
    """Drop an event that was made from our log's line about a failure that this module handles.

    It goes by the text, since structlog may have rendered the fields in any way.
    """
    if not threading.current_thread().name.startswith(_LOG_THREADS):
        return event
    text = str([event.get(part) for part in ("logentry", "message", "extra")])
    # A subscriber's error may quote the event that it failed on.
    if "error_type" not in text or "subscriber_failed" in text or not _FAILURE_KIND.search(text):
        return event
    return None if any(_is_handled(each, text) for each in _TASK_ID.findall(text)) else event


def _is_handled(task_id: str, text: str) -> bool:
    if task_id in _running:
        return True
    # A task may end with an error that no attempt raised, as a stored job does at its third crash.
    error_type = _failed.get(task_id)
    return error_type is not None and ("task_finished" not in text or error_type in text)


add_global_event_processor(_drop_logged_failure)
