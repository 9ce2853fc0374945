"""Runs coroutines concurrently, without leaking tasks or wrapping errors in an `ExceptionGroup`."""

import asyncio
import time
from collections.abc import Coroutine, Iterable
from typing import Any

MAX_BLOCKING_S = 0.01
PAUSE_FRACTION = 0.05  # of the time for which the event loop was blocked


async def gather_all[T](coroutines: Iterable[Coroutine[Any, Any, T]]) -> list[T]:
    """Wait for all `coroutines`, even if one fails. Return their results, or raise the first exception."""
    results: list[T] = []
    for result in await asyncio.gather(*coroutines, return_exceptions=True):
        if isinstance(result, BaseException):
            raise result
        results.append(result)
    return results


async def wait_first_completed(*coroutines: Coroutine[Any, Any, object]) -> None:
    """Run `coroutines` until one completes, cancel the others, and raise the first exception, if any."""
    tasks = [asyncio.create_task(coroutine) for coroutine in coroutines]
    try:
        await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
    finally:
        for task in tasks:
            task.cancel()
        results = await asyncio.gather(*tasks, return_exceptions=True)
    for result in results:
        if isinstance(result, Exception):
            raise result


async def pause_after_blocking(started_s: float) -> float:
    """Sleep if the caller has blocked the event loop since the monotonic `started_s`. Return the new start.

    `sleep(0)` would allow one iteration of the loop, and an HTTP request or a commit needs many.
    """
    if (blocked_s := time.monotonic() - started_s) < MAX_BLOCKING_S:
        return started_s
    await asyncio.sleep(PAUSE_FRACTION * blocked_s)
    return time.monotonic()


async def cancel_remaining_tasks(timeout_s: float) -> None:
    """Cancel all other tasks, repeatedly for up to `timeout_s`, because cleanup can block on the broker."""
    loop = asyncio.get_running_loop()
    deadline_s = loop.time() + timeout_s
    while (other_tasks := asyncio.all_tasks() - {asyncio.current_task()}) and loop.time() < deadline_s:
        for task in other_tasks:
            task.cancel()
        await asyncio.wait(other_tasks, timeout=0.02)
