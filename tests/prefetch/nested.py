"""A table in a sidecar's fake origin, and a reader of its chunks."""

import io

import pyarrow as pa
import pyarrow.parquet as pq

from tests.formats.samples import parquet
from tests.support.inside import noise

TAIL = 16 << 10
ROWS = 4000


class Lake:
    """Twelve files with no suffix, of six row groups and nested columns, and a reader of single chunks."""

    def __init__(self, it, files=12):
        self.it = it
        numbers = pa.Array.from_buffers(pa.int64(), ROWS * 6, [None, pa.py_buffer(noise(ROWS * 6 * 8))])
        point = pa.StructArray.from_arrays([numbers] * 3, ["x", "y", "z"])
        tags = pa.ListArray.from_arrays(range(ROWS * 6 + 1), numbers)
        columns = {"id": numbers, "point": point, "tags": tags, "last": numbers}
        self.body = parquet(columns, row_group_size=ROWS, compression="none", use_dictionary=False)
        self.keys = [f"t/part-{number:02}" for number in range(files)]
        for key in self.keys:
            it.put(key, self.body)
        it.put("t/_SUCCESS", b"done")
        self.metadata = pq.read_metadata(io.BytesIO(self.body))

    def chunk(self, group, path):
        chunks = self.metadata.row_group(group)
        found = next(
            each for each in map(chunks.column, range(chunks.num_columns)) if each.path_in_schema == path
        )
        return found.data_page_offset, found.data_page_offset + found.total_compressed_size

    async def tail(self, key):
        size = len(self.it.origin.objects["b", key].body)
        await self.it.read(key, max(0, size - TAIL), size)

    async def group(self, key, number, paths=("point.y",)):
        for path in paths:
            start, end = self.chunk(number, path)
            assert await self.it.read(key, start, end) == self.body[start:end]

    async def file(self, key, paths=("point.y",), settle=True):
        await self.tail(key)
        for number in range(6):
            if settle:
                await self.it.settle()
            await self.group(key, number, paths)

    async def begin(self):
        await self.it.list("t/")
        await self.tail(self.keys[0])
        await self.it.settle()

    def is_ahead(self, seen):
        first = self.keys[0], "bytes={}-{}".format(*self.first)
        return seen.key and (seen.key, seen.headers["Range"]) != first

    @property
    def first(self):
        start, end = self.chunk(0, "point.y")
        return start, end - 1
