"""Where prefetch counts what it could not do. None of it changes a response."""

from outrider.metrics import Metrics


class Failures:
    def __init__(self, metrics: Metrics) -> None:
        self._metrics = metrics
        self.errors = metrics.counter("outrider_prefetch_errors_total", "Prefetches that failed.")
        self.skip("broken", 0)  # so that the metric exists from the start

    def skip(self, reason: str, count: int = 1) -> None:
        self._metrics.counter(
            "outrider_prefetch_files_skipped_total", "Files that prefetch could not use.", reason=reason
        ).value += count
