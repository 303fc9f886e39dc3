"""Addressing requests to the origin, and recovering from a wrong region or expired credentials."""

import re
import secrets
import ssl
import time
from collections.abc import Iterable, Mapping
from functools import cached_property

import structlog
from aiobotocore.session import AioSession
from botocore.exceptions import BotoCoreError

from outrider.config import ConfigError, Settings
from outrider.config.values import REGION
from outrider.origin.credentials import Credentials
from outrider.origin.endpoints import Endpoints, Route
from outrider.origin.limiter import Limiter
from outrider.origin.pool import ConnectionPool
from outrider.origin.signer import Signed, Signer
from outrider.s3 import sigv4
from outrider.s3.errors import S3Error, error_code
from outrider.s3.requests import parse_query

log = structlog.get_logger()

# Clients choose bucket names, so what is kept for each needs a bound. A forgotten one costs a redirect.
MAX_ROUTES = 4096
# For this long after a region is learned, requests that were sent to the old one may still come back.
_IN_FLIGHT = 30.0
_WRONG_REGION = frozenset(
    {"AuthorizationHeaderMalformed", "IllegalLocationConstraintException", "InvalidRegion"}
)
_STALE_KEYS = frozenset(
    {"ExpiredToken", "InvalidToken", "InvalidTokenId", "TokenRefreshRequired"}
    | {"InvalidAccessKeyId", "SignatureDoesNotMatch"}
)
_REGION_IN_BODY = re.compile(rb"<Region>([\w-]+)</Region>")
_ERROR_BYTES = 4096
_LOOPBACK = ("127.0.0.1", "localhost")


