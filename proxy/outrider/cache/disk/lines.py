"""A small file of lines in the cache directory, replaced whole.

Its first line is a checksum of the rest, and its second a digest of the upstream that the rest is about.
"""

import os
from collections.abc import Iterable
from pathlib import Path

from xxhash import xxh3_64_hexdigest

from outrider.cache.disk.directory import open_private
from outrider.cache.disk.faults import Damage

# A line of 16 hex digits.
_DIGEST = 17


class LineFile:
    def __init__(self, path: Path, upstream: str | None, limit: int) -> None:
        self.path = path
        self._upstream = _digest((upstream or "").encode())
        self._limit = limit

    def read(self, limit: int = 0) -> list[bytes]:
        """No lines if there is no file for this upstream. `limit` is the longest that one may have been."""
        try:
            with open(self.path, "rb", opener=open_private) as file:
                checksum, body = file.read(_DIGEST), file.read(limit or self._limit)
                if file.read(1):  # written under a larger --disk, and now over its share
                    self.path.unlink()
                    return []
        except FileNotFoundError:
            return []
        if checksum != _digest(body):
            raise Damage("checksum", f"{self.path} is damaged")
        return body[_DIGEST:].splitlines() if body[:_DIGEST] == self._upstream else []

    def write(self, lines: Iterable[bytes]) -> None:
        """Keep as many of the first lines as fit."""
        body = bytearray(self._upstream)
        for line in lines:
            if _DIGEST + len(body) + len(line) >= self._limit:
                break
            body += line + b"\n"
        draft = self.path.with_suffix(".next")
        with open(draft, "wb", opener=open_private) as file:
            file.write(_digest(bytes(body)) + body)
        os.replace(draft, self.path)


def _digest(data: bytes) -> bytes:
    return xxh3_64_hexdigest(data).encode() + b"\n"
