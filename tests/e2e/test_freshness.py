"""Read-after-write holds whatever was in flight, and the user's rules decide what else may be stale."""

import contextlib
import http.client
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.e2e import sales
from tests.e2e.compare import MiB, noise
from tests.e2e.engines import with_duckdb
from tests.support.relay import Relay
from tests.support.sidecar import RunningSidecar
from tests.support.waiting import wait_until

RULES = """
metadata_ttl = "1h"

[[rules]]
key = "live/*"
ttl = 0

[[rules]]
key = "brief/*"
ttl = "200ms"

[[rules]]
key = "*.tmp"
bypass = true

[[rules]]
bucket = "other-*"
bypass = true
"""


@pytest.mark.parametrize("size", [100, 5 * MiB])
@pytest.mark.parametrize(("method", "at"), [("GET", "answer"), ("GET", "body"), ("HEAD", "answer")])
@pytest.mark.parametrize("write", ["put", "delete"])
def test_a_read_in_flight_does_not_bring_back_what_a_write_replaced(
    watched, wire, minio, bucket, size, method, at, write
):
    old, new = noise(size, "old"), noise(size, "new")
    minio.put(bucket, "key", old)
    gate = wire.hold(at=at, after=10, method=method, times=1)
    with ThreadPoolExecutor() as pool:
        early = pool.submit(watched.request, method, f"/{bucket}/key")
        gate.wait()
        if write == "put":
            expected = (200, watched.put(bucket, "key", new).headers["ETag"], new)
        else:
            watched.delete(bucket, "key").ok()
            expected = (404, None, None)

        def sees_the_write() -> bool:
            reply = watched.get(bucket, "key")
            return (
                reply.status,
                reply.headers.get("ETag"),
                reply.body if reply.status == 200 else None,
            ) == expected

        late = pool.submit(sees_the_write)
        # Either it has asked the store for itself, or it is waiting on the held request.
        wait_until(lambda: late.done() or watched.metric("connections") >= 2)
        gate.open()
        assert late.result()
        with contextlib.suppress(http.client.IncompleteRead, ConnectionError):
            reply = early.result()
            assert reply.status == 404 or reply.body in (old, new, b"")
    assert sees_the_write()


def test_a_listing_in_flight_does_not_renew_what_a_write_replaced(watched, wire, minio, bucket):
    minio.put(bucket, "key", b"old")
    watched.get(bucket, "key").ok()
    gate = wire.hold(at="answer", key="")
    with ThreadPoolExecutor() as pool:
        listing = pool.submit(watched.request, "GET", f"/{bucket}?list-type=2")
        gate.wait()
        watched.put(bucket, "key", b"new")
        gate.open()
        assert listing.result().field("Key") == "key"
    assert watched.get(bucket, "key").body == b"new"


def test_a_read_during_a_write_is_not_trusted_after_it(watched, wire, minio, bucket):
    minio.put(bucket, "key", b"old")
    before, after = wire.hold(method="PUT"), wire.hold(at="answer", method="PUT")
    with ThreadPoolExecutor() as pool:
        write = pool.submit(watched.put, bucket, "key", b"new")
        before.wait()
        assert watched.get(bucket, "key").body == b"old"
        before.open()
        after.wait()
        assert watched.get(bucket, "key").body == b"new"
        after.open()
        write.result()
    assert watched.get(bucket, "key").body == b"new"


def test_a_prefetch_in_flight_carries_the_payer_and_does_not_bring_back_what_a_write_replaced(
    watched, wire, minio, bucket
):
    seeds = range(6)
    sales.upload(minio, bucket, seeds)
    payer = {"x-amz-request-payer": "requester"}
    # The client below reads only the first three files, so any request for the fourth is a prefetch.
    ahead = sales.part_key(3)
    gate = wire.hold(at="answer", method="GET", key=ahead)
    watched.request("GET", f"/{bucket}?list-type=2&prefix=sales%2F", payer).ok()
    for number in range(3):
        watched.get(bucket, sales.part_key(number), payer | {"Range": "bytes=-65536"}).ok()
        watched.get(bucket, sales.part_key(number), payer | {"Range": "bytes=4-9999"}).ok()
    gate.wait()
    assert gate.held[0].headers["x-amz-request-payer"] == "requester"

    watched.put(bucket, ahead, sales.part_bytes(9), payer)
    gate.open()
    wait_until(lambda: all(seen.status for seen in gate.held))
    assert watched.get(bucket, ahead, payer | {"Range": "bytes=-65536"}).body == sales.part_bytes(9)[-65536:]
    assert watched.get(bucket, ahead, payer).body == sales.part_bytes(9)
    assert with_duckdb(watched, bucket, "sales") == sales.answer([0, 1, 2, 9, 4, 5])


