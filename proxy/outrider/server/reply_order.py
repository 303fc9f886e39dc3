"""When each reply begins, so that a burst of large reads does not hold up a small one.

Large replies begin, in order, once all the requests of a turn of the event loop have been parsed: each one
empties the processor's caches, and parsing between them would cost twice as much. The loop looks at its
sockets once a turn, so while small replies are being asked for, large ones get only a slice of each.
"""

import asyncio
import time
from collections import deque
from collections.abc import Callable

# About one reply of 512 KiB. A turn itself costs a few microseconds.
SLICE_SECONDS = 0.0002
# Small replies this close together are written in one run, which wakes their clients once, not once each.
BACK_TO_BACK_SECONDS = 0.0001
# With no small reply for this long, nobody gains from the extra turns.
QUIET_SECONDS = 1.0

Job = Callable[[], None]


class ReplyOrder:
    """Each job runs once, now or in a later turn, and must not raise."""

    def __init__(self, clock: Callable[[], float] = time.monotonic) -> None:
        self._clock = clock
        self._small: list[Job] = []
        self._large: deque[Job] = deque()
        self._small_at = float("-inf")
        self._called = False

    def small(self, job: Job) -> None:
        if self._small:
            self._small.append(job)
        elif self._clock() - self._small_at < BACK_TO_BACK_SECONDS:
            self._small.append(job)
            self._call_next()
        else:
            job()
            self._small_at = self._clock()

    def large(self, job: Job) -> None:
        self._large.append(job)
        self._call_next()

    def _call_next(self) -> None:
        if not self._called:
            self._called = True
            asyncio.get_running_loop().call_soon(self._next)

    def _next(self) -> None:
        small, self._small, self._called = self._small, [], False
        for job in small:
            job()
        began = self._clock()
        shared = began - self._small_at < QUIET_SECONDS
        while self._large:
            if shared and self._clock() - began >= SLICE_SECONDS:
                return self._call_next()
            self._large.popleft()()
