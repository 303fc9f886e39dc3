import asyncio
import contextlib

from outrider.cache import warmset
from outrider.config import Settings
from outrider.metrics import Metrics
from outrider.s3.names import Name
from tests.support.waiting import until

MIB = 2**20
RANGES = [(Name("lake", f'é "{n}"\n', "v" * (n % 2)), n, n + MIB) for n in range(8)]


class Cache:
    def __init__(self, hot, stuck):
        self.hot, self.stuck, self.loaded = hot, stuck, []

    def hottest(self, limit):
        return self.hot

    async def preload(self, name, start, end):
        self.loaded.append((name, start, end))
        if self.stuck:
            await asyncio.Event().wait()
        return end - start


@contextlib.asynccontextmanager
async def running(folder, hot=(), stuck=False, **settings):
    cache = Cache(hot, stuck)
    cache.metrics = Metrics()
    warm = warmset.WarmSet(Settings(disk_dir=folder, **settings), cache, cache.metrics)
    await warm.start()
    await until(lambda: cache.loaded if stuck else warm._loading.done())
    yield cache
    await warm.close()


async def run(folder, hot=(), **settings):
    async with running(folder, hot, **settings) as cache:
        return cache


async def test_the_list_is_loaded_in_order_after_a_restart(tmp_path):
    await run(tmp_path, RANGES)
    assert [path.stat().st_mode & 0o777 for path in tmp_path.iterdir()] == [0o600]
    cache = await run(tmp_path)
    assert cache.loaded == RANGES
    assert cache.metrics.value("outrider_warm_set_loaded_bytes_total") == 8 * MIB


async def test_it_is_saved_while_running(tmp_path, monkeypatch):
    monkeypatch.setattr(warmset, "SAVE_INTERVAL", 0.001)
    async with running(tmp_path, RANGES):
        await until((tmp_path / "outrider-warm-set").exists)


async def test_loading_stops_at_a_share_of_the_smaller_tier(tmp_path):
    await run(tmp_path, RANGES)
    assert (await run(tmp_path, RANGES, ram=12 * MIB)).loaded == RANGES[:3]
    assert (await run(tmp_path, RANGES, disk=8 * MIB)).loaded == RANGES[:2]


async def test_a_restart_during_loading_keeps_the_old_list(tmp_path):
    await run(tmp_path, RANGES)
    await run(tmp_path, RANGES[:1], stuck=True)
    assert (await run(tmp_path)).loaded == RANGES


async def test_another_upstreams_list_is_ignored(tmp_path):
    await run(tmp_path, RANGES, upstream="http://one")
    assert (await run(tmp_path, upstream="http://two")).loaded == []


async def test_a_damaged_list_is_counted_and_replaced(tmp_path):
    await run(tmp_path, RANGES)
    path = tmp_path / "outrider-warm-set"
    path.write_bytes(path.read_bytes().replace(b"lake", b"like"))
    cache = await run(tmp_path, RANGES)
    assert (cache.loaded, cache.metrics.value("outrider_disk_errors_total", kind="checksum")) == ([], 1)
    assert (await run(tmp_path)).loaded == RANGES


async def test_the_file_stays_within_its_share_of_the_disk(tmp_path):
    many = [(Name("lake", f"{n:01000}"), 0, 1) for n in range(500)]
    await run(tmp_path, many)
    assert (await run(tmp_path, many, disk=8 * MIB)).loaded == []
    assert (tmp_path / "outrider-warm-set").stat().st_size <= 8 * MIB // 256
    assert (await run(tmp_path, disk=8 * MIB)).loaded == many[:28]  # the history has an eighth
