"""Real engines on MinIO, behind a relay that fails one request in ten and cuts one body in twenty."""

import json
import random

import pytest

from tests.e2e import sales
from tests.e2e.engines import ENGINES

SEEDS = range(12)


@pytest.fixture(scope="module")
def table(minio) -> str:
    bucket = minio.make_bucket()
    sales.upload(minio, bucket, SEEDS)
    return bucket


@pytest.mark.parametrize("query", ENGINES.values(), ids=ENGINES)
def test_an_engine_sees_no_failure_and_gets_the_right_answer(serve, relay, table, query):
    # Little RAM, so that every round goes to the origin.
    sidecar = serve(relay.url, "--ram", "4MiB", "--metadata-ttl", "0", "--access-log", "--log-format", "json")
    chance = random.Random(7)
    faults = [
        relay.fail(500, times=None, where=lambda _: chance.random() < 0.05),
        relay.fail(503, "SlowDown", times=None, where=lambda _: chance.random() < 0.05),
        relay.cut(after=500, times=None, where=lambda _: chance.random() < 0.05),
    ]
    while min(fault.hits for fault in faults) < 3:
        assert query(sidecar, table, "sales") == sales.answer(SEEDS)
    # Engines retry by themselves, which would hide a failure that got through.
    lines = map(json.loads, sidecar.process.log.splitlines())
    statuses = [line["status"] for line in lines if line["event"] == "request" and line.get("key")]
    assert statuses and max(statuses) < 500
