"""All that we touch of asgiref's insides. tests/integrations/ runs it on three releases."""

from concurrent.futures import Executor
from contextlib import suppress
from typing import Any

from asgiref.sync import AsyncToSync, SyncToAsync, ThreadSensitiveContext


def send_sync_calls_to(executor: Executor) -> None:
    """Run this context's `sync_to_async` calls there, as Django's ASGI handler does per request."""
    context = ThreadSensitiveContext()
    executors: Any = SyncToAsync.context_to_thread_executor  # Typed for a pool; any will do.
    executors[context] = executor
    SyncToAsync.thread_sensitive_context.set(context)
    # If the supervisor started under async_to_sync, that caller's executor would come first.
    # Before 3.8, setting it to None would choose the loop's default executor.
    with suppress(AttributeError):
        del AsyncToSync.executors.current
