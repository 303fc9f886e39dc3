"""The checksums that S3 accepts in a trailer."""

import hashlib
from collections.abc import Callable
from typing import Protocol

import anycrc  # type: ignore[import-untyped]
import xxhash

from outrider.s3.errors import S3Error


class Checksum(Protocol):
    def update(self, data: bytes, /) -> None: ...

    def digest(self) -> bytes: ...


class _Crc:
    def __init__(self, model: str, size: int) -> None:
        self._calculate = anycrc.Model(model).calc
        self._size = size
        self._value = 0

    def update(self, data: bytes, /) -> None:
        self._value = self._calculate(data, self._value)

    def digest(self) -> bytes:
        return self._value.to_bytes(self._size)


_ALGORITHMS: dict[str, Callable[[], Checksum]] = {
    "x-amz-checksum-crc32": lambda: _Crc("CRC32", 4),
    "x-amz-checksum-crc32c": lambda: _Crc("CRC32C", 4),
    "x-amz-checksum-crc64nvme": lambda: _Crc("CRC64-NVME", 8),
    "x-amz-checksum-md5": lambda: hashlib.md5(usedforsecurity=False),
    "x-amz-checksum-sha1": lambda: hashlib.sha1(usedforsecurity=False),
    "x-amz-checksum-sha256": hashlib.sha256,
    "x-amz-checksum-sha512": hashlib.sha512,
    "x-amz-checksum-xxhash64": xxhash.xxh64,
    "x-amz-checksum-xxhash3": xxhash.xxh3_64,
    "x-amz-checksum-xxhash128": xxhash.xxh3_128,
}


def new_checksum(trailer: str) -> Checksum:
    if trailer not in _ALGORITHMS:
        message = f"x-amz-trailer is {trailer[:100]!r}, and must be one of {', '.join(_ALGORITHMS)}."
        raise S3Error(400, "InvalidRequest", message)
    return _ALGORITHMS[trailer]()
