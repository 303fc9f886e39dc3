"""The row groups that a scan has met, and which lies beside which."""

from collections import deque

from outrider.prefetch.table import File, Place, Table

# Row groups remembered, or four windows of them if that is more. One that is forgotten is simply new.
_MIN_REMEMBERED = 1024


class Group(Place):
    """Masks count the file's own columns, except `seen`, which is `read` in the scan's terms."""

    __slots__ = ("asked", "missed", "partly", "read", "seen")

    def __init__(self, file: File, number: int) -> None:
        super().__init__(file, number)
        self.asked = self.read = self.missed = self.seen = 0
        self.partly: dict[int, int] = {}


class Grid:
    def __init__(self, table: Table, window: int) -> None:
        self._table = table
        self._limit = max(_MIN_REMEMBERED, 4 * window)
        self._made: deque[Group] = deque()

    def group(self, file: File, number: int) -> Group:
        group: Group | None = file.groups.get(number)
        if group is None:
            if len(self._made) >= self._limit:
                oldest = self._made.popleft()
                oldest.file.groups.pop(oldest.number, None)
            group = file.groups[number] = Group(file, number)
            self._made.append(group)
        return group

    def before(self, group: Group) -> Group | None:
        if group.number:
            return self.group(group.file, group.number - 1)
        file = self._table.met(group.file.index - 1)
        layout = file.layout if file is not None and file.opened else None
        return self.group(file, layout.row_groups - 1) if file and layout and layout.row_groups else None

    def beyond(self, group: Group) -> Group | None:
        layout = group.file.layout
        if layout is not None and group.number + 1 < layout.row_groups:
            return self.group(group.file, group.number + 1)
        file = self._table.met(group.file.index + 1) if group.file.index >= 0 else None
        layout = file.layout if file is not None and file.opened else None
        return self.group(file, 0) if file and layout and layout.row_groups else None
