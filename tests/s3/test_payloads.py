import base64
import hashlib
import io
import random
import time
from datetime import UTC, datetime

import pytest
from botocore.httpchecksum import AwsChunkedWrapper, Crc32Checksum
from hypothesis import given
from hypothesis import strategies as st

from outrider.s3.authorization import Verifier
from outrider.s3.checksums import new_checksum
from outrider.s3.chunked import FRAME, ChunkDecoder
from outrider.s3.errors import S3Error
from outrider.s3.payloads import SIGNED_CHUNKS, SIGNED_TRAILER, UNSIGNED_TRAILER, Payload
from tests.s3.clients import FORMS, chunked, request
from tests.support.endpoint import Endpoint

CLIENT = Endpoint("http://sidecar.test", "app", "app-secret")
TARGET = "/bucket/key"


def payload_for(headers, body, verified=True) -> Payload:
    parsed = request("PUT", TARGET, headers | {"Content-Length": str(len(body))})
    return Payload(parsed, Verifier({"app": "app-secret"}).verify(parsed, time.time()) if verified else None)


def feed(payload, body, step) -> bytes:
    return b"".join(payload.feed(body[at : at + step]) for at in range(0, len(body), step))


def as_botocore_frames(data: bytes) -> bytes:
    return AwsChunkedWrapper(io.BytesIO(data), Crc32Checksum, "x-amz-checksum-crc32", FRAME).read()


@given(
    st.binary(max_size=300), st.sampled_from(FORMS), st.integers(1, 100), st.integers(1, 400), st.booleans()
)
def test_the_payload_survives_any_chunking_and_any_packet_boundaries(data, form, size, step, verified):
    headers, body = chunked(CLIENT, TARGET, data, form, size=size)
    payload = payload_for(headers, body, verified)
    sent = feed(payload, body, step) + payload.finish()
    assert sent == (data if form == SIGNED_CHUNKS else as_botocore_frames(data))
    assert len(sent) == payload.length


@pytest.mark.parametrize("length", [FRAME - 1, FRAME, FRAME + 1, 3 * FRAME])
def test_a_long_payload_is_framed_as_botocore_frames_it(length):
    data = random.Random(length).randbytes(length)
    headers, body = chunked(CLIENT, TARGET, data, SIGNED_TRAILER)
    payload = payload_for(headers, body)
    sent = feed(payload, body, 100_000) + payload.finish()
    assert (len(sent), sent) == (payload.length, as_botocore_frames(data))


@given(
    st.sampled_from(FORMS),
    st.integers(0, 600),
    st.integers(0, 40),
    st.binary(max_size=3),
    st.integers(1, 200),
)
def test_a_damaged_body_is_refused_before_the_origin_has_it_all(form, at, removed, added, step):
    data = bytes(range(100, 200))
    headers, body = chunked(CLIENT, TARGET, data, form, size=40)
    at %= len(body)
    body = body[:at] + added + body[at + removed :]
    payload, released = payload_for(headers, body), b""
    try:
        for start in range(0, len(body), step):
            released += payload.feed(body[start : start + step])
        released += payload.finish()
    except S3Error as error:
        assert error.status in (400, 403)
        assert len(released) < len(data) + (0 if form == SIGNED_CHUNKS else len(b"64\r\n"))
    else:
        assert released in (data, as_botocore_frames(data))


@pytest.mark.parametrize("form", FORMS)
def test_a_body_that_stops_anywhere_in_its_chunks_is_refused(form):
    headers, body = chunked(CLIENT, TARGET, b"0123456789", form, size=4)
    for length in range(len(body) - 2):
        payload = payload_for(headers, body)
        with pytest.raises(S3Error):
            payload.feed(body[:length])
            payload.finish()


@pytest.mark.parametrize("start", [b"", b"0\r\n"])
def test_an_endless_header_or_trailer_is_refused(start):
    with pytest.raises(S3Error, match="are over"):
        ChunkDecoder(None).feed(start + b"1" * 2000)


