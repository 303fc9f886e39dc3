"""The counters of one kind of request to the origin."""

from dataclasses import dataclass
from typing import Self

from outrider.metrics import Counter, Metrics


@dataclass(frozen=True, slots=True)
class Traffic:
    requests: Counter
    received: Counter
    retries: Counter
    errors: Counter

    @classmethod
    def of(cls, kind: str, metrics: Metrics) -> Self:
        return cls(
            metrics.counter("outrider_origin_requests_total", "Requests sent to the origin.", kind=kind),
            metrics.counter("outrider_origin_bytes_total", "Body bytes from the origin.", kind=kind),
            metrics.counter("outrider_origin_retries_total", "Origin requests sent again."),
            metrics.counter("outrider_origin_errors_total", "Origin requests that failed."),
        )
