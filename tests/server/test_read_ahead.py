"""Ranges that run to the end of a file, which a client may cut short."""

import asyncio
import socket

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
import pytest

from tests.formats.samples import parquet
from tests.support.inside import MiB, inside, noise
from tests.support.waiting import until

SIZE, TAKEN = 60 * MiB, 64 << 10


async def peek(it, key, start, last):
    """Takes the first bytes of a range, as S3A does before a seek, and hangs up."""
    address, body = it.sidecar.address, it.origin.objects["b", key].body
    loop = asyncio.get_running_loop()

    def take():
        with socket.create_connection((address.host, address.port)) as stream, stream.makefile("rb") as reply:
            stream.sendall(
                f"GET /b/{key} HTTP/1.1\r\nHost: localhost\r\nRange: bytes={start}-{last}\r\n\r\n".encode()
            )
            while reply.readline().strip():
                pass
            return reply.read(TAKEN)

    before, others = it.metric("origin_bytes_total"), it.metric("connections")
    assert await loop.run_in_executor(None, take) == body[start : start + TAKEN]
    await until(lambda: it.metric("connections") <= others)
    await it.settle()
    return it.metric("origin_bytes_total") - before


@pytest.mark.parametrize("last", [SIZE - 1, ""])
async def test_a_range_to_the_end_that_is_cut_short_fetches_little_and_then_less(last):
    async with inside(prefetch=True, ram=512 * MiB) as it:
        it.put("t/a", noise(SIZE))
        assert await peek(it, "t/a", MiB, last) <= 3 * MiB
        for start in (10 * MiB, 30 * MiB):
            assert await peek(it, "t/a", start, last) <= MiB // 2


async def test_a_client_that_cut_one_range_short_gets_the_next_whole_and_is_trusted_again():
    async with inside(ram=512 * MiB) as it:
        body = it.put("t/a", noise(SIZE))
        it.put("t/b", body)
        await peek(it, "t/a", MiB, "")
        it.session.headers["User-Agent"] = ""
        assert await it.read("t/a", 5 * MiB, SIZE) == body[5 * MiB :]
        await it.read("t/b", 0, 1)
        gate = it.origin.hold(key="t/b", times=None)
        reading = asyncio.create_task(it.read("t/b", 30 * MiB, SIZE))
        await gate.reached(4)
        gate.open()
        assert await reading == body[30 * MiB :]


async def test_what_was_fetched_for_a_peek_at_a_chunk_teaches_only_that_chunks_column():
    async with inside(prefetch=True, ram=512 * MiB) as it:
        rows = 8 * 12_000
        table = pa.table({f"c{n}": pc.random(rows, initializer=n) for n in range(60)})
        body = it.put("t/a", parquet(table, row_group_size=rows // 8, use_dictionary=False))
        metadata = pq.read_metadata(pa.BufferReader(body))
        it.session.headers["User-Agent"] = ""
        await it.read("t/a", len(body) - (128 << 10), len(body))
        await it.settle()
        starts = [metadata.row_group(group).column(7).data_page_offset for group in range(4)]
        fetched = [await peek(it, "t/a", start, len(body) - 1) for start in starts]
        assert fetched[0] <= 3 * MiB and max(fetched[1:]) <= MiB // 2
        assert {tuple(scan["columns"]) for scan in it.sidecar.prefetcher.describe()} == {("c7",)}
