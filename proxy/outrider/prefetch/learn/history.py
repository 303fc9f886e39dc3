"""The last few queries on each table, so that a new process need not learn them again.

A record has column keys, a tail's length and a file order: no data, no filter and no partition values. A
table is known by a digest of its folder, without the dates and numbers that end it.
"""

import json
import re
from collections import OrderedDict
from typing import NamedTuple

from xxhash import xxh3_64_hexdigest

from outrider.origin.pace import MAX_PART
from outrider.prefetch import tuning
from outrider.prefetch.files import Order

# A busy warehouse's tables, and the jobs that one table has. The disk's share may hold fewer.
MAX_TABLES, MAX_QUERIES = 256, 8
# A query with longer column keys than this, all together, is not kept: about 200 columns.
MAX_KEY_BYTES = 4096

_DATED_FOLDERS = re.compile(r"(?<![^/])(?:[0-9][0-9T:_.-]*/)+$")


class Record(NamedTuple):
    client: str
    columns: tuple[str, ...]
    tail: int
    order: tuple[Order, int] | None  # with its stride, if the client did not list


class History:
    def __init__(self, enabled: bool = True) -> None:
        self.changes = 0
        self._enabled = enabled
        self._tables: OrderedDict[str, list[Record]] = OrderedDict()

    def recall(self, bucket: str, root: str, client: str) -> list[Record]:
        """This engine's queries on a table, the latest first."""
        records = self._tables.get(_table(bucket, root), ()) if self._tables else ()
        return [record for record in records if record.client == client]

    def keep(self, bucket: str, root: str, record: Record, replacing: Record | None = None) -> None:
        """`replacing` is what the same scan had learned before."""
        if self._enabled and sum(map(len, record.columns)) <= MAX_KEY_BYTES:
            table = _table(bucket, root)
            old = self._tables.pop(table, [])
            others = [each for each in old if each[:2] != record[:2] and each != replacing]
            self._tables[table] = [record, *others][:MAX_QUERIES]
            self.changes += old != self._tables[table]
            if len(self._tables) > MAX_TABLES:
                self._tables.popitem(last=False)

    def lines(self) -> list[bytes]:
        """One line of JSON for each table, the latest first."""
        return [
            json.dumps([table, [_encoded(record) for record in records]], separators=(",", ":")).encode()
            for table, records in reversed(self._tables.items())
        ]

    def load(self, lines: list[bytes]) -> None:
        """Raises ValueError or TypeError, and takes none of them, unless all are as `lines` gave them."""
        tables = [
            (str(table), [_decoded(*record) for record in records[:MAX_QUERIES]])
            for table, records in map(json.loads, lines[:MAX_TABLES])
        ]
        self._tables = OrderedDict(reversed(tables))


def _table(bucket: str, root: str) -> str:
    folder = _DATED_FOLDERS.sub("", root) or root
    return xxh3_64_hexdigest(f"{bucket}/{folder}".encode(errors="surrogatepass"))


def _encoded(record: Record) -> list[object]:
    return [*record[:3], record.order and [record.order[0].value, record.order[1]]]


def _decoded(client: str, columns: list[str], tail: int, order: tuple[str, int] | None) -> Record:
    if not 0 <= tail <= MAX_PART or (order and not 0 < order[1] <= tuning.MAX_STRIDE):
        raise ValueError("a tail or a stride is out of range")
    return Record(
        str(client), tuple(map(str, columns)), int(tail), order and (Order(order[0]), int(order[1]))
    )
