"""The cache's GETs and HEADs, tried until the origin gives a verdict."""

import asyncio
import time
from contextlib import nullcontext, suppress
from typing import Literal

from outrider.config import Settings
from outrider.metrics import Metrics
from outrider.origin.connection import Connection, Response
from outrider.origin.pace import Pace
from outrider.origin.pool import ConnectionPool
from outrider.origin.race import Race, Track, Transfer
from outrider.origin.retries import MAX_RESENDS, back_off, is_transient
from outrider.origin.traffic import Traffic
from outrider.origin.upstream import Upstream
from outrider.s3.errors import S3Error, error_code

Kind = Literal["demand", "prefetch", "head"]

# Attempts in a row that bring no byte. A reader joined to a failed prefetch tries again for itself.
ATTEMPTS: dict[Kind, int] = {"demand": 5, "head": 5, "prefetch": 3}
# Prefetch is limited by its pool, so these are demand's own.
DEMAND_SLOTS = 256
_MAX_IDLE = 256
# S3 closes a connection after about 20 idle seconds.
_IDLE_SECONDS = 15.0


class Fetcher:
    def __init__(self, settings: Settings, upstream: Upstream, metrics: Metrics) -> None:
        self.pace = Pace()
        self._upstream = upstream
        self._slots = asyncio.Semaphore(DEMAND_SLOTS)
        self._connections = ConnectionPool(Connection, settings.origin_timeout, _IDLE_SECONDS, _MAX_IDLE)
        self._traffic = {kind: Traffic.of(kind, metrics) for kind in ATTEMPTS}
        self._track = Track(
            upstream,
            self._connections,
            self.pace,
            settings.origin_timeout,
            settings.hedge,
            metrics.counter("outrider_origin_hedges_total", "Second requests sent for slow ones."),
            metrics.histogram("outrider_origin_seconds", "Time to the origin's response headers."),
        )

    async def fetch(self, method: str, transfer: Transfer, kind: Kind) -> Response:
        """Return the origin's verdict, 2xx to 4xx; raise S3Error if it gives none in several attempts."""
        traffic, failures, resends = self._traffic[kind], 0, 0
        async with nullcontext() if kind == "prefetch" else self._slots:
            while True:
                race = Race(self._track, method, transfer, traffic.requests)
                try:
                    response = await race.run()
                except OSError as error:
                    failure = self._upstream.unreachable(error)
                else:
                    if response.status < 300:
                        return response
                    if not is_transient(response.status, response.body):
                        resends += 1
                        if resends > MAX_RESENDS or not await self._upstream.recover(
                            transfer.name.bucket, response.status, response.headers, response.body
                        ):
                            return response
                        continue
                    failure = self._refused(response)
                finally:
                    traffic.received.value += race.received
                traffic.errors.value += 1
                failures = 0 if race.received else failures + 1
                if failures >= ATTEMPTS[kind]:
                    raise failure
                traffic.retries.value += 1
                await back_off(failures)

    async def connect_ahead(self, bucket: str, count: int) -> None:
        """Have this many connections open, so that a burst of requests pays for no handshakes."""
        connections = self._connections

        async def connect() -> None:
            with suppress(OSError):
                connections.release(await connections.connect(signed))

        with suppress(S3Error):
            signed = await self._upstream.sign("HEAD", bucket, "", "", ())
            async with asyncio.TaskGroup() as handshakes:
                for _ in range(count - connections.busy - connections.idle(signed)):
                    handshakes.create_task(connect())
                    await asyncio.sleep(0)  # one a turn, so that clients are not kept waiting

    def close(self) -> None:
        self._connections.close()

    def _refused(self, response: Response) -> S3Error:
        code = error_code(response.body)
        if code == "SlowDown" or (response.status == 503 and not code):
            self.pace.slow_down(time.monotonic())
        return S3Error(response.status, code or "InternalError", "The origin keeps failing.")
