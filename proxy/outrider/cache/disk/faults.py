"""Disk faults by kind: each is counted, and each kind is logged at most once a minute."""

import errno
import sqlite3
import time
from typing import Literal, get_args

import structlog

from outrider.config import ConfigError
from outrider.metrics import Metrics

Kind = Literal["checksum", "truncated", "missing", "index", "full", "read_only", "slow", "io"]

# A broken disk fails on every request; the counter has the number.
_LOG_INTERVAL = 60.0

_BY_ERRNO: dict[int | None, Kind] = {
    errno.ENOENT: "missing",
    errno.ENOSPC: "full",
    errno.EDQUOT: "full",
    errno.EFBIG: "full",
    errno.EROFS: "read_only",
    errno.EACCES: "read_only",
    errno.EPERM: "read_only",
}
_BY_SQLITE_CODE: dict[int, Kind] = {
    sqlite3.SQLITE_FULL: "full",
    sqlite3.SQLITE_READONLY: "read_only",
    sqlite3.SQLITE_PERM: "read_only",
    sqlite3.SQLITE_CANTOPEN: "io",
    sqlite3.SQLITE_IOERR: "io",
}


class Damage(Exception):
    """What was read is not what was written."""

    def __init__(self, kind: Kind, detail: str) -> None:
        super().__init__(detail)
        self.kind: Kind = kind


def kind_of(error: Exception) -> Kind:
    if isinstance(error, Damage):
        return error.kind
    if isinstance(error, TimeoutError):
        return "slow"
    if isinstance(error, ConfigError):  # the directory became usable after start-up, and is not ours
        return "io"
    if isinstance(error, OSError):
        return _BY_ERRNO.get(error.errno, "io")
    # A damaged index also shows as values of the wrong type, and as messages that are not text.
    return _BY_SQLITE_CODE.get(getattr(error, "sqlite_errorcode", 0) & 0xFF, "index")


class Faults:
    """For the event loop only."""

    def __init__(self, metrics: Metrics) -> None:
        description = "Disk faults, each of which was served as a miss."
        self._counters = {
            kind: metrics.counter("outrider_disk_errors_total", description, kind=kind)
            for kind in get_args(Kind)
        }
        self._quiet_until: dict[Kind, float] = {}

    def report(self, error: Exception) -> None:
        kind, now = kind_of(error), time.monotonic()
        self._counters[kind].value += 1
        if now >= self._quiet_until.get(kind, now):
            self._quiet_until[kind] = now + _LOG_INTERVAL
            cause = str(error) or type(error).__name__
            structlog.get_logger().warning("disk fault, reading from the origin", kind=kind, cause=cause)
