import asyncio
import os
import random
import threading

import pytest

from tests.cache.disk.rig import KIB, MIB, directory_bytes, version


async def test_extents_come_back_in_order_after_a_restart(rig):
    await rig.start()
    file = version("table/ü \0 %2F/../a.parquet")
    for start, length in [(5 * MIB, 2 * MIB), (0, 1), (100, 70_001)]:
        await rig.put(file, start, length)
    await rig.start(wait=False)  # a look-up waits for the index
    assert await rig.held(file) == [(0, 1), (100, 70_101), (5 * MIB, 7 * MIB)]
    assert rig.errors() == 0


async def test_closing_writes_what_is_queued(rig):
    await rig.start()
    queued = [rig.offer(version(f"{n}"), 0, 64 * KIB) for n in range(100)]
    await rig.stop()
    assert all(done.result() for done in queued)


async def test_a_new_version_replaces_the_old(rig):
    await rig.start()
    old, new = version("a", '"1"'), version("a", '"2"')
    await rig.put(old, 0)
    await rig.put(old, MIB)
    await rig.put(new, 2 * MIB, 10)
    assert await rig.held(old) == []
    assert await rig.held(new) == [(2 * MIB, 2 * MIB + 10)]


async def test_version_ids_buckets_and_upstreams_are_kept_apart(rig):
    await rig.start()
    names = [version("a"), version("a", version_id="v1"), version("a", bucket="other")]
    for length, identity in enumerate(names, 1):
        await rig.put(identity, 0, length)
    assert [await rig.held(identity) for identity in names] == [[(0, 1)], [(0, 2)], [(0, 3)]]
    await rig.start(upstream="http://elsewhere")
    assert await rig.tier.lookup(names[0].name) is None


async def test_bytes_are_refused_under_another_key_version_or_offset(rig):
    await rig.start()
    file = version("a")
    stored = await rig.put(file, 0, 100)
    assert await rig.read(file, stored)
    for other in version("b"), version("a", '"2"'), version("a", size=500), version("a", version_id="v"):
        assert not await rig.read(other, stored)
    assert not await rig.read(file, stored._replace(start=100, end=200))


async def test_random_overlapping_writes_never_leave_overlapping_extents(rig):
    await rig.start(disk=1024 * MIB)
    chance, file, expected = random.Random(1), version("a"), []
    for _ in range(300):
        start, length = chance.randrange(20_000), chance.randrange(1, 900)
        assert rig.offer(file, start, length)
        expected = [(s, e) for s, e in expected if e <= start or s >= start + length]
        expected.append((start, start + length))
    await rig.tier.flush()
    assert await rig.held(file) == sorted(expected)


async def test_an_absent_key_is_answered_without_leaving_the_loop(rig):
    await rig.start()
    await rig.put(version("a"))
    await rig.start()
    with pytest.raises(StopIteration) as stop:
        rig.tier.lookup(version("b").name).send(None)
    assert stop.value.value is None


async def test_a_read_that_needs_the_device_gives_the_same_bytes(rig):
    await rig.start()
    file = version("a")
    stored = await rig.put(file, 0, 2 * MIB)
    assert await rig.read(file, stored)
    with rig.segments()[0].open("rb") as segment:
        os.fsync(segment.fileno())
        os.posix_fadvise(segment.fileno(), MIB, MIB, os.POSIX_FADV_DONTNEED)
    assert await rig.read(file, stored)
    assert rig.errors() == 0


async def test_once_full_only_what_is_read_twice_is_admitted(rig):
    await rig.start(disk=16 * MIB)
    admitted = [bool(await rig.put(version(f"{n}"), 0, 256 * KIB)) for n in range(80)]
    assert admitted == sorted(admitted, reverse=True)
    assert 58 <= sum(admitted) < 64
    assert rig.metrics.value("outrider_evictions_total") == 0
    assert await rig.put(version("79"), 0, 256 * KIB)
    assert rig.metrics.value("outrider_evictions_total", tier="disk") == 1
    assert not await rig.put(version("new"), 0, KIB), "the gap left by an eviction is not free room"


@pytest.mark.parametrize("reads_per_extent", [1, 2])
async def test_a_table_being_read_outlasts_a_scan_of_ten_times_the_disk(rig, reads_per_extent):
    await rig.start(disk=16 * MIB)
    table = [version(f"hot/{n}") for n in range(64)]
    for file in table:
        await rig.put(file, 0, 128 * KIB)
    hits = reads = 0
    for n in range(1280):
        for _ in range(reads_per_extent):
            if await rig.put(version(f"scan/{n}"), 0, 128 * KIB):
                break
        hits += len(await rig.held(table[n % len(table)]))
        reads += 1
    assert hits >= 0.9 * reads


