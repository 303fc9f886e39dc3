"""Whatever happens, a response's bytes are those of the version that its ETag names."""

import asyncio

import aiohttp
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from outrider.cache.ram import RamTier
from outrider.origin.fetch import ATTEMPTS
from tests.support.inside import MiB, inside, noise

KEYS = st.sampled_from(["t/a", "t/b", "t/c"])
SIZES = st.sampled_from([0, 1, 5000, 300_000, 1_200_000])
OFFSETS = st.integers(0, 1_300_000) | st.sampled_from([0, 4096, 65536])
READS = st.tuples(st.sampled_from(["read", "read", "cancel"]), KEYS, OFFSETS, OFFSETS)
STEPS = st.one_of(
    READS,
    READS,
    st.tuples(st.sampled_from(["whole", "evict", "delete"]), KEYS),
    st.tuples(st.sampled_from(["overwrite", "write"]), KEYS, SIZES),
    st.tuples(st.sampled_from(["fail", "drop", "list", "join"])),
    st.tuples(st.sampled_from(["cut", "turns"]), st.integers(0, 40)),
)


class Model:
    def __init__(self, it):
        self.it = it
        self.tasks = []
        self.history = {key: [] for key in ("t/a", "t/b", "t/c")}  # every ETag that a key has had, in order
        self.floor = dict.fromkeys(self.history, 0)  # the oldest that a new read may be given
        self.checked = 0
        self.faults = []
        self.deleted = set()  # the keys that ever were

    def body(self, size):
        return noise(size, seed=sum(map(len, self.history.values())))

    def stored(self, key):
        self.history[key].append(self.it.origin.objects["b", key].etag)

    @property
    def injected(self):
        return sum(fault.hits for fault in self.faults)

    def excusable(self, key, start):
        """The refusals that something which has happened would explain."""
        current = self.it.origin.objects.get(("b", key))  # a write may not have been noted yet
        etags = [*self.history[key], *([current.etag] if current else [])]
        sizes = [len(self.it.origin.versions[etag]) for etag in etags]
        excuses = {404: key in self.deleted, 416: start is not None and start >= min(sizes)}
        excuses |= dict.fromkeys((500, 503), self.injected >= ATTEMPTS["demand"])
        return [status for status, excused in excuses.items() if excused]

    async def read(self, key, start=None, end=None):
        floor = self.floor[key]
        received = b""
        try:
            async with self.it.request(key, start, end) as response:
                if response.status not in (200, 206):
                    assert response.status in self.excusable(key, start)
                    return
                etag = response.headers["ETag"]
                current = self.it.origin.objects.get(("b", key))
                assert etag in [*self.history[key][floor:], current and current.etag]
                expected = self.it.origin.versions[etag][start:end]
                async for piece in response.content.iter_any():
                    received += piece
                    assert expected.startswith(received)
                assert received == expected
                self.checked += 1
        except aiohttp.ClientError:
            # The bytes before the break were checked.
            current = self.it.origin.objects.get(("b", key))
            assert self.injected or not current or {*self.history[key]} != {current.etag}

    async def step(self, kind, *arguments):
        it = self.it
        match kind, arguments:
            case "read" | "cancel", (key, one, other):
                task = asyncio.create_task(self.read(key, min(one, other), max(one, other) + 1))
                self.tasks.append(task)
                if kind == "cancel":
                    await self.step("turns", one % 20)
                    task.cancel()
            case "whole", (key,):
                self.tasks.append(asyncio.create_task(self.read(key)))
            case "evict", (key,):
                await it.sidecar.cache.evict("b", key)
            case "delete", (key,):
                it.origin.delete("b", key)
                self.deleted.add(key)
            case "overwrite", (key, size):
                it.put(key, self.body(size))
                self.stored(key)
            case "write", (key, size):
                async with it.request(key, method="PUT", data=self.body(size)) as response:
                    assert response.status == 200
                self.stored(key)
                self.floor[key] = len(self.history[key]) - 1
            case "fail", ():
                self.faults.append(it.origin.fail(times=2, method="GET"))
            case "drop", ():
                self.faults.append(it.origin.drop(method="GET"))
            case "cut", (after,):
                self.faults.append(it.origin.cut(after * 3000, where=lambda seen: seen.key))
            case "list", ():
                async with it.request("", params={"list-type": "2", "prefix": "t/"}) as response:
                    if response.status == 200:
                        self.floor = {key: len(etags) - 1 for key, etags in self.history.items()}
            case "turns", (count,):
                for _ in range(count):
                    await asyncio.sleep(0)
            case "join", ():
                tasks, self.tasks = self.tasks, []
                for outcome in await asyncio.gather(*tasks, return_exceptions=True):
                    if isinstance(outcome, Exception):
                        raise outcome


async def run(steps, ttl, prefetch):
    async with inside(ram=2 * MiB, metadata_ttl=ttl, prefetch=prefetch) as it:
        model = Model(it)
        for key in model.history:
            await model.step("overwrite", key, 1_200_000)
        for step in (*steps, ("join",)):
            await model.step(*step)
        it.origin.heal()
        checked = model.checked
        for key in model.history:
            await model.step("write", key, 300_000)
            await model.read(key)
        assert model.checked == checked + 3
        # Each failed prefetch met a fault, or a refusal because its version had gone.
        refusals = sum(seen.status is not None and seen.status >= 400 for seen in it.origin.log)
        assert it.metric("prefetch_errors_total") <= refusals + model.injected
        await it.sidecar.prefetcher.close()
        await it.assert_nothing_leaked()


@settings(max_examples=40)
@given(
    st.lists(STEPS, min_size=10, max_size=40),
    st.sampled_from([0, 3600]),
    st.sampled_from([False, False, True]),
)
def test_no_response_holds_a_byte_of_another_version(steps, ttl, prefetch):
    asyncio.run(run(steps, ttl, prefetch))


def test_the_model_catches_one_planted_wrong_byte(monkeypatch):
    land = RamTier.land

    def corrupting(ram, extent):
        ram.views(extent, extent.end - 1, extent.end)[0][0] ^= 1
        land(ram, extent)

    steps = [("whole", "t/a")]
    asyncio.run(run(steps, 3600, False))
    monkeypatch.setattr(RamTier, "land", corrupting)
    with pytest.raises(AssertionError, match="startswith"):
        asyncio.run(run(steps, 3600, False))
