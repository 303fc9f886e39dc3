"""A store that differs from AWS may cost speed, and never an error or a wrong byte."""

import aiohttp
import pytest

from outrider.cache import catalog
from tests.support.inside import MiB, inside, noise
from tests.support.waiting import until

FRESH, CHECKSUMS = {"Cache-Control": "no-cache"}, {"x-amz-checksum-mode": "ENABLED"}
OLD, NEW = noise(MiB), noise(MiB, 1)


@pytest.mark.parametrize("disk", [False, True])
@pytest.mark.parametrize("found_by", ["look-up", "fill"])
async def test_under_a_constant_etag_an_overwrite_is_told_by_its_date(tmp_path, disk, found_by):
    async with inside(disk_dir=tmp_path if disk else None) as it:
        it.origin.constant_etag = '"same"'
        it.origin.put("b", "k", OLD, modified=1000)
        await it.read("k", 0, MiB // 2)
        await until(lambda: not disk or it.sidecar.cache.catalog.last_known(("b", "k", "")).stored)
        it.origin.put("b", "k", NEW, modified=2000)
        if found_by == "fill":
            with pytest.raises(aiohttp.ClientPayloadError):
                await it.read("k")
        assert await it.read("k", headers=FRESH) == NEW


@pytest.mark.parametrize("shown_by", ["reads", "listing"])
async def test_a_bucket_with_one_etag_on_two_sizes_is_not_cached(shown_by):
    async with inside() as it:
        it.origin.constant_etag = '"same"'
        it.origin.put("b", "k", OLD, modified=1000), it.put("other", b"short")
        await it.read("k", 0, MiB // 2)
        await (it.read("other") if shown_by == "reads" else it.list(""))
        it.origin.put("b", "k", NEW, modified=1000)
        assert await it.read("k") == NEW


async def test_a_listing_does_not_keep_a_key_readable_whose_access_was_withdrawn(monkeypatch):
    monkeypatch.setattr(catalog, "VOUCHED_SECONDS", -3600)
    async with inside() as it:
        it.put("k", b"data")
        await it.read("k")
        it.origin.fail(403, "AccessDenied", key="k", times=None)
        await it.list("")
        async with it.request("k") as response:
            assert response.status == 403


@pytest.mark.parametrize("headers", [{}, CHECKSUMS], ids=["plain", "checksum mode"])
@pytest.mark.parametrize("oddity", [501, 400, "ignores Range"])
async def test_a_long_object_comes_whole(oddity, headers):
    async with inside() as it:
        if oddity == "ignores Range":
            it.origin.ignore_range = True
        else:
            it.origin.fail(
                oddity, "NotImplemented", times=None, where=lambda seen: "If-Match" in seen.headers
            )
        body = it.put("k", noise(20 * MiB))
        it.put("next", body)
        assert await it.read("k", headers=headers) == body
        await it.settle()
        it.origin.clear()
        assert await it.read("next", headers=headers) == body
        assert all(seen.status in (200, 206) for seen in it.origin.log)
        await it.assert_nothing_leaked()