async def test_a_new_working_set_displaces_one_that_is_no_longer_read(rig):
    await rig.start(disk=16 * MIB)
    for table in "old", "new":
        for _ in range(4):
            hits = 0
            for file in (version(f"{table}/{n}") for n in range(48)):
                if await rig.held(file):
                    hits += 1
                else:
                    await rig.put(file, 0, 256 * KIB)
        assert hits >= 44


async def test_an_evicted_extent_is_a_quiet_miss(rig):
    await rig.start(disk=8 * MIB)
    stored = await rig.put(version("first"), 0, MIB)
    for n in range(10):
        _ = await rig.put(version(f"{n}"), 0, MIB) or await rig.put(version(f"{n}"), 0, MIB)
    assert not await rig.read(version("first"), stored)
    assert await rig.tier.lookup(version("first").name) is None
    assert rig.errors() == 0


@pytest.mark.parametrize(
    ("count", "longest", "key_length"), [(150, 2 * MIB, 10), (6000, 200, 1000)], ids=["extents", "index"]
)
async def test_the_directory_stays_within_the_cap(rig, monkeypatch, count, longest, key_length):
    from outrider.cache.disk.index import Index

    sizes, settle = [], Index._settle

    def measure_then_settle(index):
        sizes.append(directory_bytes(rig.path))  # the peak: after a commit, before the log is emptied
        settle(index)

    monkeypatch.setattr(Index, "_settle", measure_then_settle)
    await rig.start(disk=8 * MIB)
    chance = random.Random(2)
    for n in range(count):
        file, length = version(chance.randbytes(key_length // 2).hex()), chance.randrange(1, longest)
        _ = rig.offer(file, 0, length) or rig.offer(file, 0, length)
        if n % 8 == 0:
            await rig.tier.flush()
    await rig.tier.flush()
    assert rig.metrics.value("outrider_evictions_total") > 0
    assert 6 * MIB < max(sizes) <= 8 * MIB
    assert rig.errors() == 0


async def test_a_smaller_cap_shrinks_the_directory_and_keeps_the_newest(rig):
    await rig.start(disk=64 * MIB)
    for n in range(50):
        await rig.put(version(f"{n}"), 0, MIB)
    await rig.start(disk=16 * MIB)
    assert directory_bytes(rig.path) <= 16 * MIB
    assert [n for n in range(50) if await rig.held(version(f"{n}"))] == list(range(35, 50))
    assert rig.errors() == 0


async def test_forgetting_a_prefix_frees_its_space_and_spares_the_rest(rig):
    await rig.start()
    gone = [version("t/a"), version("t/\U0010ffff"), version("t/a", version_id="v")]
    kept = [version("t"), version("t0"), version("t/a", bucket="lake2")]
    for file in gone + kept:
        assert rig.offer(file, 0, MIB)
    assert await rig.tier.forget("lake", "t/") == 3 * MIB
    assert len(rig.segments()) == 3
    await rig.start()
    assert [bool(await rig.held(file)) for file in gone + kept] == [False] * 3 + [True] * 3


async def test_writes_are_dropped_while_the_disk_lags(rig, monkeypatch):
    await rig.start(ram=12 * MIB)
    release, pwritev = threading.Event(), os.pwritev
    monkeypatch.setattr(os, "pwritev", lambda *arguments: release.wait() and pwritev(*arguments))
    offers = [rig.offer(version(f"{n}"), 0, MIB) for n in range(10)]
    release.set()
    assert [bool(done) for done in offers] == [True] * 4 + [False] * 6
    assert rig.metrics.value("outrider_disk_dropped_writes_total") == 6
    assert all(await asyncio.gather(*offers[:4]))
    assert rig.metrics.value("outrider_disk_queued_bytes") == 0


async def test_tiny_writes_to_a_lagging_disk_pin_few_extents_and_queue_no_jobs(rig, monkeypatch):
    await rig.start(ram=64 * MIB)
    release, pwritev = threading.Event(), os.pwritev
    monkeypatch.setattr(os, "pwritev", lambda *arguments: release.wait() and pwritev(*arguments))
    taken = list(filter(None, (rig.offer(version(f"{n}"), 0, 100) for n in range(4000))))
    jobs = rig.tier._writer._thread._work_queue.qsize()
    release.set()
    assert len(taken) == 1536 + 4 * 64 and jobs <= 1
    assert all(await asyncio.gather(*taken))


async def test_short_writes_are_completed(rig, monkeypatch):
    await rig.start()
    monkeypatch.setattr(os, "pwritev", lambda fd, views, at: os.pwrite(fd, b"".join(views)[:70_000], at))
    await rig.put(version("a"), 0, MIB)
    assert await rig.held(version("a")) == [(0, MIB)]
