"""Unmodified engines scan Parquet in MinIO through the sidecar."""

import pytest

from tests.e2e import sales
from tests.e2e.engines import ENGINES
from tests.support.waiting import wait_until

SEEDS = range(12)
each_engine = pytest.mark.parametrize("query", ENGINES.values(), ids=ENGINES)


@pytest.fixture(scope="module")
def table(minio) -> str:
    """A bucket that holds the table and is never written again."""
    bucket = minio.make_bucket()
    sales.upload(minio, bucket, SEEDS)
    return bucket


@each_engine
def test_answers_agree_direct_cold_and_warm_and_the_warm_scan_fetches_nothing(
    serve, minio, relay, table, query
):
    expected = sales.answer(SEEDS)
    assert query(minio, table, "sales") == expected

    sidecar = serve(relay.url)
    relay.latency = 0.03
    assert query(sidecar, table, "sales") == expected
    wait_until(lambda: sidecar.metric("memory_bytes", state="filling") == 0 and relay.active == 0)
    assert relay.bytes_sent > 0
    assert sidecar.metric("prefetch_consumed_bytes_total") > 0
    assert sidecar.metric("prefetch_errors_total") == 0

    relay.clear()
    assert query(sidecar, table, "sales") == expected
    assert [seen for seen in relay.gets() if seen.span] == []


def test_without_prefetch_its_counters_stay_at_zero(serve, minio, table):
    sidecar = serve(minio.url, "--no-prefetch")
    for query in ENGINES.values():
        assert query(sidecar, table, "sales") == sales.answer(SEEDS)
    counters = {each.name: each.value for each in sidecar.samples() if "prefetch" in each.name}
    assert "outrider_prefetch_requests_total" in counters
    assert not any(counters.values()), counters
    assert sidecar.metric("origin_requests_total", kind="prefetch") == 0
    assert sidecar.metric("origin_requests_total", kind="demand") > 0


@each_engine
def test_a_scan_sees_files_that_changed_behind_the_sidecar_because_it_lists_first(
    sidecar, minio, bucket, query
):
    sales.upload(minio, bucket, [0, 1, 2])
    assert query(sidecar, bucket, "sales") == sales.answer([0, 1, 2])
    minio.put(bucket, sales.part_key(1), sales.part_bytes(3))
    minio.delete(bucket, sales.part_key(2))
    minio.put(bucket, sales.part_key(3), sales.part_bytes(4))
    assert query(sidecar, bucket, "sales") == sales.answer([0, 3, 4])


def test_scans_are_right_when_the_cache_is_far_smaller_than_the_table(serve, minio, table):
    sidecar = serve(minio.url, "--ram", "6MiB")
    for query in ENGINES.values():
        assert query(sidecar, table, "sales") == sales.answer(SEEDS)
    assert sidecar.metric("evictions_total") > 0


def test_scans_are_right_when_the_origin_throttles_and_breaks_connections(serve, relay, table):
    sidecar = serve(relay.url, "--ram", "16MiB")
    struck = set()

    def first_try_of(share: int):
        """Picks one range in four, once each, so that no read can run out of retries."""

        def picks(seen) -> bool:
            identity = (seen.key, seen.headers.get("Range"))
            if not seen.key.endswith(".parquet") or identity in struck or len(relay.log) % 12 != share:
                return False
            struck.add(identity)
            return True

        return picks

    faults = [
        relay.fail(503, "SlowDown", times=None, method="GET", where=first_try_of(0)),
        relay.drop(times=None, method="GET", where=first_try_of(4)),
        relay.cut(after=1000, times=None, where=first_try_of(8)),
    ]
    for query in ENGINES.values():
        assert query(sidecar, table, "sales") == sales.answer(SEEDS)
    assert all(fault.hits for fault in faults)
    assert sidecar.metric("origin_retries_total") > 0
