"""Which of a table's files the query will open, judging by those it opened and passed over."""

from collections import deque
from itertools import pairwise
from math import gcd

from outrider.formats.tables import Partition
from outrider.prefetch.files import FileList

# How many files may be passed over in search of the next, and how many before an opened one are evidence.
_MAX_PASSED = 256
_LOOK_BACK = 8
_MAX_VALUES = 4096
# A reader that takes every nth file is believed after this many.
_STRIDE_FILES = 5
_MAX_OPENED = 4096
# At this score, files are being opened in some other order than the list's, and the next cannot be told.
_SHUFFLED, _ORDER_MEMORY = -4, 8


class FileOrder:
    def __init__(self, files: FileList, filter_aware: bool) -> None:
        self.partitioned = False
        self._files = files
        self._filter_aware = filter_aware
        self._opened: dict[str, set[str]] = {}
        self._passed: set[tuple[str, str]] = set()
        self._indexes: dict[int, None] = {}
        self._recent: deque[int] = deque(maxlen=_STRIDE_FILES)
        self._stride = 1
        self._order = 0  # files opened beside an opened one, less those that were not

    @property
    def orderly(self) -> bool:
        """Whether files are being opened in the list's order, and none is pruned as far as can be told."""
        return self._order >= 0 and not self.partitioned

    def after(self, index: int) -> int | None:
        return self._after(index) if self._order > _SHUFFLED else None

    def _after(self, index: int) -> int | None:
        files, stride = self._files, self._stride
        for candidate in range(index + stride, min(len(files.keys), index + stride * _MAX_PASSED), stride):
            if not self.partitioned or self._expects(files.partition(candidate)):
                return candidate
        return None

    def opened(self, index: int) -> bool:
        """Note that the engine opened a file. True if that changes what `after` says."""
        self._indexes[index] = None
        if len(self._indexes) > _MAX_OPENED:
            self._indexes = dict.fromkeys(list(self._indexes)[_MAX_OPENED // 2 :])
        self._recent.append(index)
        stride = 1
        if len(self._recent) == _STRIDE_FILES:
            stride = gcd(*(later - earlier for earlier, later in pairwise(self._recent))) or 1
        changed, self._stride = stride != self._stride, stride
        near = index - stride in self._indexes or index + stride in self._indexes
        if not near and self.partitioned:
            near = any(self._after(earlier) == index for earlier in list(self._recent)[-3:-1])
        changed |= near and self._order == _SHUFFLED
        self._order = min(max(self._order + (1 if near else -1), _SHUFFLED), _ORDER_MEMORY)
        partition = self._files.partition(index) if self._filter_aware else ()
        if not partition:
            return changed
        self.partitioned = True
        changed |= not self._expects(partition)
        if not self._passed.isdisjoint(partition):
            self._passed.clear()  # it came back, so the rest may only have been put off too
        for column, value in partition:
            values = self._opened.setdefault(column, set())
            if len(values) < _MAX_VALUES:
                values.add(value)
        for earlier in range(index - 1, max(-1, index - 1 - _LOOK_BACK), -1):
            if earlier in self._indexes:
                break
            changed |= self._note_passed(self._files.partition(earlier))
        return changed

    def _expects(self, partition: Partition) -> bool:
        """Until a second value of a column has been opened, the query is taken to ask for the first."""
        for column, value in partition:
            values = self._opened.get(column)
            if values and value not in values and (len(values) == 1 or (column, value) in self._passed):
                return False
        return True

    def _note_passed(self, partition: Partition) -> bool:
        if len(self._passed) >= _MAX_VALUES or not self._passed.isdisjoint(partition):
            return False
        expected = self._expects(partition)
        # The outermost value that was never opened is enough to explain it.
        for pair in partition:
            if pair[1] not in self._opened.get(pair[0], ()):
                self._passed.add(pair)
                return expected
        return False
