"""Compact, approximate sets: which keys may be stored, and which extents were read lately. No I/O."""

from xxhash import xxh3_128_intdigest

# At 16 bits an item, four probes are wrong about once in 400.
_BITS_PER_ITEM = 16
_PROBE_SHIFTS = (0, 32, 64, 96)
# The record has room for a disk full of extents this small: a column chunk of a wide table.
_SMALL_EXTENT = 16 * 1024
# Between 4 KiB and 4 MiB a generation.
_FEWEST_ITEMS, _MOST_ITEMS = 2**11, 2**21


class BloomFilter:
    """Never forgets an item. Past `items` it claims more and more that it was not given."""

    def __init__(self, items: int) -> None:
        self._size = items * _BITS_PER_ITEM
        self._bits = bytearray(self._size // 8)

    def add(self, item: bytes) -> None:
        digest = xxh3_128_intdigest(item)
        for shift in _PROBE_SHIFTS:
            bit = (digest >> shift) % self._size
            self._bits[bit >> 3] |= 1 << (bit & 7)

    def __contains__(self, item: bytes) -> bool:
        digest = xxh3_128_intdigest(item)
        for shift in _PROBE_SHIFTS:
            bit = (digest >> shift) % self._size
            if not self._bits[bit >> 3] & 1 << (bit & 7):
                return False
        return True


class RecentReads:
    """Remembers between one and two disks' worth of reads, in two generations.

    An extent that comes back later than that would have been evicted before its next read anyway.
    """

    def __init__(self, disk: int) -> None:
        self._disk = disk
        self._capacity = min(max(disk // _SMALL_EXTENT, _FEWEST_ITEMS), _MOST_ITEMS)
        self._young, self._old = BloomFilter(self._capacity), BloomFilter(self._capacity)
        self._items = self._bytes = 0

    def note(self, extent: bytes, length: int) -> bool:
        """Record a read, and say whether the extent was read before."""
        if extent in self._young:
            return True
        seen = extent in self._old
        if self._items >= self._capacity or self._bytes >= self._disk:
            self._young, self._old = BloomFilter(self._capacity), self._young
            self._items = self._bytes = 0
        self._young.add(extent)
        self._items += 1
        self._bytes += length
        return seen
