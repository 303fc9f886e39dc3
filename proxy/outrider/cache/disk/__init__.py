"""The disk tier: append-only segment files and an SQLite index. docs/cache.md gives the format."""

from outrider.cache.disk.tier import DiskTier

__all__ = ["DiskTier"]
