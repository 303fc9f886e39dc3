"""What became of bytes that were fetched ahead, whether by prefetch or by a reply."""

from outrider.cache.extents import Extent
from outrider.metrics import Metrics


class AheadBytes:
    def __init__(self, metrics: Metrics) -> None:
        self.fetched = metrics.counter(
            "outrider_prefetch_fetched_bytes_total",
            "Bytes prefetched, or read ahead in vain.",
        )
        self.consumed = metrics.counter(
            "outrider_prefetch_consumed_bytes_total", "Prefetched bytes that were delivered to a client."
        )
        self.wasted = metrics.counter(
            "outrider_prefetch_wasted_bytes_total", "Bytes fetched ahead that were given up unread."
        )

    def unread(self, extent: Extent, count: int) -> None:
        """Count, once, bytes that no listener will hear of."""
        if not extent.wasted:
            extent.wasted = True
            self.fetched.value += count
            self.wasted.value += count
