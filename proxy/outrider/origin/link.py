"""Whether the link is what limits requests, and at what rate. No I/O and no clock.

Bodies that slow each other down are sharing a link: several arrive at once, each at under half the speed
of one alone. Their sum is then the link's rate. The wait for a reply's head is no guide, since it also
rises when the store or this machine is busy.
"""

from collections.abc import Callable
from math import inf

# One connection to S3. A store that is faster than this is taken to be as fast.
_CONNECTION_RATE = 80e6
# Bodies are judged over this long, and a lone one once it has run for the second figure.
_INTERVAL, _LONE_SECONDS = 0.06, 0.015
# So many at once are a crowd, which is slowed below the first share of a lone body's speed, and not above
# the second.
_CROWD, _SLOWED, _UNSLOWED = 2.0, 0.5, 0.8
# A rate falls by at most this at a time. The link's rises by the second figure if it holds requests back
# while a crowd is not slowed, or while bodies arrive for under the third's share of the time.
_FALL, _RISE, _QUIET = 0.75, 1.5, 0.7
# A process that is busier than this may be what slows its bodies.
_BUSY = 0.5
# A link that has not been full for this long is taken to have no limit again.
_MEMORY_SECONDS = 30.0


class Link:
    """`busy` gives the share of the time since its last call in which this process ran, or waited to."""

    def __init__(self, busy: Callable[[float], float] = lambda _: 0) -> None:
        self._busy = busy
        self.rate = inf
        self.connection_rate = _CONNECTION_RATE
        self.full = False  # in the last interval
        self.held_back = False  # a request had to wait in this one
        self.received = 0
        self.bodies = 0
        self._now = self._since = self._full_at = 0.0
        self._counted = self._counted_since = 0.0
        self._body_seconds = self._lone_seconds = self._lone_bytes = 0.0

    def body_began(self, now: float) -> None:
        self.update(now)
        self.bodies += 1

    def body_ended(self, now: float) -> None:
        self.update(now)
        self.bodies -= 1

    def update(self, now: float) -> None:
        seconds, count = now - self._now, self.received - self._counted
        self._now, self._counted = now, self.received
        self._body_seconds += self.bodies * seconds
        if self.bodies == 1:
            self._lone_seconds += seconds
            self._lone_bytes += count
            if self._lone_seconds >= _LONE_SECONDS and self._lone_bytes:
                self._measured_alone(self._lone_bytes / self._lone_seconds)
                self._lone_seconds = self._lone_bytes = 0
        if now - self._since >= _INTERVAL:
            self._judge(now - self._since, self._counted - self._counted_since)
            self._since, self._counted_since, self._body_seconds = now, self._counted, 0
            self.held_back = False

    def _measured_alone(self, rate: float) -> None:
        self.connection_rate = min(_CONNECTION_RATE, max(rate, self.connection_rate * _FALL))

    def _judge(self, seconds: float, count: float) -> None:
        bodies, rate = self._body_seconds / seconds, count / seconds
        each = rate / bodies if bodies else 0
        self.connection_rate = min(_CONNECTION_RATE, max(self.connection_rate, each if bodies >= 1 else 0))
        slowed = bodies >= _CROWD and 0 < each < self.connection_rate * _SLOWED
        busy = self._busy(self._now) > _BUSY
        self.full = slowed and not busy
        if self.full:
            self.rate = rate if self.rate == inf else max(rate, self.rate * _FALL)
            self._full_at = self._now
        elif self._now - self._full_at > _MEMORY_SECONDS:
            self.rate = inf
        else:
            spare = busy or bodies < _QUIET or (bodies >= _CROWD and each > self.connection_rate * _UNSLOWED)
            self.rate = max(rate, self.rate * (_RISE if self.held_back and spare else 1))
