"""Every request that the cache does not answer goes to the origin from here, signed anew."""

from aiohttp import web

from outrider.config import Settings
from outrider.metrics import Metrics
from outrider.origin.exchange import Exchanges
from outrider.origin.upstream import Upstream
from outrider.policy import Policy
from outrider.s3.requests import S3Request
from outrider.server.access import Grant
from outrider.server.forward.changes import ChangeListener
from outrider.server.forward.reads import ForwardedRead
from outrider.server.forward.shared import Forwarding
from outrider.server.forward.writes import ForwardedWrite


class Forwarder:
    def __init__(
        self,
        settings: Settings,
        upstream: Upstream,
        policy: Policy,
        metrics: Metrics,
        changes: ChangeListener,
    ) -> None:
        self._shared = Forwarding(settings, upstream, metrics, changes)
        self._policy = policy
        # Apart, so that a write never inherits a connection that the origin closed after a failed read.
        self._reads = Exchanges(settings.origin_timeout)
        self._writes = Exchanges(settings.origin_timeout)

    def close(self) -> None:
        self._reads.close()
        self._writes.close()

    async def forward(self, http: web.BaseRequest, request: S3Request, grant: Grant) -> web.StreamResponse:
        """Raises S3Error only if nothing has been sent; after that, a failure breaks the connection."""
        if request.method in ("GET", "HEAD", "OPTIONS"):
            return await ForwardedRead(self._shared, self._reads, http, request).run()
        return await ForwardedWrite(self._shared, self._writes, self._policy, http, request, grant).run()