def test_the_example_in_the_s3_api_reference_verifies():
    signed = "content-encoding;host;x-amz-content-sha256;x-amz-date;x-amz-decoded-content-length"
    headers = {
        "Host": "s3.amazonaws.com",
        "Content-Encoding": "aws-chunked",
        "x-amz-content-sha256": SIGNED_TRAILER,
        "x-amz-date": "20130524T000000Z",
        "x-amz-decoded-content-length": "66560",
        "x-amz-storage-class": "REDUCED_REDUNDANCY",
        "x-amz-trailer": "x-amz-checksum-crc32c",
        "Authorization": "AWS4-HMAC-SHA256 Credential=example/20130524/us-east-1/s3/aws4_request,"
        f"SignedHeaders={signed};x-amz-storage-class;x-amz-trailer,"
        "Signature=106e2a8a18243abcf37539882f36619c00e2dfc72633413f02d3b74544bfeb8e",
    }
    lines = [
        b"10000;chunk-signature=b474d8862b1487a5145d686f57f013e54db672cee1c953b3010fb58501ef5aa2",
        b"a" * 65536,
        b"400;chunk-signature=1c1344b170168f8e65b41376b44b20fe354e373826ccbbe2c1d40a8cae51e5c7",
        b"a" * 1024,
        b"0;chunk-signature=2ca2aba2005185cf7159c6277faf83795951dd77a3a99e6e65d5c9f85863f992",
        b"x-amz-checksum-crc32c:sOO8/Q==",
        b"x-amz-trailer-signature:d81f82fc3505edab99d459891051a732e8730629a2e4a59689829ca17fe2e435",
        b"\r\n",
    ]
    parsed = request("PUT", "/examplebucket/chunkObject.txt", headers)
    verifier = Verifier({"example": "wJalrXUtnFEMI/K7MDENG/bPxRfiCYEXAMPLEKEY"})
    payload = Payload(parsed, verifier.verify(parsed, datetime(2013, 5, 24, tzinfo=UTC).timestamp()))
    sent = payload.feed(b"\r\n".join(lines)) + payload.finish()
    assert sent == b"10400\r\n" + b"a" * 66560 + b"\r\n0\r\nx-amz-checksum-crc32c:sOO8/Q==\r\n\r\n"


def test_a_trailer_may_end_as_minio_go_ends_it():
    headers, body = chunked(CLIENT, TARGET, b"data", SIGNED_TRAILER)
    body = body.replace(b"==\r\n", b"==\n\r\n")
    payload = payload_for(headers, body)
    assert payload.feed(body) + payload.finish() == as_botocore_frames(b"data")


@pytest.mark.parametrize(
    ("name", "check_value"),
    [("crc32", "cbf43926"), ("crc32c", "e3069283"), ("crc64nvme", "ae8b14860a799888")],
)
def test_each_crc_gives_its_catalogued_check_value(name, check_value):
    checksum = new_checksum(f"x-amz-checksum-{name}")
    checksum.update(b"1234")
    checksum.update(b"56789")
    assert checksum.digest().hex() == check_value


@pytest.mark.parametrize(
    ("changes", "checksum", "code"),
    [
        ({}, base64.b64encode(b"four").decode(), "BadDigest"),
        ({"x-amz-decoded-content-length": "3"}, None, "IncompleteBody"),
        ({"x-amz-decoded-content-length": "5"}, None, "IncompleteBody"),
        ({"x-amz-decoded-content-length": "-1"}, None, "MissingContentLength"),
        ({"x-amz-trailer": "x-amz-meta-a"}, None, "InvalidRequest"),
        ({"x-amz-content-sha256": "STREAMING-AWS4-ECDSA-P256-SHA256-PAYLOAD"}, None, "NotImplemented"),
    ],
)
def test_a_body_that_contradicts_its_headers_is_refused(changes, checksum, code):
    headers, body = chunked(CLIENT, TARGET, b"data", UNSIGNED_TRAILER, headers=changes, checksum=checksum)
    with pytest.raises(S3Error, match=code):
        payload = payload_for(headers, body)
        payload.feed(body)
        payload.finish()


def test_a_signed_hash_is_checked_and_passed_on():
    headers = CLIENT.sign("PUT", TARGET, body=b"signed")
    payload = payload_for(headers, b"signed")
    assert (payload.feed(b"signed"), payload.finish()) == (b"", b"signed")
    assert payload.hash == hashlib.sha256(b"signed").hexdigest()
    forged = payload_for(headers, b"forged")
    assert forged.feed(b"forged") == b""
    with pytest.raises(S3Error, match="XAmzContentSHA256Mismatch"):
        forged.finish()
