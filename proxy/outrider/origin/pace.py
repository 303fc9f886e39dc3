"""What the origin's timing has been, and what follows from it: part sizes, hedges and back-off."""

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
# How long one SlowDown keeps prefetch throttled.
_THROTTLE_SECONDS = 2.0


class Pace:
    def __init__(self) -> None:
        self.latency = _FIRST_LATENCY
        self.bandwidth = _FIRST_BANDWIDTH
        self._samples = 0
        self._hedges = 1.0
        self._throttle = 0
        self._throttled_at = 0.0

    def answered(self, seconds: float) -> None:
        """Track the median time to a response's head: each sample moves it by a bounded step."""
        self._samples += 1
        step = 1 + max(0.05, 1 / self._samples)
        self.latency = min(max(seconds, self.latency / step, 1e-4), self.latency * step)
        self._hedges = min(self._hedges + HEDGE_SHARE, _HEDGE_BURST)

    def transferred(self, count: int, seconds: float) -> None:
        if count >= _BANDWIDTH_SAMPLE and seconds > 0:
            self.bandwidth = min(max(count / seconds, self.bandwidth / 1.05), self.bandwidth * 1.05)

    @property
    def part(self) -> int:
        """The size at which a request spends as long receiving as waiting."""
        return min(max(int(self.latency * self.bandwidth), MIN_PART), MAX_PART)

    @property
    def hedge_delay(self) -> float:
        return max(_MIN_HEDGE_DELAY, 2.5 * self.latency)

    def take_hedge(self) -> bool:
        if self._hedges < 1:
            return False
        self._hedges -= 1
        return True

    def slow_down(self, now: float) -> None:
        """The origin said SlowDown. Replies to one burst of requests count once."""
        if now - self._throttled_at > self.latency:
            self._throttle = min(self.throttle(now) + 1, 6)
            self._throttled_at = now

    def throttle(self, now: float) -> int:
        """How many times prefetch should halve its requests and its window."""
        if not self._throttle:
            return 0
        return max(0, self._throttle - int((now - self._throttled_at) / _THROTTLE_SECONDS))
