"""What one bucket's timing has been, and what follows from it: part sizes and hedges."""

from outrider.origin.link import Link
from outrider.origin.throttle import Throttle

# Before anything is measured, assume S3 Standard.
_FIRST_LATENCY = 0.03
_FIRST_BANDWIDTH = 80e6
# Smaller parts would be billed more often for little gain; larger ones keep a reader waiting.
MIN_PART = 2 << 20
MAX_PART = 8 << 20
# A body shorter than this arrives in one burst and says nothing about bandwidth.
_BANDWIDTH_SAMPLE = 1 << 20

HEDGE_SHARE = 0.05
_HEDGE_BURST = 8.0
# Sooner than this, a late reply is more often our own busy loop than a slow origin.
_MIN_HEDGE_DELAY = 0.05


class Pace:
    def __init__(self, link: Link | None = None) -> None:
        self.latency = _FIRST_LATENCY
        self.bandwidth = _FIRST_BANDWIDTH
        self._samples = 0
        self._hedges = 1.0
        self.link = link or Link()
        self.throttle = Throttle()

    def answered(self, seconds: float) -> None:
        """Track the median time to a response's head: each sample moves it by a bounded step."""
        self._samples += 1
        step = 1 + max(0.05, 1 / self._samples)
        rise = 1 if self.link.full else step  # a queue of our own making is no latency
        self.latency = min(max(seconds, self.latency / step, 1e-4), self.latency * rise)
        self._hedges = min(self._hedges + HEDGE_SHARE, _HEDGE_BURST)

    def transferred(self, count: int, seconds: float) -> None:
        if count >= _BANDWIDTH_SAMPLE and seconds > 0:
            self.bandwidth = min(max(count / seconds, self.bandwidth / 1.05), self.bandwidth * 1.05)

    @property
    def part(self) -> int:
        """The size at which a request spends as long receiving as waiting."""
        return min(max(int(self.latency * self.bandwidth), MIN_PART), MAX_PART)

    @property
    def trip(self) -> float:
        """How long a part takes."""
        return self.latency + self.part / self.bandwidth

    @property
    def hedge_delay(self) -> float:
        return max(_MIN_HEDGE_DELAY, 2.5 * self.latency)

    def take_hedge(self, now: float) -> bool:
        if self._hedges < 1 or self.link.full or self.throttle.active(now):
            return False
        self._hedges -= 1
        return True