def test_readers_racing_a_writer_never_see_less_than_was_acknowledged(sidecar, bucket):
    def version(number: int) -> bytes:
        return number.to_bytes(4, "big") * 50_000

    sidecar.put(bucket, "key", version(0))
    acknowledged, finished = 0, threading.Event()

    def keep_reading(headers) -> int:
        reads = 0
        while not finished.is_set():
            floor = acknowledged
            with contextlib.suppress(http.client.IncompleteRead):
                body = sidecar.get(bucket, "key", headers).ok().body
                assert body == body[:4] * (len(body) // 4)
                assert int.from_bytes(body[:4], "big") >= floor
                reads += 1
        return reads

    with ThreadPoolExecutor() as pool:
        readers = [
            pool.submit(keep_reading, each) for each in ({}, {"Range": "bytes=-400"}, {"Range": "bytes=0-3"})
        ]
        try:
            for number in range(1, 60):
                sidecar.put(bucket, "key", version(number))
                acknowledged = number
        finally:
            finished.set()
        assert all(reader.result() for reader in readers)


@pytest.fixture(scope="module")
def ruled(minio, tmp_path_factory):
    folder = tmp_path_factory.mktemp("sidecar")
    with Relay(minio.url) as relay, RunningSidecar(folder, relay.url, "--no-hedge", config=RULES) as sidecar:
        yield sidecar, relay


def test_within_the_ttl_the_store_is_not_asked_unless_the_client_says_no_cache(watched, wire, minio, bucket):
    minio.put(bucket, "key", b"old")
    watched.get(bucket, "key").ok()
    wire.clear()
    assert watched.get(bucket, "key", {"Cache-Control": "no-cache"}).served == "stale"
    assert [seen.method for seen in wire.log] == ["HEAD"]

    minio.put(bucket, "key", b"new")
    wire.clear()
    assert (watched.get(bucket, "key").body, wire.log) == (b"old", [])
    assert watched.get(bucket, "key", {"Cache-Control": "no-cache"}).body == b"new"
    assert watched.get(bucket, "key").body == b"new"


@pytest.mark.parametrize("key", ["live/key", "t/_delta_log/_last_checkpoint", "t/metadata/version-hint.text"])
def test_a_ttl_of_zero_and_commit_pointers_are_revalidated_on_every_read(ruled, minio, bucket, key):
    sidecar, relay = ruled
    minio.put(bucket, key, b"old")
    assert [sidecar.get(bucket, key).body for _ in range(3)] == [b"old"] * 3
    assert (len(relay.gets(key)), len(relay.heads(key))) == (1, 2)
    minio.put(bucket, key, b"new")
    assert sidecar.get(bucket, key).body == b"new"
    minio.delete(bucket, key)
    assert sidecar.get(bucket, key).code == "NoSuchKey"


def test_a_rules_ttl_expires_and_touches_only_its_keys(ruled, minio, bucket):
    sidecar, _ = ruled
    for key in ("lasting/key", "brief/key"):
        minio.put(bucket, key, b"old")
        sidecar.get(bucket, key).ok()
        minio.put(bucket, key, b"new")
    wait_until(lambda: sidecar.get(bucket, "brief/key").body == b"new")
    assert sidecar.get(bucket, "lasting/key").body == b"old"


def test_a_bypass_rule_forwards_every_read_of_its_keys_or_buckets(ruled, minio, bucket):
    sidecar, relay = ruled
    minio.request("PUT", f"/other-{bucket}").ok()
    for place in ((bucket, "a/key.tmp"), (f"other-{bucket}", "any")):
        minio.put(*place, b"bytes")
        assert [sidecar.get(*place).served for _ in range(2)] == ["bypass"] * 2
        assert len(relay.gets(place[1])) == 2


def test_an_immutable_key_is_never_revalidated_but_a_write_still_invalidates_it(serve, relay, minio, bucket):
    sidecar = serve(relay.url, config='metadata_ttl = 0\n[[rules]]\nkey = "data/*"\nimmutable = true\n')
    for key in ("data/key", "other"):
        minio.put(bucket, key, b"old")
        assert [sidecar.get(bucket, key).body for _ in range(3)] == [b"old"] * 3
    assert (len(relay.heads("data/key")), len(relay.heads("other"))) == (0, 2)
    sidecar.put(bucket, "data/key", b"new")
    assert sidecar.get(bucket, "data/key").body == b"new"
