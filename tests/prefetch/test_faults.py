"""Whatever goes wrong in prefetch, or in one client's hint, costs nobody else anything."""

import asyncio

import pyarrow as pa
import pytest

from outrider import assembly
from outrider.formats.errors import Skipped
from outrider.prefetch.directory import Directory
from outrider.prefetch.fetch.footers import Footers
from outrider.prefetch.jobs import Jobs
from outrider.prefetch.learn.learner import Learner
from outrider.prefetch.router import Router
from outrider.prefetch.scan.engine import Scan
from outrider.prefetch.tables import Tables
from tests.formats.samples import parquet
from tests.prefetch.nested import Lake
from tests.support.inside import inside
from tests.support.waiting import until


def broken(*_):
    raise RuntimeError("planted")


async def test_one_clients_hint_leaves_another_s_query_to_be_learned():
    async with inside(prefetch=True) as it:
        lake, jobs = Lake(it), it.sidecar.prefetcher.jobs
        id = jobs.start({"prefix": "s3://b/t/", "columns": ["id"]}, "hinter")["id"]
        await until(lambda: jobs.progress(id)["state"] == "waiting")
        await it.list("t/")
        for key in lake.keys:
            await lake.file(key, ("point.y",))
        assert it.metric("origin_requests_total", kind="demand") == 1
        for key in lake.keys:
            await lake.file(key, ("id",))
        assert it.metric("origin_requests_total", kind="demand") == 1
        assert jobs.progress(id)["steps_read"] == 6 * len(lake.keys)


@pytest.mark.parametrize("reason", ["busy", "unavailable"])
async def test_a_footer_that_met_a_busy_parser_is_parsed_when_it_is_next_read(monkeypatch, reason):
    async with inside(prefetch=True) as it:
        lake = Lake(it, files=1)

        async def refuse(*_):
            raise Skipped(reason)

        with monkeypatch.context() as patch:
            patch.setattr(it.sidecar.parser, "layout", refuse)
            await lake.begin()
        assert it.metric("prefetch_files_skipped_total", reason=reason) >= 1
        await lake.file(lake.keys[0])
        assert it.metric("origin_requests_total", kind="demand") == 2


async def test_a_large_footer_that_is_slow_to_come_holds_up_no_other():
    async with inside(prefetch=True) as it:
        body = parquet(pa.table({f"column_{n}": [n] for n in range(1500)}))
        assert int.from_bytes(body[-8:-4], "little") > 128 << 10
        for key in ("slow/a", "quick/a"):
            it.put(key, body)
        tail = f"bytes={len(body) - 16384}-"
        gate = it.origin.hold(key="slow/a", where=lambda seen: not seen.headers["Range"].startswith(tail))
        await it.read("slow/a", len(body) - 16384, len(body))
        await gate.reached()
        await it.read("quick/a", len(body) - 16384, len(body))
        version = it.sidecar.cache.catalog.last_known(("b", "quick/a", ""))
        footer = await until(lambda: it.sidecar.prefetcher._footers.known(version))
        assert len(footer.layout.schema.keys) == 1500
        gate.open()


@pytest.mark.parametrize(
    ("owner", "name"),
    [
        (Tables, "read"),
        (Tables, "listed"),
        (Directory, "listed"),
        (Directory, "find"),
        (Jobs, "take"),
        (Router, "tail_for"),
        (Router, "footer_loaded"),
        (Footers, "known"),
        (Learner, "observe"),
        (Scan, "plan"),
        (Scan, "loaded"),
    ],
)
async def test_an_exception_anywhere_in_prefetch_fails_no_response(monkeypatch, owner, name):
    async with inside(prefetch=True) as it:
        lake = Lake(it, files=3)
        monkeypatch.setattr(owner, name, broken)
        await it.list("t/")
        for key in (*lake.keys, lake.keys[0]):
            await lake.file(key)
        assert it.metric("prefetch_errors_total") > 0
        it.sidecar.prefetcher.sweep(float("inf"))
        await it.assert_nothing_leaked()


@pytest.mark.parametrize("part", ["catalog", "jobs"])
async def test_the_sweeper_outlives_an_exception(monkeypatch, part):
    monkeypatch.setattr(assembly, "SWEEP_SECONDS", 0.01)
    async with inside(prefetch=True, scan_idle_timeout=0.2) as it:
        owner = it.sidecar.cache.catalog if part == "catalog" else it.sidecar.prefetcher.jobs
        failed = asyncio.Event()
        monkeypatch.setattr(owner, "sweep", lambda now: broken(failed.set()))
        await failed.wait()
        lake = Lake(it)
        await it.list("t/")
        await lake.tail(lake.keys[0])
        assert it.metric("prefetch_scans") == 1
        await until(lambda: not it.metric("prefetch_scans"))
