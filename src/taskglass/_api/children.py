"""`Children`: a block inside an attempt, which no task that it adds outlives."""

from __future__ import annotations

import asyncio
import sys
from collections.abc import Awaitable, Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager, nullcontext, suppress
from typing import Any, Self, TypeAlias, TypeVar, TypeVarTuple, overload

from taskglass._api.handle import TaskHandle
from taskglass._api.lending import await_tasks, block_for_tasks
from taskglass._engine.attempt import Attempt
from taskglass._engine.engine import engine_of
from taskglass._engine.lifecycle.children import ChildGroup
from taskglass._model.declare.checks import Delay, Duration, stray_keywords
from taskglass._model.declare.limits import Cost
from taskglass._model.declare.specs import TaskSpec
from taskglass._model.errors import DeadlockError, NotRunningError
from taskglass._model.report.outcomes import Outcome, OutcomeError

_R = TypeVar("_R")
_Args = TypeVarTuple("_Args")

AsyncWork: TypeAlias = (
    TaskSpec[Callable[[*_Args], Awaitable[_R]]] | Callable[[*_Args], Awaitable[_R]]
)
PlainWork: TypeAlias = TaskSpec[Callable[[*_Args], _R]] | Callable[[*_Args], _R]


class Children:
    """From `current().children()`. Enter it with `async with`, or with `with` on a thread.

    The block ends when all its children have. If its task is canceled, times out or raises, they
    are canceled and awaited first. A child that ends badly cancels the rest, and the block raises
    an `ExceptionGroup`; with `fail_fast=False` it does neither, and the handles have the outcomes.
    """

    def __init__(self, attempt: Attempt, fail_fast: bool) -> None:
        self._attempt = attempt
        self._fail_fast = fail_fast
        self._engine = engine_of(attempt)
        self._group: ChildGroup | None = None
        self._body: asyncio.Task[Any] | None = None  # While it is inside the block.
        self._canceled_body = False
        self._raised_by_add: BaseException | None = None

    @overload
    def add(
        self,
        spec: AsyncWork[*_Args, _R],
        /,
        *args: *_Args,
        delay: Delay | None = None,
        labels: Mapping[str, object] | None = None,
        priority: Duration | None = None,
        cost: Cost | None = None,
    ) -> TaskHandle[_R]: ...
    @overload
    def add(
        self,
        spec: PlainWork[*_Args, _R],
        /,
        *args: *_Args,
        delay: Delay | None = None,
        labels: Mapping[str, object] | None = None,
        priority: Duration | None = None,
        cost: Cost | None = None,
    ) -> TaskHandle[_R]: ...
    def add(  # type: ignore[misc]
        self,
        spec: Any,
        /,
        *args: Any,
        delay: Any = None,
        labels: Any = None,
        priority: Any = None,
        cost: Any = None,
        **stray: Any,
    ) -> TaskHandle[Any]:
        """Add a job, with the `delay`, `labels`, `priority` and `cost` that `sup.add` takes.

        It has its parent's labels, and its priority unless it has its own. Once the block has
        failed or was stopped, this raises what the block will.
        """
        if stray:
            raise stray_keywords("add", stray)
        if (group := self._group) is None:
            raise NotRunningError(
                "Children are added inside `async with current().children() as group:` (plain"
                " `with` on a thread), not before or after it."
            )
        if group.canceled:
            self._engine.change(None, group.note_cancel)
            self._raise_from_add(group)
        try:
            handle: TaskHandle[Any] = self._engine.add(
                spec, args, delay=delay, labels=labels, priority=priority, cost=cost, group=group
            )
        except NotRunningError:
            self._engine.change(None, group.note_undone)
            self._raise_from_add(group)
            raise
        return handle

    def _raise_from_add(self, group: ChildGroup) -> None:
        if (error := self._error_to_raise(group, None)) is not None:
            self._raised_by_add = error
            raise error

    def __enter__(self) -> Self:
        self._engine.deadlocks.refuse_blocking(
            "`with current().children()`", "async with current().children()"
        )
        self._open()
        return self

    def __exit__(self, _kind: object, error: BaseException | None, _traceback: object) -> None:
        group = self._begin_leaving(error)
        while group.active:
            try:
                block_for_tasks(self._engine, group.waiters, _ended(group), None, _awaited(group))
            except DeadlockError as raised:
                self._begin_leaving(error := raised)
        self._leave(group, error)

    async def __aenter__(self) -> Self:
        self._open()
        self._body = asyncio.current_task()
        return self

    async def __aexit__(self, _kind: object, error: BaseException | None, _tb: object) -> None:
        body = self._body
        self._body = None
        ours_alone = self._canceled_body and body is not None and not body.uncancel()
        if ours_alone and isinstance(error, asyncio.CancelledError):
            error = None
        group = self._begin_leaving(error)
        if isinstance(error, GeneratorExit):  # It cannot wait here, so the attempt will.
            return
        while group.active:
            try:
                with nullcontext() if error is None else _shield_from_anyio():
                    await await_tasks(self._engine, group.waiters, _ended(group), _awaited(group))
            except (asyncio.CancelledError, DeadlockError) as raised:
                self._begin_leaving(error := raised)
        self._leave(group, error)

    def _open(self) -> None:
        if self._group is not None or not self._attempt.under_way:
            raise NotRunningError(
                "A children() block is entered once at a time, and while its attempt runs."
                " Call current().children() again for another."
            )
        on_failure = self._on_failure if self._fail_fast else None
        self._group = self._engine.lock.run(self._engine.children.open, self._attempt, on_failure)

    def _on_failure(self) -> None:
        """Any thread may call this. A body on a thread cannot be interrupted."""
        if (body := self._body) is not None:
            with suppress(RuntimeError):  # Its loop has closed.
                body.get_loop().call_soon_threadsafe(self._cancel_body)

    def _cancel_body(self) -> None:
        body = self._body
        if body and not (self._canceled_body or body.cancelling() or self._attempt.protected):
            self._canceled_body = body.cancel()

    def _begin_leaving(self, error: BaseException | None) -> ChildGroup:
        assert self._group is not None
        if error is not None:
            self._engine.change(None, self._group.cancel)
        return self._group

    def _leave(self, group: ChildGroup, error: BaseException | None) -> None:
        self._engine.change(None, group.close)
        own = None if error is self._raised_by_add else error
        self._group = None
        self._raised_by_add = None
        if (raised := self._error_to_raise(group, own) or error) is not None:
            # A group holds the body's own error already, and any other is of our making.
            if raised is not error:
                raise raised from None
            raise raised

    def _error_to_raise(self, group: ChildGroup, error: Any) -> BaseException | None:
        if error is not None and not isinstance(error, Exception):
            return None
        if isinstance(error, OutcomeError) and error.outcome.kind in ("canceled", "force_aborted"):
            error = None  # The body met a child that we canceled.
        if failures := group.failures.copy():
            errors = [_error_of(name, outcome) for name, outcome in failures]
            if error is not None and not any(error is each for each in errors):
                errors.append(error)
            return ExceptionGroup(f"A child of {self._attempt.policy.name} ended badly", errors)
        if group.cut_short and error is None:
            engine = self._engine
            own_task = self._engine.deadlocks.caller() is self._attempt
            engine.change(None, engine.stopper.note_foreign_cancel, self._attempt, own_task)
            return asyncio.CancelledError()
        return None

    def __repr__(self) -> str:
        active = len(self._group.active) if self._group else 0
        return f"<Children of {self._attempt.policy.name}: {active} active>"


@contextmanager
def _shield_from_anyio() -> Iterator[None]:
    """A canceled scope of anyio cancels again in every turn of the loop, so a wait would spin."""
    with ExitStack() as stack:
        if (anyio := sys.modules.get("anyio")) is not None:
            stack.enter_context(anyio.CancelScope(shield=True))
        try:
            yield
        except GeneratorExit:  # A force-abort closes it from outside, where anyio refuses to exit.
            stack.pop_all()
            raise


def _ended(group: ChildGroup) -> Callable[[], bool]:
    return lambda: not group.active


def _awaited(group: ChildGroup) -> Any:
    """Canceled children are sure to end."""
    return () if group.canceled else group.active


def _error_of(name: str, outcome: Outcome[Any]) -> Exception:
    if isinstance(outcome.error, Exception):
        return outcome.error
    error = OutcomeError(f"The child {name} ended {outcome.kind}.", outcome)
    error.__cause__ = outcome.error
    return error
