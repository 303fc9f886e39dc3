"""The Range and Content-Range headers. Resolved ranges are half-open: [start, end)."""

import re
from typing import NamedTuple

# Stores parse offsets into 64 signed bits, and the Java SDK says "to the end" with nearly the largest.
MAX_OFFSET = 2**63 - 1
_RANGE = re.compile(r"bytes=([0-9]{0,19})-([0-9]{0,19})")
_CONTENT_RANGE = re.compile(r"bytes ([0-9]{1,18})-([0-9]{1,18})/([0-9]{1,18})")


class ByteRange(NamedTuple):
    """One range as on the wire: `last` is inclusive, and with no `first` it is a suffix's length."""

    first: int | None
    last: int | None

    def resolve(self, size: int) -> tuple[int, int] | None:
        """The bytes that this selects of an object of `size`, or None if it selects none."""
        first, last = self
        if first is None:
            return (max(size - last, 0), size) if last and size else None
        if first >= size:
            return None
        return first, size if last is None or last >= size else last + 1

    @property
    def header(self) -> str:
        first, last = self
        return f"bytes={'' if first is None else first}-{'' if last is None else last}"


def parse_range(text: str) -> ByteRange | None:
    """None for several ranges or a malformed one: stores differ on those."""
    found = _RANGE.fullmatch(text)
    if found is None:
        return None
    first, last = found.groups()
    if first and last:
        start, stop = int(first), int(last)
        return ByteRange(start, stop) if start <= stop <= MAX_OFFSET else None
    if not (first or last) or (only := int(first or last)) > MAX_OFFSET:
        return None
    return ByteRange(only, None) if first else ByteRange(None, only)


def parse_content_range(text: str) -> tuple[int, int, int] | None:
    """(start, end, size), or None unless the text names some bytes within a known size."""
    found = _CONTENT_RANGE.fullmatch(text)
    if found is None:
        return None
    first, last, size = map(int, found.groups())
    return (first, last + 1, size) if first <= last < size else None
