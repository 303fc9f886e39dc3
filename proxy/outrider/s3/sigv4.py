"""Signature Version 4 as S3 uses it, shared by verifying clients and signing for the origin.

botocore's signer takes about 0.2 ms a call, as much as the rest of a small fill. The tests hold this
one to botocore's results.
"""

import hmac
import time
from collections.abc import Iterable, Mapping
from hashlib import sha256
from urllib.parse import quote, unquote_to_bytes

ALGORITHM = "AWS4-HMAC-SHA256"
EMPTY = sha256(b"").hexdigest()
UNSIGNED = "UNSIGNED-PAYLOAD"


class SigningKey:
    """A secret narrowed to one day and region. Deriving it costs four HMACs, so keep it."""

    __slots__ = ("_keyed", "scope")

    def __init__(self, secret: str, day: str, region: str) -> None:
        self.scope = f"{day}/{region}/s3/aws4_request"
        key = _bytes("AWS4" + secret)
        for part in (day, region, "s3", "aws4_request"):
            key = hmac.digest(key, _bytes(part), "sha256")
        self._keyed = hmac.new(key, digestmod="sha256")

    def sign_request(self, timestamp: str, canonical: str) -> str:
        return self._sign(f"{ALGORITHM}\n{timestamp}\n{self.scope}\n{sha256(_bytes(canonical)).hexdigest()}")

    def sign_chunk(self, timestamp: str, previous: str, chunk_hash: str) -> str:
        return self._sign(
            f"{ALGORITHM}-PAYLOAD\n{timestamp}\n{self.scope}\n{previous}\n{EMPTY}\n{chunk_hash}"
        )

    def sign_trailer(self, timestamp: str, previous: str, trailer_hash: str) -> str:
        return self._sign(f"{ALGORITHM}-TRAILER\n{timestamp}\n{self.scope}\n{previous}\n{trailer_hash}")

    def _sign(self, text: str) -> str:
        mac = self._keyed.copy()
        mac.update(_bytes(text))
        return mac.hexdigest()


def canonical_request(
    method: str, path: str, query: str, headers: Iterable[tuple[str, str]], payload_hash: str
) -> tuple[str, str]:
    """The canonical request and its SignedHeaders. Names are lower case; path and query are canonical."""
    values: dict[str, str] = {}
    for name, value in headers:
        if " " in value or "\t" in value:
            value = " ".join(filter(None, value.replace("\t", " ").split(" ")))
        values[name] = f"{values[name]},{value}" if name in values else value
    names = sorted(values)
    lines = "".join([f"{name}:{values[name]}\n" for name in names])
    signed = ";".join(names)
    return f"{method}\n{path}\n{query}\n{lines}\n{signed}\n{payload_hash}", signed


def canonical_path(raw: str) -> str:
    """The one spelling of a path that every store signs alike. Segments are never normalised."""
    return quote(unquote_to_bytes(_bytes(raw)), safe="/")


def canonical_query(params: Mapping[str, str]) -> str:
    pairs = sorted((quote(name, safe=""), quote(value, safe="")) for name, value in params.items())
    return "&".join([f"{name}={value}" for name, value in pairs])


def format_timestamp(epoch: float) -> str:
    return time.strftime("%Y%m%dT%H%M%SZ", time.gmtime(epoch))


def same_signature(expected: str, given: str) -> bool:
    return hmac.compare_digest(expected.encode(), _bytes(given))


def _bytes(text: str) -> bytes:
    return text.encode("utf-8", "surrogateescape")
