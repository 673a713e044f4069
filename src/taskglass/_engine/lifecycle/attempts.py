"""Where the executors report that an attempt begins and ends. It takes the lock for them."""

from asyncio import CancelledError
from collections.abc import Callable
from concurrent.futures import Future
from contextvars import Context
from functools import partial
from typing import Any

from taskglass._engine.attempt import CURRENT, Attempt, AttemptHost, Executor
from taskglass._engine.attempt.executors import make_executors
from taskglass._engine.attempt.hooks import run_hooks
from taskglass._engine.attempt.progress import ProgressReports
from taskglass._engine.attempt.slowness import SlowAttempts
from taskglass._engine.attempt.stopping import Stopper
from taskglass._engine.base import Phase, Runtime
from taskglass._engine.dispatch import Dispatcher
from taskglass._engine.lifecycle.conclusions import Conclusions
from taskglass._engine.lifecycle.lifecycle import Lifecycle
from taskglass._engine.task import Events, Failure
from taskglass._engine.task.ending import read_failure
from taskglass._integrations.detection import Integrations
from taskglass._model.words import EventKind
from taskglass._util.lock import perform


class Attempts(AttemptHost):
    """What the executors report to."""

    def __init__(
        self,
        *,
        runtime: Runtime,
        events: Events,
        dispatcher: Dispatcher,
        lifecycle: Lifecycle,
        context_of: Callable[[Attempt], Any],
        carried: Callable[[Context], dict[Any, Any]],
    ) -> None:
        self._runtime = runtime
        self._events = events
        self._dispatcher = dispatcher
        self._lifecycle = lifecycle
        self._timing = lifecycle.timing
        self._integrations = Integrations(runtime.settings.integrations)
        self.progress = ProgressReports(runtime, events)
        self.executors: dict[str, Executor] = {}
        self.stopper = Stopper(runtime, self, self.executors)
        self.executors.update(
            make_executors(
                runtime, host=self, stopper=self.stopper, context_of=context_of, carried=carried
            )
        )
        self._slow = SlowAttempts(runtime, events, self.stopper)
        self.conclusions = Conclusions(
            runtime=runtime,
            events=events,
            dispatcher=dispatcher,
            lifecycle=lifecycle,
            stopper=self.stopper,
            progress=self.progress,
        )

    def begin(self, attempt: Attempt) -> bool:
        CURRENT.set(attempt)
        integrations = self._integrations.in_use()
        if (self._events.bus.hooks or integrations) and not attempt.ended:
            run_hooks(attempt, self._events, integrations)
        lock = self._runtime.lock
        try:
            with lock.mutex:
                self._dispatcher.note_begin(attempt)
                if not attempt.ended:
                    self._begin(attempt)
                actions = lock.take_actions()
        except BaseException as error:
            self._runtime.on_error(attempt, error)
        else:
            if actions is not None:
                perform(actions)
        if not attempt.code_running:
            attempt.release()
        return attempt.code_running

    def _begin(self, attempt: Attempt) -> None:
        task = attempt.task
        runtime = self._runtime
        policy = task.policy
        # A shutdown may have begun, or the lead been lost, since the launch.
        too_late = runtime.closing and not self._lifecycle.may_start_late(task)
        if too_late or (policy.singleton and not self._dispatcher.gates.leader.admits(task)):
            self._lifecycle.replan(task)
            self._dispatcher.refill()
            return
        now = runtime.clock.now()
        self._timing.begin_attempt(task, now)
        attempt.begin(now, during_shutdown=runtime.closing)
        if "attempt_started" in self._events.bus.wanted:
            self._events.emit(
                EventKind.ATTEMPT_STARTED,
                task,
                attempt=attempt.number,
                trace=attempt.trace,
                waited=max(now - task.due, 0.0),
                streak=task.streak,
                timeout=policy.timeout,
            )
        if policy.timeout is not None or policy.heartbeat_timeout is not None or policy.worker:
            self.stopper.watch(attempt)
        if not policy.worker:
            self._slow.watch(attempt)
        attempt.note_code_start()

    def continue_on_loop(self, attempt: Attempt, coroutine: Any) -> None:
        if not self._runtime.lock.run(self._move_to_loop, attempt, coroutine):
            coroutine.close()
            self.end(attempt, None, CancelledError())

    def _move_to_loop(self, attempt: Attempt, coroutine: Any) -> bool:
        if attempt.ended:  # It was abandoned meanwhile.
            return False
        attempt.move_to_loop(coroutine)
        self.executors["loop"].start(attempt)
        self.stopper.send_pending_cancel(attempt)
        self._dispatcher.leave_thread_gate(attempt.task)
        return True

    def wait_for_call(self, attempt: Attempt, call: Future[Any]) -> bool:
        self.executors[attempt.run_in].note_outlasting(attempt, call)
        return self._runtime.lock.run(self.stopper.stop_calls, attempt)

    def end(self, attempt: Attempt, value: Any, error: Any, survives: bool = False) -> None:
        lock = self._runtime.lock
        failure = None
        if error is not None:
            if lock.held_here():  # The garbage collector is closing a coroutine.
                lock.after_release(partial(self.end, attempt, value, error, survives))
                return
            failure = error if type(error) is Failure else self.read_error(attempt, error)
        if attempt.blocks and not survives and not lock.held_here():
            lock.run(self._end_open_blocks, attempt)
        if attempt.executor_calls and not survives and (call := attempt.unfinished_call()):
            self._end_after(call, attempt, value, error)
            return
        try:
            with lock.mutex:
                attempt.note_code_end(survives=survives)
                if attempt.stop is not None and error is None and not survives:
                    self._note_return(attempt)
                if attempt.ended:
                    self.conclusions.abandoned_code_ended(attempt, value, failure)
                else:
                    self.conclusions.conclude(attempt, value, failure)
                self._dispatcher.refill(at_once=attempt.run_in != "loop")
                finished = attempt.task.outcome is not None
                actions = lock.take_actions()
        except BaseException as internal:
            self._runtime.on_error(attempt, internal)
        else:
            if finished:
                attempt.task.release()
            if actions is not None:
                perform(actions)
        if not survives:
            attempt.release()

    def _end_open_blocks(self, attempt: Attempt) -> None:
        """The function was closed inside a `children()` block, or left one open."""
        for block in attempt.blocks or ():
            attempt.remove_block(block)
            if (ended := block.cancel_at_end()) is not None:
                attempt.add_calls([ended])

    def _note_return(self, attempt: Attempt) -> None:
        if attempt.policy.singleton and attempt.stop is not None and not attempt.stop.seen:
            self._dispatcher.gates.leader.claims.note_return(attempt.task)

    def _end_after(self, call: Future[Any], attempt: Attempt, value: Any, error: Any) -> None:
        """As with a thread, the attempt is stopping until the call returns or the grace is over."""
        if attempt.stop is not None and attempt.stop.forced:
            self.end(attempt, value, error, survives=True)
        call.add_done_callback(lambda _: self.end(attempt, value, error))

    def read_error(self, attempt: Attempt, error: BaseException) -> Failure:
        runtime = self._runtime
        kind = type(error)  # `isinstance` would ask the error itself.
        # asyncio.run cancels every task as it ends, and we may hear of it here first.
        ctrl_c = issubclass(kind, KeyboardInterrupt)
        if (ctrl_c or runtime.loop.is_torn_down()) and attempt.run_in == "loop":
            runtime.lock.run(runtime.advance, Phase.CLOSING if ctrl_c else Phase.DRAINING)
            runtime.lock.run(self.stopper.note_foreign_cancel, attempt)
        if attempt.stop and attempt.stop.cancel_sent and issubclass(kind, CancelledError):
            return Failure(error, None)
        return read_failure(error, attempt.policy, runtime.masker, runtime.clock)

    def abandon(self, attempt: Attempt) -> None:
        self.conclusions.conclude(attempt, None, None)
        if attempt.task.outcome is not None:
            self._runtime.lock.after_release(attempt.task.release)
        self._dispatcher.refill()

    def end_with_loop(self, attempt: Attempt) -> None:
        """End an attempt whose loop has closed, so that its code will never run again."""
        self.stopper.cancel(attempt, None)
        attempt.note_code_end()
        self.abandon(attempt)

    def end_after_error(self, attempt: Attempt, failure: Failure) -> None:
        """Close an attempt after an error in the engine. The caller finishes its task."""
        under_way = attempt.under_way
        now = self._runtime.clock.now()
        if under_way and attempt.code_running:
            self.stopper.flag(attempt)
            self._runtime.loop.post(self.executors[attempt.run_in].interrupt, attempt)
        self._dispatcher.end(attempt)
        if under_way:
            self.stopper.unwatch(attempt, now)
            self.conclusions.report(attempt, "failed", failure=failure, decision=None, now=now)
