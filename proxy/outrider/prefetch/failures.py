"""Where prefetch counts what it could not do. None of it changes a response."""

from types import TracebackType

import structlog

from outrider.metrics import Metrics


class Failures:
    """`with failures:` logs and counts an exception, and goes on."""

    def __init__(self, metrics: Metrics) -> None:
        self._metrics = metrics
        self.errors = metrics.counter("outrider_prefetch_errors_total", "Prefetches that failed.")
        self.skip("broken", 0)  # so that the metric exists from the start

    def __enter__(self) -> None:
        return None

    def __exit__(self, kind: object, error: BaseException | None, trace: TracebackType | None) -> bool:
        if isinstance(error, Exception):
            self.fault(error)
        return isinstance(error, Exception)

    def fault(self, error: BaseException) -> None:
        """Prefetch's own code has gone wrong."""
        self.errors.value += 1
        structlog.get_logger().error("prefetch failed", exc_info=error)

    def skip(self, reason: str, count: int = 1) -> None:
        self._metrics.counter(
            "outrider_prefetch_files_skipped_total", "Files that prefetch could not use.", reason=reason
        ).value += count
