"""What an origin's response says about an object."""

from dataclasses import dataclass

from outrider.cache.lower import Identity
from outrider.origin.connection import Response
from outrider.s3.names import Headers, Name
from outrider.s3.ranges import parse_content_range

# These describe one exchange or one range, not the object.
_NOT_KEPT = frozenset(
    {
        *("connection", "keep-alive", "transfer-encoding", "trailer", "content-length", "content-range"),
        *("content-md5", "date", "age", "set-cookie", "cache-status", "x-amz-request-id", "x-amz-id-2"),
        *("x-ratelimit-limit", "x-ratelimit-remaining"),
    }
)
_CHECKSUM = "x-amz-checksum-"


@dataclass(frozen=True, slots=True)
class Description:
    """The version that a response is of, and which of its bytes the body holds."""

    identity: Identity
    start: int
    end: int
    headers: Headers


def describe(name: Name, response: Response) -> Description | None:
    """None unless the response names its version and its range beyond doubt."""
    etag = response.headers.get("etag", "")
    if not etag.strip('"') or etag.startswith("W/") or not etag.isascii():
        return None
    if response.status == 206:
        span = parse_content_range(response.headers.get("content-range", ""))
    elif response.status == 200 and response.length is not None and "content-range" not in response.headers:
        span = 0, response.length, response.length
    else:
        span = None
    if span is None or response.length not in (None, span[1] - span[0]):
        return None
    headers = tuple(
        line for line in response.lines if (low := line[0].lower()) not in _NOT_KEPT and _CHECKSUM not in low
    )
    return Description(Identity(name, etag, span[2]), span[0], span[1], headers)


def checksums(response: Response) -> Headers:
    return tuple(line for line in response.lines if line[0].lower().startswith(_CHECKSUM))
