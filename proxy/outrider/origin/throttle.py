"""How many requests a second a store takes, once it has refused some. No I/O and no clock.

A refusal lowers the rate to less than the store was taking, and it then doubles at a steady pace, as in the
SDKs' adaptive mode. Background requests get what all others leave of the rate. Retries keep to it among
themselves, so that a store which refuses a few requests at random slows no client.
"""

from collections import deque
from math import inf

# Of the rate that was being taken, and the least that is ever allowed.
_KEPT, _LEAST_RATE = 0.7, 4.0
# Refusals this close together answer one burst of requests, and count once.
_BURST_SECONDS = 0.25
_DOUBLING_SECONDS, _MEMORY_SECONDS = 2.0, 10.0
# So much unused time may be saved up, and so much be owed for requests that could not wait.
_SAVED_SECONDS, _OWED_SECONDS = 0.1, 1.0
# Above the rate of any one sidecar.
_MAX_COUNTED = 8192


class Throttle:
    def __init__(self) -> None:
        self._taken: deque[float] = deque(maxlen=_MAX_COUNTED)
        self._refused_at = -inf
        self._rate = inf
        self._next = self._next_retry = 0.0

    def active(self, now: float) -> bool:
        return now - self._refused_at < _MEMORY_SECONDS

    def rate(self, now: float) -> float:
        return self._rate * 2 ** ((now - self._refused_at) / _DOUBLING_SECONDS) if self.active(now) else inf

    def taken(self, now: float) -> None:
        self._taken.append(now)

    def refused(self, now: float) -> None:
        if now - self._refused_at > _BURST_SECONDS:
            while self._taken and self._taken[0] < now - 1:
                self._taken.popleft()
            self._rate = max(_LEAST_RATE, _KEPT * len(self._taken))
            self._refused_at = now

    def wait(self, now: float) -> float:
        """How long until the rate allows a background request."""
        return max(0.0, self._next - now)

    def spend(self, now: float) -> None:
        if self.active(now):
            self._next = self._after(self._next, now)

    def retry(self, now: float) -> float:
        """Count a retry, and say how long it must wait."""
        self.spend(now)
        due, self._next_retry = self._next_retry, self._after(self._next_retry, now)
        return max(0.0, due - now)

    def _after(self, due: float, now: float) -> float:
        return min(max(due, now - _SAVED_SECONDS) + 1 / self.rate(now), now + _OWED_SECONDS)
