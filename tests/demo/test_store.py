"""Every benchmark figure rests on the store, so it is compared with MinIO, and its counts are checked."""

import random
import ssl
from urllib.request import urlopen

import pytest
import trustme

from outrider.demo.network import Conditions
from outrider.demo.store import INSTANT, Network, Store
from tests.support.endpoint import Endpoint
from tests.support.waiting import wait_until

BODY = random.Random(0).randbytes(3_000_000)
KEYS = ["a/1", "a/2", "a/b/3", "a-b", "c=1/x y+z", "c=2/<&>", "c=2/é%41", "d", "e/f/g/h"]


@pytest.fixture(scope="module")
def pair(minio, tmp_path_factory):
    """A store and MinIO, holding the same objects in a bucket of the same name."""
    root, bucket = tmp_path_factory.mktemp("store"), minio.make_bucket()
    for key, body in {**{key: key.encode() for key in KEYS}, "large": BODY, "empty": b""}.items():
        (root / bucket / key).parent.mkdir(parents=True, exist_ok=True)
        (root / bucket / key).write_bytes(body)
        minio.put(bucket, key, body)
    (root / "outside").write_text("in no bucket")
    with Store(root) as store:
        yield store, bucket


@pytest.fixture
def store(pair):
    pair[0].reset(INSTANT)
    return pair[0]


@pytest.fixture
def bucket(pair):
    return pair[1]


@pytest.fixture
def s3(store):
    return Endpoint(store.url)


@pytest.mark.parametrize("operation", ["list_objects", "list_objects_v2"])
@pytest.mark.parametrize("delimiter", ["", "/"])
@pytest.mark.parametrize("prefix", ["", "a", "a/", "c=2/", "none"])
def test_listings_match_minio_at_any_page_size(s3, minio, bucket, operation, delimiter, prefix):
    def listed(endpoint, size):
        pages = endpoint.boto3().get_paginator(operation)
        asked = {"Bucket": bucket, "Prefix": prefix, "Delimiter": delimiter}
        found = pages.paginate(**asked, PaginationConfig={"PageSize": size}).build_full_result()
        return [(entry["Key"], entry["Size"]) for entry in found.get("Contents", [])], found.get(
            "CommonPrefixes"
        )

    expected = listed(minio, 1000)
    assert [listed(s3, size) for size in (1, 3, 1000)] == [expected] * 3


def test_a_listing_starts_after_the_given_key_and_has_the_objects_etags(s3, bucket):
    found = s3.boto3().list_objects_v2(Bucket=bucket, StartAfter="d", MaxKeys=2)
    assert found["IsTruncated"]
    assert [(entry["Key"], entry["ETag"]) for entry in found["Contents"]] == [
        (key, s3.head(bucket, key).headers["ETag"]) for key in ("e/f/g/h", "empty")
    ]


@pytest.mark.parametrize(
    "span", ["0-0", "5-700000", "2999990-", "2999990-9999999", "-8", "-9999999", "3000000-"]
)
def test_ranges_match_minio_when_paced(store, s3, minio, bucket, span):
    store.reset(Network(latency=0.001, bandwidth=500e6, p99=0.005))
    ours, theirs = (endpoint.get(bucket, "large", {"Range": f"bytes={span}"}) for endpoint in (s3, minio))
    assert ours.status == theirs.status
    if ours.status == 206:
        assert (ours.headers["Content-Range"], ours.body) == (theirs.headers["Content-Range"], theirs.body)


def test_if_match_pins_the_version(s3, bucket):
    etag = s3.head(bucket, "d").headers["ETag"]
    assert s3.get(bucket, "d", {"If-Match": etag}).body == b"d"
    assert s3.get(bucket, "a-b", {"If-Match": etag}).code == "PreconditionFailed"


def test_only_listed_objects_can_be_read_and_nothing_can_be_written(s3, bucket):
    assert s3.get(bucket, "../outside").code == "NoSuchKey"
    assert s3.get("..", "outside").code == "NoSuchBucket"
    assert s3.delete(bucket, "d").code == "MethodNotAllowed"


def test_requests_and_bytes_are_counted_and_traced(store, s3, bucket):
    store.reset(trace=True)
    s3.request("GET", f"/{bucket}?list-type=2")
    s3.head(bucket, "large")
    assert s3.get(bucket, "large").body == BODY
    s3.get(bucket, "large", {"Range": "bytes=10-19"})
    assert store.counts()[:5] == (2, 1, 1, len(BODY) + 10, 0)
    assert [(request.method, request.sent) for request in store.trace()] == [
        ("LIST", 0),
        ("HEAD", 0),
        ("GET", len(BODY)),
        ("GET", 10),
    ]


def test_an_abandoned_response_counts_only_what_was_sent(store, s3, bucket):
    store.reset(Network(latency=0, bandwidth=200_000))
    connection = s3.begin("GET", f"/{bucket}/large")
    with connection.getresponse() as response:
        assert response.read(10) == BODY[:10]
    connection.close()
    wait_until(lambda: not store.counts().active)
    assert 10 <= store.counts().bytes < len(BODY)


@pytest.mark.parametrize("network", [INSTANT, Network(latency=0, link=200e6)])
def test_under_tls_the_bytes_and_their_count_are_the_same(tmp_path, network):
    (tmp_path / "b").mkdir()
    (tmp_path / "b/large").write_bytes(BODY)
    authority, pem = trustme.CA(), tmp_path / "store.pem"
    authority.issue_cert("127.0.0.1").private_key_and_cert_chain_pem.write_to_path(pem)
    authority.cert_pem.write_to_path(pem, append=True)
    with Store(tmp_path, network, tls=pem) as store:
        with urlopen(f"{store.url}/b/large", context=ssl.create_default_context(cafile=pem)) as response:
            assert response.read() == BODY
        assert (store.counts().bytes, store.counts().connections) == (len(BODY), 1)


def test_requests_past_the_cap_are_refused(store, s3, bucket):
    store.reset(Network(latency=0, requests=1e-3, refusal=429))
    assert (s3.get(bucket, "d").status, store.counts().refused) == (429, 1)


def test_the_caps_allow_a_seconds_burst_and_then_their_rates():
    conditions = Conditions(Network(link=1e6, requests=8, list_latency=0.078))
    assert [sum(conditions.admits(now) for _ in range(20)) for now in (100, 100.5)] == [8, 4]
    assert [conditions.cross(500_000, due) for due in (100, 100, 200)] == [100, 100.5, 200]
    assert [conditions.delay(kind) for kind in ("GET", "HEAD", "LIST")] == [0.03, 0.03, 0.078]
