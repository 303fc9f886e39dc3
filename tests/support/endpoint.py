"""A blocking S3 client that signs a request and sends it exactly as written: no key is normalised.

    s3 = Endpoint("http://127.0.0.1:9000")          # `minio` and each running sidecar are Endpoints
    s3.put(bucket, "a/../b", b"bytes")
    reply = s3.get(bucket, "a/../b", {"Range": "bytes=0-1"})
    assert (reply.status, reply.body, reply.headers["etag"]) == ...
    s3.request("GET", f"/{bucket}?list-type=2&prefix=a%2F")      # the target goes on the wire as it is
    s3.boto3().list_buckets()

In an asyncio test, use `await asyncio.to_thread(s3.get, ...)`, or give `s3.sign(...)` to another client.
"""

import contextlib
import hashlib
import http.client
import re
import socket
import ssl
from collections.abc import Mapping
from dataclasses import dataclass
from urllib.parse import quote, urlsplit

from botocore.auth import S3SigV4Auth
from botocore.awsrequest import AWSRequest
from botocore.credentials import Credentials
from multidict import CIMultiDict

from tests.support.environment import ACCESS_KEY, REGION, SECRET_KEY
from tests.support.waiting import PATIENCE

Headers = Mapping[str, str] | None


def path_of(bucket: str, key: str) -> str:
    return f"/{bucket}/{quote(key, safe='/')}"


@dataclass(frozen=True)
class Reply:
    status: int
    headers: CIMultiDict[str]
    body: bytes

    @classmethod
    def read(cls, response: http.client.HTTPResponse) -> "Reply":
        return cls(response.status, CIMultiDict(response.getheaders()), response.read())

    def __repr__(self) -> str:
        return f"Reply({self.status}, {dict(self.headers)}, {len(self.body)} bytes: {self.body[:400]!r})"

    def field(self, name: str) -> str | None:
        """The text of the first XML element with this name."""
        found = re.search(f"<{name}>(.*?)</{name}>".encode(), self.body, re.DOTALL)
        return found[1].decode() if found else None

    @property
    def code(self) -> str | None:
        return self.field("Code")

    @property
    def served(self) -> str:
        """How the nearest sidecar served this: hit, miss, stale or bypass."""
        nearest = self.headers.getall("Cache-Status")[-1].split(",")[-1]
        return nearest.split(";")[1].strip().removeprefix("fwd=")

    def ok(self) -> "Reply":
        assert 200 <= self.status < 300, self
        return self


class _Signer(S3SigV4Auth):
    digest = ""

    def payload(self, request) -> str:
        return self.digest


class Endpoint:
    def __init__(
        self,
        url: str,
        access_key: str = ACCESS_KEY,
        secret_key: str = SECRET_KEY,
        tls: ssl.SSLContext | None = None,
    ):
        self.url, self.access_key, self.secret_key, self.tls = url, access_key, secret_key, tls
        parts = urlsplit(url)
        self.address, self.host, self.port = parts.netloc, parts.hostname, parts.port

    def sign(self, method: str, target: str, headers: Headers = None, body: bytes = b"") -> dict[str, str]:
        """The headers to send. A given Host or x-amz-content-sha256 is kept."""
        given = CIMultiDict(headers or {})
        given.setdefault("Host", self.address)
        signer = _Signer(Credentials(self.access_key, self.secret_key), "s3", REGION)
        signer.digest = given.pop("x-amz-content-sha256", None) or hashlib.sha256(body).hexdigest()
        request = AWSRequest(method, f"http://{given['Host']}{target}", headers=dict(given))
        signer.add_auth(request)
        return dict(request.headers.items())

    def connect(self) -> http.client.HTTPConnection:
        if self.url.startswith("https:"):
            return http.client.HTTPSConnection(self.address, timeout=PATIENCE, context=self.tls)
        return http.client.HTTPConnection(self.address, timeout=PATIENCE)

    def begin(
        self, method: str, target: str, headers: Headers = None, body: bytes = b"", *, signed: bool = True
    ) -> http.client.HTTPConnection:
        """Sends the headers for `body`, and none of it. The caller sends, reads and closes."""
        sent = CIMultiDict(self.sign(method, target, headers, body) if signed else headers or {})
        sent.setdefault("Host", self.address)
        if (body or method in ("PUT", "POST")) and "Transfer-Encoding" not in sent:
            sent.setdefault("Content-Length", str(len(body)))
        connection = self.connect()
        connection.putrequest(method, target, skip_host=True, skip_accept_encoding=True)
        for name, value in sent.items():
            connection.putheader(name, value.encode())
        connection.endheaders()
        connection.sock.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        return connection

    def request(
        self, method: str, target: str, headers: Headers = None, body: bytes = b"", *, signed: bool = True
    ) -> Reply:
        with contextlib.closing(self.begin(method, target, headers, body, signed=signed)) as connection:
            # A server may refuse, and hang up, before it has the whole body.
            with contextlib.suppress(BrokenPipeError, ConnectionResetError):
                connection.send(body)
            return Reply.read(connection.getresponse())

    def get(self, bucket: str, key: str, headers: Headers = None) -> Reply:
        return self.request("GET", path_of(bucket, key), headers)

    def head(self, bucket: str, key: str, headers: Headers = None) -> Reply:
        return self.request("HEAD", path_of(bucket, key), headers)

    def put(self, bucket: str, key: str, body: bytes, headers: Headers = None) -> Reply:
        """Fails the test unless the object was stored; `request` is for writes that may be refused."""
        return self.request("PUT", path_of(bucket, key), headers, body).ok()

    def delete(self, bucket: str, key: str, headers: Headers = None) -> Reply:
        return self.request("DELETE", path_of(bucket, key), headers)

    def boto3(self, **config):
        import boto3
        from botocore.config import Config

        defaults = {"s3": {"addressing_style": "path"}, "signature_version": "s3v4"}
        return boto3.client(
            "s3",
            endpoint_url=self.url,
            region_name=REGION,
            aws_access_key_id=self.access_key,
            aws_secret_access_key=self.secret_key,
            config=Config(**defaults | {"retries": {"total_max_attempts": 1}} | config),
        )
