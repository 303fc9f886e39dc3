"""How `--disk` is divided, so that the directory stays within it at every instant."""

from dataclasses import dataclass
from typing import Self

from outrider.config import KiB, MiB

# The longest extent that the format allows; the cache cuts them shorter. A row that claims more is damaged.
MAX_STORED = 4 * MiB
# Files take whole blocks.
BLOCK = 4 * KiB
# The write-ahead log is folded into the index once it passes this size.
LOG_BYTES = 256 * KiB
# What changing one index row can add to the log and the index together: page splits in four B-trees.
ROW_BYTES = 128 * KiB


@dataclass(frozen=True, slots=True)
class Budget:
    limit: int
    segment: int  # a segment is sealed once it is this long
    rows: int  # index rows changed in one transaction
    lists: int  # the warm set and the history together

    @classmethod
    def of(cls, limit: int) -> Self:
        # One eviction drops at most a 64th of the tier, and start-up lists at most about 4,096 files.
        segment = max(min(limit // 64, 64 * MiB), limit // 4096)
        rows = min(max(limit // (16 * MiB), 2), 64)
        return cls(limit, segment, rows, lists=min(limit // 256, MiB))

    @property
    def history(self) -> int:
        return max(BLOCK, self.lists // 8 // BLOCK * BLOCK)

    @property
    def warm_set(self) -> int:
        return self.lists - self.history

    @property
    def usable(self) -> int:
        """For segments and the index. The rest is for the log, and for the lists and their next copies."""
        return self.limit - LOG_BYTES - self.rows * ROW_BYTES - 2 * blocks(self.lists)


def blocks(size: int) -> int:
    return -(-size // BLOCK) * BLOCK
