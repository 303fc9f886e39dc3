"""Each request on the S3 port is checked, then answered from the cache, forwarded or refused."""

import time
from dataclasses import dataclass

import structlog
from aiohttp import web
from aiohttp.http import RawRequestMessage

from outrider.cache.fills import VersionLostError
from outrider.config import Settings
from outrider.policy import Policy
from outrider.s3.errors import S3Error
from outrider.s3.requests import S3Request, cacheable_read, parse_request
from outrider.server.access import Access, Grant
from outrider.server.connection import ClientConnection, Written
from outrider.server.forward import Forwarder
from outrider.server.reads import ReadPath, Reply
from outrider.server.records import Records, Served


@dataclass(frozen=True, slots=True)
class Front:
    settings: Settings
    policy: Policy
    access: Access
    path: ReadPath
    forwarder: Forwarder
    records: Records

    def begin(self, client: ClientConnection, message: RawRequestMessage) -> "Pending | None":
        arrival, method = time.monotonic(), message.method
        request = grant = reply = failure = None
        try:
            if client.turned_away:
                limit = self.settings.max_connections
                raise S3Error(503, "SlowDown", f"Outrider is at its limit of {limit} connections.")
            request = parse_request(method, message.path, message.headers, self.settings.domains)
            grant = self.access.check(request)
            read = cacheable_read(request)
            if read is not None and (ttl := self.policy.ttl(request.bucket, request.key)) is not None:
                closing = client.closes_after(message)
                if not closing and (sent := self.path.answer_small(client, read, ttl, arrival)):
                    self.records.add(method, request, "hit", 206, arrival, sent)
                    return None
                reply = Reply(self.path, client, read, ttl, arrival, closing)
                if reply.begin():
                    self.records.add(method, request, reply.outcome, reply.status, arrival, reply.sent)
                    return None
        except Exception as error:  # raised again where it can be answered for
            failure = error
        return Pending(self, client, method, arrival, request, grant, reply, failure)


@dataclass(slots=True)
class Pending:
    """A request that has a reply under way, or is to be forwarded, or has met an error."""

    front: Front
    client: ClientConnection
    method: str
    arrival: float
    request: S3Request | None
    grant: Grant | None
    reply: Reply | None
    error: Exception | None
    served: Served = "refused"

    @property
    def waiting(self) -> bool:
        return self.reply is not None

    async def finish(self) -> bool:
        reply, self.reply = self.reply, None
        if reply is None:
            return False
        self.served = "miss"
        try:
            if self.error is not None:
                raise self.error
            await reply.finish()
        except Exception as error:
            reply.abandon()
            if not (reply.started or isinstance(error, ConnectionError)):
                self.error = error
                return False
            self.client.abort()  # the only way left to say that the body is not whole
            if not isinstance(error, S3Error | VersionLostError | ConnectionError):
                structlog.get_logger().exception("a response failed")
            self._record(0, None)
            return True
        if not reply.forward:
            self.served = reply.outcome
            self._record(reply.status, reply.sent)
        return not reply.forward

    async def respond(self, http: web.BaseRequest) -> web.StreamResponse:
        status = 0
        try:
            if self.error is not None:
                raise self.error
            assert self.request is not None and self.grant is not None
            self.served = "forwarded"
            response = await self.front.forwarder.forward(http, self.request, self.grant)
            status = response.status
            return response
        except S3Error as error:
            status = error.status
            return self._refusal(error, http)
        except ConnectionError:
            self.client.abort()
            return Written(keep_alive=False)
        finally:
            self._record(status, None)

    def _refusal(self, error: S3Error, http: web.BaseRequest) -> web.Response:
        body = error.body(http.raw_path.partition("?")[0][:2048])
        response = web.Response(status=error.status, body=body, content_type="application/xml")
        # A client that waits for 100 Continue will never send the body that its headers promised.
        if not http.content.is_eof() or self.client.turned_away:
            response.force_close()
        return response

    def _record(self, status: int, sent: int | None) -> None:
        self.front.records.add(self.method, self.request, self.served, status, self.arrival, sent)
