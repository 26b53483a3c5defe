"""A manager's calls, for a program that runs on asyncio."""

from __future__ import annotations

import asyncio
import concurrent.futures
import contextlib
import contextvars
import inspect
import threading
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, TypeVar

if TYPE_CHECKING:
    from typing_extensions import ParamSpec

    P = ParamSpec("P")
T = TypeVar("T")


class _Cancel(threading.Event):
    """The task's own event, as the caller's may serve other calls too."""

    def __init__(self, callers: Any) -> None:
        super().__init__()
        self._callers = callers

    def is_set(self) -> bool:
        theirs = self._callers is not None and self._callers.is_set()
        return theirs or super().is_set()


async def awaited(
    method: Callable[P, T], /, *args: P.args, **options: P.kwargs
) -> T:
    """Call a method of a manager, and let the event loop run meanwhile.

    Cancelling the task cancels the call. ``CancelledError`` is raised once the
    call has returned, which takes at most 3 seconds. A method that has no
    ``cancel`` only reads, and is not waited for.
    """
    cancel = None
    if "cancel" in inspect.signature(method).parameters:
        cancel = options["cancel"] = _Cancel(options.get("cancel"))
    done: concurrent.futures.Future[T] = concurrent.futures.Future()
    context = contextvars.copy_context()

    def call() -> None:
        try:
            done.set_result(context.run(method, *args, **options))
        except BaseException as error:
            done.set_exception(error)

    # The loop's own pool is small, and the process would wait for it to end.
    threading.Thread(target=call, name="computevol", daemon=True).start()
    result = asyncio.wrap_future(done)
    try:
        return await asyncio.shield(result)
    except asyncio.CancelledError:
        if cancel:
            cancel.set()
            with contextlib.suppress(Exception):
                await asyncio.shield(result)
        raise
