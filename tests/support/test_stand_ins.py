"""Other tests trust the stand-ins, so they are checked here, against MinIO where it has an opinion."""

import asyncio
import http.client

import pytest

from tests.support.endpoint import Endpoint
from tests.support.origin import FakeOrigin


@pytest.mark.parametrize("asked", ["0-", "2-4", "-3", "-99", "5-99", "10-", "-0"])
def test_the_fake_origin_answers_ranges_as_minio_does(minio, bucket, origin, asked):
    answers = []
    for store in (minio, Endpoint(origin.url)):
        store.put(bucket, "é +%", b"0123456789")
        reply = store.get(bucket, "é +%", {"Range": f"bytes={asked}"})
        answers.append(
            (reply.status, reply.code or (reply.body, reply.headers["Content-Range"], reply.headers["ETag"]))
        )
    assert answers[0] == answers[1]


@pytest.mark.parametrize("options", [{}, {"Delimiter": "/"}, {"Prefix": "b/"}, {"StartAfter": "b/1"}])
def test_the_fake_origin_lists_as_minio_does(minio, bucket, origin, options):
    answers = []
    for store in (minio, Endpoint(origin.url)):
        for key in ("a +&", "b/1", "b/2", "b/é", "c", "d/1"):
            store.put(bucket, key, key.encode())
        pages = store.boto3().get_paginator("list_objects_v2").paginate(Bucket=bucket, MaxKeys=2, **options)
        found = pages.build_full_result()
        objects = [(each["Key"], each["ETag"], each["Size"]) for each in found["Contents"]]
        answers.append((objects, found.get("CommonPrefixes")))
    assert answers[0] == answers[1]


def test_the_relay_keeps_signatures_valid_and_injects_faults(minio, bucket, relay):
    through = Endpoint(relay.url)
    relay.drop(applied=True, method="PUT")
    with pytest.raises(ConnectionError):
        through.put(bucket, "a b", b"0123456789")
    relay.fail(503, "SlowDown")
    assert through.get(bucket, "a b").code == "SlowDown"
    relay.cut(after=4)
    with pytest.raises(http.client.IncompleteRead) as cut:
        through.get(bucket, "a b")
    assert cut.value.partial == b"0123"
    assert through.get(bucket, "a b", {"Range": "bytes=7-"}).body == b"789"
    assert through.head(bucket, "a b").headers["Content-Length"] == "10"
    assert (relay.bytes_sent, relay.gets()[-1].span) == (7, (7, 10))


@pytest.mark.parametrize(("at", "expected"), [("request", b"new"), ("answer", b"old"), ("body", b"old")])
async def test_a_gate_holds_a_read_before_or_after_the_store_sees_it(at, expected):
    async with FakeOrigin() as origin:
        origin.put("bucket", "key", b"old")
        gate = origin.hold(at)
        reads = asyncio.gather(*(asyncio.to_thread(Endpoint(origin.url).get, "bucket", "key") for _ in "ab"))
        await gate.reached(2)
        origin.put("bucket", "key", b"new")
        gate.open()
        assert [reply.body for reply in await reads] == [expected] * 2
        assert origin.peak == 2
