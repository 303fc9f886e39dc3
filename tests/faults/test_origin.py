"""An origin that fails, cuts bodies, dawdles, throttles or goes away."""

import contextlib
import random

import pytest

from tests.faults.objects import BUCKET, KIB, MIB, make_table, read, scan
from tests.support.endpoint import Reply, path_of
from tests.support.origin import FakeOrigin
from tests.support.waiting import wait_until


@pytest.mark.parametrize("known", [False, True], ids=["first request", "later fill"])
def test_a_cut_body_resumes_where_it_stopped(serve, origin, known):
    [(key, body)] = make_table(origin, "table", 1, MIB).items()
    sidecar = serve(origin.url, "--ram", "16MiB", "--no-prefetch", "--no-hedge")
    if known:
        sidecar.head(BUCKET, key).ok()
    origin.cut(after=100_000, times=8)  # more often than a request that brings nothing is retried
    read(sidecar, key, body)
    assert [seen.span for seen in origin.gets()] == [(n * 100_000, MIB) for n in range(9)]
    assert {seen.headers["If-Match"] for seen in origin.gets()[1:]} == {origin.objects[BUCKET, key].etag}


def test_a_resumed_body_never_continues_with_a_new_version(serve, origin):
    [key] = make_table(origin, "table", 1, MIB)
    sidecar = serve(origin.url, "--ram", "16MiB", "--no-prefetch", "--no-hedge")
    origin.cut(after=100_000)
    gate = origin.hold(where=lambda seen: "If-Match" in seen.headers)
    with contextlib.closing(sidecar.begin("GET", path_of(BUCKET, key))) as connection:
        gate.wait()
        new = origin.put(BUCKET, key, bytes(MIB))
        gate.open()
        reply = Reply.read(connection.getresponse())
    assert (reply.headers["ETag"], reply.body == new.body) == (new.etag, True)


def test_a_body_that_stalls_is_resumed_on_another_connection(serve, origin):
    [(key, body)] = make_table(origin, "table", 1, MIB).items()
    sidecar = serve(origin.url, "--ram", "16MiB", "--no-prefetch", "--no-hedge", "--origin-timeout", "500ms")
    origin.hold(at="body", after=300_000, times=1)
    read(sidecar, key, body)
    assert origin.gets()[-1].span == (300_000, MIB)


def test_a_request_that_hangs_is_answered_by_its_hedge(serve, origin):
    [(key, body)] = make_table(origin, "table", 1, 1000).items()
    sidecar = serve(origin.url, "--ram", "16MiB", "--no-prefetch", "--origin-timeout", "1h")
    origin.hold(times=1)
    read(sidecar, key, body)
    assert (len(origin.gets()), sidecar.metric("origin_hedges_total")) == (2, 1)


def test_hedges_stay_within_their_budget_when_a_quarter_of_requests_are_slow(serve, origin):
    table = make_table(origin, "table", 200, 1000)
    sidecar = serve(origin.url, "--ram", "16MiB", "--no-prefetch")
    origin.latency = lambda seen: 0.08 if int(seen.key[-4:]) % 4 == 3 else 0
    scan(sidecar, table)
    assert 1 <= len(origin.gets()) - len(table) <= 0.05 * len(table) + 1


def test_slow_down_throttles_prefetch_and_not_demand(serve, origin):
    [(key, body)] = make_table(origin, "table", 1, 96 * MIB).items()

    def bytes_ahead(throttled):
        sidecar = serve(origin.url, "--ram", "256MiB", "--no-hedge", "--prefetch-bytes-ahead", "64MiB")
        most = 0
        for n in range(24):
            if throttled:  # every other request for some other key
                origin.put(BUCKET, f"other/{n}", b"small")
                origin.fail(503, "SlowDown", key=f"other/{n}")
                read(sidecar, f"other/{n}", b"small")
            read(sidecar, key, body, n * MIB, (n + 1) * MIB)
            most = max(most, sidecar.metric("prefetch_held_bytes"))
        return most

    origin.latency = 0.005
    free = bytes_ahead(throttled=False)
    assert free >= 8 * MIB
    assert bytes_ahead(throttled=True) <= free / 2


def test_reads_survive_errors_drops_and_cuts_at_random(serve, origin):
    table = make_table(origin, "table", 12, 3 * MIB)
    sidecar = serve(origin.url, "--ram", "16MiB")
    chance = random.Random(6)
    faults = [
        origin.fail(500, times=None, where=lambda _: chance.random() < 0.04),
        origin.fail(503, "SlowDown", times=None, where=lambda _: chance.random() < 0.03),
        origin.drop(times=None, where=lambda _: chance.random() < 0.03),
        origin.cut(after=30 * KIB, times=None, where=lambda _: chance.random() < 0.05),
    ]
    while min(fault.hits for fault in faults) < 3:
        scan(sidecar, table, step=300 * KIB)
    wait_until(lambda: sidecar.metric("memory_bytes", state="filling") == 0)
    assert "Traceback" not in sidecar.process.log


def test_after_an_outage_it_recovers_with_no_restart(serve):
    with FakeOrigin() as origin:
        table = make_table(origin, "table", 3, MIB)
        sidecar = serve(origin.url, "--ram", "16MiB", "--metadata-ttl", "1h", "--no-prefetch")
        cached, uncached, _ = table
        read(sidecar, cached, table[cached])

    assert read(sidecar, cached, table[cached]).served == "hit"
    for reply in sidecar.get(BUCKET, uncached), sidecar.request("GET", f"/{BUCKET}?list-type=2"):
        assert reply.status in (502, 503) and reply.code

    with FakeOrigin(port=origin.port) as origin:
        make_table(origin, "table", 3, MIB)
        scan(sidecar, table)
        sidecar.request("GET", f"/{BUCKET}?list-type=2").ok()
        assert cached not in {seen.key for seen in origin.gets()}
