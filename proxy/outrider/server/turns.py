"""When each reply begins, so that a burst of large reads does not hold up a small one.

The event loop looks at its sockets once a turn, so a request waits for all that the turn does. Large replies
get a slice of each turn, in their order of arrival. Small ones never wait for them.
"""

import asyncio
import time
from collections import deque
from collections.abc import Callable

# About one reply of 512 KiB. A turn itself costs a few microseconds.
SLICE_SECONDS = 0.0002
# Small replies this close together are written in one run, which wakes their clients once, not once each.
BACK_TO_BACK_SECONDS = 0.0001

Job = Callable[[], None]


class Turns:
    """Each job runs once, now or in a later turn, and must not raise."""

    def __init__(self, clock: Callable[[], float] = time.monotonic) -> None:
        self._clock = clock
        self._small: list[Job] = []
        self._large: deque[Job] = deque()
        self._spent = 0.0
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
        self._run_large()

    def _run_large(self) -> None:
        while self._large and self._spent < SLICE_SECONDS:
            began = self._clock()
            self._large.popleft()()
            self._spent += self._clock() - began
        if self._spent >= SLICE_SECONDS:
            self._call_next()

    def _call_next(self) -> None:
        if not self._called:
            self._called = True
            asyncio.get_running_loop().call_soon(self._next)

    def _next(self) -> None:
        small, self._small, self._called, self._spent = self._small, [], False, 0.0
        for job in small:
            job()
        self._run_large()