class Upstream:
    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        try:
            session = AioSession()
            self._endpoints = Endpoints(settings, session)
            self._ca_bundle = settings.ca_bundle or session.get_config_variable("ca_bundle")
        except BotoCoreError as error:
            raise ConfigError(f"cannot read the AWS configuration: {error}") from None
        self.identity: str = self._endpoints.identity
        self.is_aws = self._endpoints.fixed is None
        self.name = "AWS S3" if self.is_aws else self.identity
        # Sent in Via. A request that arrives with it has come round a loop; another sidecar's passes.
        self.marker = f"outrider-{secrets.token_hex(8)}"
        self._via = ("Via", f"1.1 {self.marker}")
        self._credentials = None if settings.anonymous else Credentials(AioSession)
        self._routes: dict[str, Route] = {}
        self._learned: dict[str, float] = {}
        self._located: set[str] = set()
        self._signer = Signer()
        self._limiters: dict[str, Limiter] = {}
        self.connections = ConnectionPool(settings.origin_timeout)

    @cached_property
    def ssl_context(self) -> ssl.SSLContext:
        try:
            return ssl.create_default_context(cafile=self._ca_bundle)
        except OSError as error:
            raise ConfigError(f"--ca-bundle {self._ca_bundle} is not a readable PEM file: {error}") from None

    async def start(self) -> None:
        fixed, listen = self._endpoints.fixed, self._settings.listen
        if fixed and fixed.port == listen.port:
            local = fixed.host in _LOOPBACK and listen.host in (*_LOOPBACK, "0.0.0.0")
            if local or fixed.host == listen.host:
                raise ConfigError(
                    f"the upstream {self.identity}, from {self._endpoints.source}, is this sidecar's own "
                    "address: set --upstream to the store, and AWS_ENDPOINT_URL_S3 on the application only"
                )
        if self._ca_bundle or not fixed or fixed.tls:
            _ = self.ssl_context  # A bad bundle should stop the start, not the first request.
        if self._credentials:
            self._credentials.start()

    async def close(self) -> None:
        await self.connections.close()
        if self._credentials:
            await self._credentials.close()

    def keep_warm(self) -> None:
        fixed = self._endpoints.fixed
        self.connections.keep_warm(
            Signed(self.ssl_context, fixed.host, fixed.port, "", []) if fixed and fixed.tls else None
        )

    def limiter(self, bucket: str) -> Limiter:
        if (limiter := self._limiters.get(bucket)) is None:
            if len(self._limiters) >= MAX_ROUTES:
                del self._limiters[next(iter(self._limiters))]
            limiter = self._limiters[bucket] = Limiter()
        return limiter

    async def sign(
        self,
        method: str,
        bucket: str,
        path: str,
        query: str,
        headers: Iterable[tuple[str, str]],
        payload_hash: str = sigv4.EMPTY,
    ) -> Signed:
        """Address and sign a request. `path` is the encoded key with its leading slash, or ""."""
        route = self._routes.get(bucket) or self._set_route(bucket, self._endpoints.default_region)
        path = route.base + path or "/"
        if query:
            query = sigv4.canonical_query(parse_query(query))
        sent = [("Host", route.authority), *headers]
        if self._credentials:
            keys = await self._credentials.current()
            # A raw plus is sent as it came, and signed as the store will read it.
            signed_path = path.replace("+", "%20" if self.is_aws else "%2B")
            self._signer.authorize(keys, route.region, method, signed_path, query, sent, payload_hash)
        elif payload_hash not in (sigv4.EMPTY, sigv4.UNSIGNED):
            sent.append(("x-amz-content-sha256", payload_hash))
        sent.append(self._via)
        return Signed(
            self.ssl_context if route.tls else None,
            route.host,
            route.port,
            f"{path}?{query}" if query else path,
            sent,
        )

    async def recover(self, bucket: str, status: int, headers: Mapping[str, str], body: bytes) -> bool:
        """True if this refusal's cause has been put right, so that the request is worth sending again."""
        if status not in (301, 302, 307, 400, 403):
            return False
        code = error_code(body)
        if status < 400 or code in _WRONG_REGION or (status == 400 and not body):
            region = _named_region(headers, body)
            if region is None and bucket:
                region = await self._ask_region(bucket)
            if region and self.learn_region(bucket, region):
                return True
        if self._credentials and status >= 400 and (code in _STALE_KEYS or not body):
            return await self._credentials.renew(certain=bool(code))
        return False

    async def locate(self, bucket: str) -> None:
        """Find an AWS bucket's region ahead of a request that cannot be sent twice."""
        if self.is_aws and bucket not in self._located:
            if region := await self._ask_region(bucket):
                self.learn_region(bucket, region)
            if bucket in self._routes:
                self._located.add(bucket)

    def learn_region(self, bucket: str, region: str) -> bool:
        """Route a bucket to a region. True if that is news, or was a moment ago."""
        if not REGION.fullmatch(region):
            return False
        known = self._routes.get(bucket)
        if region != (known.region if known else self._endpoints.default_region):
            self._set_route(bucket, region)
            self._learned[bucket] = time.monotonic()
            log.info("found a bucket's region", bucket=bucket, region=region)
        return bucket in self._learned and time.monotonic() - self._learned[bucket] < _IN_FLIGHT

    def unreachable(self, error: Exception) -> S3Error:
        """What to tell a client when the origin gave no usable answer."""
        if isinstance(error, ssl.SSLCertVerificationError):
            advice = "If its certificate is from a private CA, set --ca-bundle."
        elif isinstance(error, ssl.SSLError):
            advice = "Check whether --upstream should begin with http:// or https://."
        elif self.is_aws:
            advice = "Check the network and --region, or set --upstream for another store."
        else:
            advice = "Check --upstream, and that the store is running."
        cause = (
            "it timed out" if isinstance(error, TimeoutError) else str(error)[:300] or type(error).__name__
        )
        return S3Error(
            503, "ServiceUnavailable", f"Outrider got no answer from {self.name}: {cause}. {advice}"
        )

    def _set_route(self, bucket: str, region: str) -> Route:
        if len(self._routes) >= MAX_ROUTES:
            oldest = next(iter(self._routes))
            del self._routes[oldest]
            self._learned.pop(oldest, None)
            self._located.discard(oldest)
        route = self._routes[bucket] = self._endpoints.route(bucket, region)
        return route

    async def _ask_region(self, bucket: str) -> str | None:
        """A refused HEAD of an object names no region, but a request for its bucket does."""
        # AWS answers HeadBucket with the region even when it refuses; other stores put it in an error's body.
        method, query = ("HEAD", "") if self.is_aws else ("GET", "list-type=2&max-keys=0")
        signed = await self.sign(method, bucket, "", query, ())
        try:
            response = await self.connections.ask(method, signed, _ERROR_BYTES)
        except OSError:
            return None
        return _named_region(response.headers, response.body)


def _named_region(headers: Mapping[str, str], body: bytes) -> str | None:
    in_body = _REGION_IN_BODY.search(body)
    return headers.get("x-amz-bucket-region") or (in_body[1].decode() if in_body else None)
