"""How far a reply fetches ahead of what it has sent. No I/O and no clock.

A range to the end of a file is often no promise to read it: S3A and Iceberg's S3 client ask for one, take
what they need and hang up. So such a reply starts with a small window, which opens as the client takes
bytes, and what a client did with its last one sets how small.
"""

from cachetools import LRUCache

from outrider.cache.core import WINDOW
from outrider.origin.pace import MAX_PART, MIN_PART
from outrider.s3.reads import Read

# A shorter range is fetched whole, unless its client hangs up early. Reading a longer one through is a habit.
LONG_READ = 4 << 20
# The first window of a client that hangs up early, on a range longer than any tail.
_SHORT_WINDOW, _LONGEST_TAIL = 256 << 10, 1 << 20
# So much of what was sent may lie in the client's socket. Each further byte opens the window by this many.
_UNREAD, _GROWTH = 512 << 10, 8
# A client that wanted only the first bytes has hung up by this long after they were sent.
HANG_UP_SECONDS = 0.005
_MAX_CLIENTS = 256


class ReadAhead:
    """Remembers, for each kind of client, whether it read its last long range to the end."""

    def __init__(self) -> None:
        self._finishes: LRUCache[str, bool] = LRUCache(_MAX_CLIENTS)

    def opening(self, read: Read) -> int:
        """The most to ask for before the object's size is known."""
        wanted = read.range
        open_ended = wanted is None or wanted.last is None
        return _SHORT_WINDOW if open_ended and self._finishes.get(read.client) is False else MAX_PART

    def first_window(self, read: Read, length: int, to_end: bool) -> int:
        if not to_end or length <= _LONGEST_TAIL:
            return WINDOW
        finishes = self._finishes.get(read.client)
        if finishes is False:
            return _SHORT_WINDOW
        if read.range is None or length <= LONG_READ:
            return LONG_READ
        if finishes is None:
            return MIN_PART
        return LONG_READ if read.range.last is None else WINDOW

    def finished(self, read: Read) -> None:
        self._finishes[read.client] = True

    def cut_short(self, read: Read, sent: int) -> None:
        if sent <= LONG_READ:
            self._finishes[read.client] = False
        else:
            self._finishes.pop(read.client, None)


def window_after(sent: int, first: int) -> int:
    return min(WINDOW, first + _GROWTH * max(0, sent - _UNREAD))
