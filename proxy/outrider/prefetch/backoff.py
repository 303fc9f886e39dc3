"""When prefetch holds back by itself, and why. No I/O and no clock."""

from cachetools import LRUCache

from outrider.prefetch import tuning

_MAX_TABLES = 256
_MAX_REASONS = 16

Reading = tuple[str, str, str]  # a client, a bucket and a table's root


class Backoff:
    def __init__(self) -> None:
        self._losses: LRUCache[Reading, int] = LRUCache(_MAX_TABLES)
        self._busy_sweeps = 0

    @property
    def short_of_cpu(self) -> bool:
        return self._busy_sweeps >= tuning.BUSY_SWEEPS

    def loop_was_busy(self, share: float) -> None:
        """For this share of the time since the last sweep, the event loop ran or waited for a core."""
        self._busy_sweeps = self._busy_sweeps + 1 if share >= tuning.BUSY_SHARE else 0

    def is_losing(self, reading: Reading) -> bool:
        return self._losses.get(reading, 0) >= tuning.LOSING_SCANS

    def scan_ended(self, reading: Reading, fetched: int, used: int) -> None:
        if fetched and used < fetched * tuning.LOSING_SHARE:
            self._losses[reading] = self._losses.get(reading, 0) + 1
        elif fetched:
            self._losses.pop(reading, None)

    def reasons(self) -> list[str]:
        reasons = ["The sidecar is short of CPU, so it fetches less far ahead."] * self.short_of_cpu
        reasons += [
            f"Most of what was fetched ahead for {client or 'a client'}'s last scans of s3://{bucket}/{root} "
            "went unread, so its short queries there get no prefetch."
            for (client, bucket, root), losses in self._losses.items()
            if losses >= tuning.LOSING_SCANS
        ]
        return reasons[:_MAX_REASONS]
