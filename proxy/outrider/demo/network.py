"""What the simulated store's requests suffer: delays, a shared link, and a cap on their rate."""

import math
import random
from dataclasses import dataclass

_Z99 = 2.326  # The standard normal's 99th percentile.
# The head goes with the first piece: 1.6 ms late at 80 MB/s, and one wake-up for a small read.
_FIRST_PIECE, _PIECE = 128 << 10, 512 << 10
# On a capped link, responses take turns with pieces of a millisecond, or of one TLS record if that is more.
_TURN_SECONDS, _LEAST_PIECE = 0.001, 16 << 10


@dataclass(frozen=True, slots=True)
class Network:
    """Times are seconds, and rates are for one second. A rate of 0 is unlimited."""

    latency: float = 0.030  # Before the first byte.
    bandwidth: float = 80e6  # Bytes, for each request.
    p99: float = 0  # If above `latency`, latency is log-normal with that median and this 99th percentile.
    seed: int = 0
    head_latency: float | None = None  # If not `latency`.
    list_latency: float | None = None
    link: float = 0  # Bytes, shared evenly by all responses.
    requests: float = 0  # Those beyond this rate, and a second's burst, are refused...
    refusal: int = 503  # ...with this status.


# S3 Standard's published medians, rounded.
S3 = Network(head_latency=0.014, list_latency=0.078)
INSTANT = Network(latency=0, bandwidth=0)


class Conditions:
    """A network's state as time passes."""

    def __init__(self, network: Network) -> None:
        self.network = network
        self.piece = (
            min(_PIECE, max(_LEAST_PIECE, int(network.link * _TURN_SECONDS))) if network.link else _PIECE
        )
        self.first_piece = min(_FIRST_PIECE, self.piece)
        tailed = network.p99 > network.latency > 0
        self._sigma = math.log(network.p99 / network.latency) / _Z99 if tailed else 0
        self._random = random.Random(network.seed)
        self._link_free = self._next_request = 0.0

    def delay(self, kind: str) -> float:
        own = {"HEAD": self.network.head_latency, "LIST": self.network.list_latency}.get(kind)
        delay = self.network.latency if own is None else own
        return delay * self._random.lognormvariate(0, self._sigma) if self._sigma else delay

    def admits(self, now: float) -> bool:
        if not self.network.requests:
            return True
        due = max(self._next_request, now - 1) + 1 / self.network.requests
        if due <= now:
            self._next_request = due
        return due <= now

    def cross(self, count: int, due: float) -> float:
        """When a piece has crossed the link, that would have arrived at `due` if the link had no cap."""
        seconds = count / self.network.link
        self._link_free = max(self._link_free + seconds, due)
        return self._link_free
