"""What clients send, made with botocore's signer so that ours is checked against another."""

import base64
import hashlib
import zlib
from urllib.parse import urlsplit

from botocore.auth import S3SigV4QueryAuth, SigV4Auth
from botocore.awsrequest import AWSRequest
from botocore.credentials import Credentials
from multidict import CIMultiDict, CIMultiDictProxy

from outrider.s3.payloads import SIGNED_CHUNKS, SIGNED_TRAILER, UNSIGNED_TRAILER
from outrider.s3.requests import parse_request
from tests.support.endpoint import Endpoint

FORMS = (SIGNED_CHUNKS, UNSIGNED_TRAILER, SIGNED_TRAILER)


def request(method="GET", target="/bucket/key", headers=(), domains=()):
    return parse_request(method, target, CIMultiDictProxy(CIMultiDict(headers)), domains)


def presign(client: Endpoint, method: str, target: str, expires: int = 60, headers=None) -> str:
    unsigned = AWSRequest(method, client.url + target, headers=headers)
    S3SigV4QueryAuth(Credentials(client.access_key, client.secret_key), "s3", "us-east-1", expires).add_auth(
        unsigned
    )
    return "{0.path}?{0.query}".format(urlsplit(unsigned.url))


def crc32(payload: bytes) -> str:
    return base64.b64encode(zlib.crc32(payload).to_bytes(4)).decode()


def chunked(
    client: Endpoint, target, payload, form, *, size=65536, checksum=None, headers=None, method="PUT"
):
    """The signed headers and the framed body of an aws-chunked request, less Content-Length."""
    given = {"x-amz-content-sha256": form, "Content-Encoding": "aws-chunked"}
    given["x-amz-decoded-content-length"] = str(len(payload))
    if form != SIGNED_CHUNKS:
        given["x-amz-trailer"] = "x-amz-checksum-crc32"
    sent = client.sign(method, target, given | (headers or {}))
    signer = SigV4Auth(Credentials(client.access_key, client.secret_key), "s3", "us-east-1")
    dated = AWSRequest()
    stamp = dated.context["timestamp"] = sent["X-Amz-Date"]
    previous = sent["Authorization"][-64:]

    def sign(kind: str, *hashed: bytes) -> str:
        nonlocal previous
        lines = [f"AWS4-HMAC-SHA256-{kind}", stamp, signer.credential_scope(dated), previous]
        previous = signer.signature(
            "\n".join(lines + [hashlib.sha256(each).hexdigest() for each in hashed]), dated
        )
        return previous

    parts = []
    for chunk in [*(payload[at : at + size] for at in range(0, len(payload), size)), b""]:
        extension = "" if form == UNSIGNED_TRAILER else f";chunk-signature={sign('PAYLOAD', b'', chunk)}"
        parts += [f"{len(chunk):x}{extension}\r\n".encode(), chunk, b"\r\n" if chunk else b""]
    if form != SIGNED_CHUNKS:
        trailer = f"{sent['x-amz-trailer']}:{checksum or crc32(payload)}".encode()
        parts.append(trailer + b"\r\n")
        if form == SIGNED_TRAILER:
            parts.append(b"x-amz-trailer-signature:%b\r\n" % sign("TRAILER", trailer + b"\n").encode())
    return sent, b"".join(parts) + b"\r\n"
