"""Reads an exception: its text for events, and its leaves for the retry rules.

The traceback module is not used: it costs some 100 microseconds a failure and bounds nothing.
"""

from functools import lru_cache
from typing import Final

from taskglass._model.errors import FatalError, ProcessDied, TaskError
from taskglass._model.masking import Masker
from taskglass._model.report.events import ErrorInfo
from taskglass._model.report.stacks import render
from taskglass._util.text import MAX_MESSAGE, clean, identifier, text_of

MAX_TRACEBACK: Final = 16_000
MAX_EXCEPTIONS: Final = 20

_HAVE_EXIT_CODES: Final = (SystemExit, TaskError, FatalError, ProcessDied)
_CAUSE: Final = "\nThe above exception was the direct cause of the following exception:\n\n"
_CONTEXT: Final = "\nDuring handling of the above exception, another exception occurred:\n\n"


def describe(error: BaseException, masker: Masker) -> ErrorInfo:
    """The exception as bounded, masked text. Never raises. Runs user code, so hold no lock."""
    name = _type_name(error)
    message = masked_text(error, masker)
    try:
        qualified = _qualified_name(error)
        traceback = _traceback(error, message, masker, seen=set())
    except BaseException:  # An exception class may override any attribute.
        qualified = name
        traceback = f"{name}: {message}\n"
    return ErrorInfo(
        type=name, message=message, traceback=_bounded(traceback), qualified_type=qualified
    )


def caused_by(error: BaseException, cause: ErrorInfo | None, masker: Masker) -> ErrorInfo:
    """Describe an exception of our own, whose cause is described already."""
    info = describe(error, masker)
    if cause is None:
        return info
    return info._replace(traceback=_bounded(cause.traceback + _CAUSE + info.traceback))


def masked_text(value: object, masker: Masker, limit: int = MAX_MESSAGE) -> str:
    """`str(value)`, masked before it is cut, since a pattern may not match half of a secret."""
    text = text_of(value, 2 * limit)
    text = masker.mask(text)
    return text if len(text) <= limit else clean(text, limit)


@lru_cache(512)  # A failure usually comes by a path that another has taken.
def _masked_frames(frames: str, masker: Masker) -> str:
    return masker.mask(frames)


def _bounded(traceback: str) -> str:
    if len(traceback) <= MAX_TRACEBACK:
        return traceback
    quarter = MAX_TRACEBACK // 4
    return f"{traceback[: quarter - 13]}\n... cut ...\n{traceback[-3 * quarter :]}"


def _type_name(error: BaseException) -> str:
    return identifier(type(error).__name__)


def _qualified_name(error: BaseException) -> str:
    module = type(error).__module__
    name = type(error).__qualname__
    if module.startswith("taskglass._"):
        module = "taskglass"
    return identifier(name if module == "builtins" else f"{module}.{name}")


def _traceback(error: BaseException, message: str, masker: Masker, seen: set[int]) -> str:
    seen.add(id(error))
    text = ""
    earlier = error.__cause__
    if earlier is None and not error.__suppress_context__:
        earlier = error.__context__
    if earlier is not None and id(earlier) not in seen and len(seen) < MAX_EXCEPTIONS:
        joint = _CAUSE if earlier is error.__cause__ else _CONTEXT
        text = _traceback(earlier, masked_text(earlier, masker), masker, seen) + joint
    places = []
    link = error.__traceback__
    while link is not None:
        code = link.tb_frame.f_code
        places.append((code.co_filename, link.tb_lineno, code.co_name))
        link = link.tb_next
    if frames := render(places):
        text += "Traceback (most recent call last):\n" + _masked_frames(frames, masker)
    last = f"{_type_name(error)}: {message}" if message else _type_name(error)
    for note in getattr(error, "__notes__", ())[:10]:
        last += "\n" + masked_text(note, masker)
    # Indented, so that a message with a newline cannot pass for a log record of its own.
    text += last.replace("\n", "\n    ") + "\n"
    if isinstance(error, BaseExceptionGroup):
        text += _members(error.exceptions, masker, seen)
    return text


def _members(members: tuple[BaseException, ...], masker: Masker, seen: set[int]) -> str:
    text = ""
    for index, member in enumerate(members):
        if len(seen) >= MAX_EXCEPTIONS or index >= MAX_EXCEPTIONS:
            return f"{text}  +--- and {len(members) - index} more\n"
        shown = "(shown above)"
        if id(member) not in seen:
            shown = _traceback(member, masked_text(member, masker), masker, seen)
        text += f"  +--- {index + 1} ---\n" + "".join(
            f"  | {line}\n" for line in shown.splitlines()
        )
    return text


def leaves(error: BaseException) -> list[BaseException]:
    """The exception itself, or every exception inside a group, however deep."""
    if not isinstance(error, BaseExceptionGroup):
        return [error]
    found: list[BaseException] = []
    pending: list[BaseException] = [error]
    seen: set[int] = set()
    while pending:
        each = pending.pop()
        if id(each) not in seen:  # Groups that share members would otherwise take exponential time.
            seen.add(id(each))
            if isinstance(each, BaseExceptionGroup):
                pending += reversed(each.exceptions)
            else:
                found.append(each)
    return found


def exit_code_of(errors: list[BaseException]) -> int | None:
    """The first exit code among these exceptions."""
    for leaf in errors:
        if isinstance(leaf, _HAVE_EXIT_CODES):
            code = getattr(leaf, "code" if isinstance(leaf, SystemExit) else "exit_code", None)
            if isinstance(code, int) and code.bit_length() < 64:  # Exporters store 64 bits.
                return int(code)
    return None
