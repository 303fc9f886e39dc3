"""The owner of a group of tasks, each of which runs until it ends or the owner closes."""

import asyncio
from collections.abc import Coroutine
from typing import Any, TypeVar

_T = TypeVar("_T")


class Tasks:
    def __init__(self) -> None:
        self._running: set[asyncio.Task[Any]] = set()

    def __len__(self) -> int:
        return len(self._running)

    def spawn(self, work: Coroutine[Any, Any, _T]) -> asyncio.Task[_T]:
        return self.adopt(asyncio.create_task(work))

    def adopt(self, task: asyncio.Task[_T]) -> asyncio.Task[_T]:
        self._running.add(task)
        task.add_done_callback(self._running.discard)
        return task

    def cancel(self) -> None:
        for task in self._running:
            task.cancel()

    async def close(self) -> None:
        """Cancel them all, and whatever they start as they end, and wait."""
        while self._running:
            await asyncio.sleep(0)  # a task cancelled before its first step would skip its own clean-up
            self.cancel()
            await asyncio.gather(*self._running, return_exceptions=True)
