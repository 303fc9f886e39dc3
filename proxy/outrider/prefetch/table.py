"""The files that one scan has met, and the orders that it gives about them."""

from collections import OrderedDict
from dataclasses import dataclass, field
from enum import Enum
from typing import Any, NamedTuple

from outrider.formats.layout import Layout
from outrider.prefetch.bounds import Span
from outrider.prefetch.cursors import Cursors, Step
from outrider.prefetch.files import FileList
from outrider.prefetch.ledger import Ticket
from outrider.prefetch.partitions import FileOrder
from outrider.s3.names import Name

# More than any window of files ahead. One that is forgotten and met again is simply new.
MAX_FILES = 512
# A LIMIT query reads a step or two; a split is seldom more than a few steps.
_VISITS_PAST_A_LIMIT, _RUN_PAST_A_SPLIT = 3, 16


@dataclass(slots=True, eq=False)
class Footer:
    """What is known of one version's footer, shared by every scan. Eviction empties it."""

    layout: Layout | None
    parquet: bool
    etag: str
    statistics: dict[str, list[Span | None]] = field(default_factory=dict)  # by schema key
    evicted: bool = False


class File:
    __slots__ = (
        "announced", "early", "footer", "groups", "index", "indexes", "loading", "name", "opened", "runs",
        "size", "stripes", "tail", "tail_start",
    )  # fmt: skip

    def __init__(self, name: Name, index: int, size: int) -> None:
        self.name = name
        self.index = index  # in the table's list; -1 without one
        self.size = size
        self.opened = False
        self.announced: tuple[int, int] | None = None  # a read that was observed before its version was known
        self.tail_start = size  # where the engine's reads of its metadata begin
        self.indexes = size, 0  # where its other reads past the last row group begin, and their sum
        self.footer: Footer | None = None
        self.loading = False  # an order for its footer or statistics is out
        self.early: list[tuple[int, int]] = []  # reads that came before the footer was parsed
        self.runs: dict[int, int] = {}  # where runs of adjacent reads end, and their lengths
        self.tail = Place(self, 0)
        self.groups: dict[int, Any] = {}
        self.stripes: dict[int, Place] = {}

    @property
    def layout(self) -> Layout | None:
        return self.footer.layout if self.footer is not None else None


class Place(Step):
    """A step in a file: its tail, or a row group or stripe by number."""

    __slots__ = ("file", "number", "pending")

    def __init__(self, file: File, number: int) -> None:
        super().__init__()
        self.file = file
        self.number = number
        self.pending: list[tuple[int, int]] | None = None  # ranges still to order


class Action(Enum):
    FETCH = "fetch a range"
    TAIL = "fetch the end of a file, or just its headers, and parse its footer"
    FOOTER = "parse a footer, fetching what that needs"
    STATISTICS = "read statistics from a footer"


class Order(NamedTuple):
    """A ticket comes with its bytes already charged."""

    action: Action
    file: File
    ticket: Ticket
    start: int = 0
    end: int = 0
    columns: tuple[int, ...] = ()


class Table:
    def __init__(self, files: FileList | None, filter_aware: bool) -> None:
        self.files = files
        self.order = FileOrder(files, filter_aware) if files is not None else None
        self._met: OrderedDict[str, File] = OrderedDict()

    def looks_whole(self, cursors: Cursors[Any]) -> bool:
        """Whether these visits look like the start of a scan of everything.

        Not if partitions may be pruned. Off the list, it may be a worker whose split ends anywhere.
        """
        order = self.order
        if order is not None and order.orderly:
            return cursors.visits >= _VISITS_PAST_A_LIMIT
        return not (order and order.partitioned) and cursors.longest_run >= _RUN_PAST_A_SPLIT

    def file(self, name: Name, index: int, size: int) -> File:
        file = self._met.get(name.key)
        if file is None or file.size != size or file.name != name:
            file = self._met[name.key] = File(name, index, size)
            if len(self._met) > MAX_FILES:
                self._met.popitem(last=False)
        self._met.move_to_end(name.key)
        return file

    def after(self, file: File) -> File | None:
        """The file that the engine is expected to open after this one."""
        index = self.order.after(file.index) if self.order is not None and file.index >= 0 else None
        if index is None:
            return None
        assert self.files is not None
        return self.met(index) or self.file(
            Name(self.files.bucket, self.files.keys[index]), index, self.files.sizes[index]
        )

    def met(self, index: int) -> File | None:
        if self.files is None or not 0 <= index < len(self.files.keys):
            return None
        return self._met.get(self.files.keys[index])
