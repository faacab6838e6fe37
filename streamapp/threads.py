"""Parsing, rules and rendering are plain functions. They run in a thread and borrow the loop for I/O."""

import asyncio
import concurrent.futures
import contextvars
import ctypes
import gc
import sys
import threading
from collections.abc import Callable, Coroutine
from typing import Any, TypeVar

import uvloop

T = TypeVar("T")


class _Abandoned(BaseException):
    """Raised inside a thread whose result nobody waits for any more."""


class _JobThread(threading.Thread):
    loop: asyncio.AbstractEventLoop
    waiting_for: concurrent.futures.Future[Any] | None = None
    abandoned = False


def run_loop(main: Coroutine[Any, Any, T]) -> T:
    """Like `asyncio.run`, but it does not wait for the tasks that Faust may leave behind."""
    # Records make no cycles, and the default collector would take a third of the time to find that out.
    gc.freeze()
    gc.set_threshold(50_000, 20, 100)
    sys.setswitchinterval(0.001)  # a busy thread gives way to the loop sooner
    loop = uvloop.new_event_loop()
    asyncio.set_event_loop(loop)
    return loop.run_until_complete(main)


async def in_thread(function: Callable[..., T], *arguments: Any) -> T:
    """Like `asyncio.to_thread`, but cancelling interrupts the thread, and it never holds up an exit.

    Each call has a new thread, because libxml2 keeps every name that a thread has seen until it ends.
    """
    result: concurrent.futures.Future[T] = concurrent.futures.Future()
    result.set_running_or_notify_cancel()
    context = contextvars.copy_context()

    def work() -> None:
        try:
            result.set_result(context.run(function, *arguments))
        except _Abandoned:
            pass
        except (SystemExit, StopIteration) as error:  # either would stop the loop's side of the future
            result.set_exception(RuntimeError(f"The code raised {error!r}."))
        except BaseException as error:
            result.set_exception(error)

    thread = _JobThread(target=work, daemon=True)
    thread.loop = asyncio.get_running_loop()
    thread.start()
    try:
        return await asyncio.wrap_future(result)
    except asyncio.CancelledError:
        thread.abandoned = True
        if not result.done() and thread.ident:
            ctypes.pythonapi.PyThreadState_SetAsyncExc(
                ctypes.c_ulong(thread.ident), ctypes.py_object(_Abandoned)
            )
        if thread.waiting_for:
            thread.waiting_for.cancel()
        raise


def wait(coroutine: Coroutine[Any, Any, T]) -> T:
    """Runs a coroutine on the loop that started this thread, and waits for its result."""
    thread = threading.current_thread()
    assert isinstance(thread, _JobThread), "wait() works only under in_thread()"
    if thread.abandoned:
        coroutine.close()
        raise _Abandoned
    future = asyncio.run_coroutine_threadsafe(coroutine, thread.loop)
    thread.waiting_for = future
    return future.result()
