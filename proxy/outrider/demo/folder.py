"""S3's read operations over a snapshot of a folder. Each sub-folder is a bucket.

This shares no code with `outrider.s3`, so that a fault there cannot hide by being on both sides.
"""

import hashlib
import os
import re
import time
from bisect import bisect_left, bisect_right
from collections.abc import Mapping
from dataclasses import dataclass
from email.utils import formatdate
from html import escape
from pathlib import Path
from urllib.parse import parse_qsl, quote, unquote

PAGE_KEYS = 1000  # S3's own limit on a page of a listing.

_RANGE = re.compile(r"bytes=(\d{0,19})-(\d{0,19})")
_PROLOG = '<?xml version="1.0" encoding="UTF-8"?>\n'
_NAMESPACE = 'xmlns="http://s3.amazonaws.com/doc/2006-03-01/"'


@dataclass(frozen=True, slots=True)
class Answer:
    """A response whose body is `body`, or else bytes [start, end) of the file at `path`."""

    status: int
    headers: str = ""
    body: bytes = b""
    path: str = ""
    start: int = 0
    end: int = 0
    listing: bool = False


@dataclass(frozen=True, slots=True)
class _File:
    path: str
    size: int
    etag: str
    headers: str
    listed: str


class Folder:
    def __init__(self, root: Path) -> None:
        buckets = [path for path in sorted(root.iterdir()) if path.is_dir() and not path.name.startswith(".")]
        self._files = {bucket.name: _snapshot(bucket) for bucket in buckets}
        self._keys = {bucket: sorted(files) for bucket, files in self._files.items()}

    def answer(self, method: str, target: str, headers: Mapping[str, str]) -> Answer:
        """Header names are in lower case."""
        if method not in ("GET", "HEAD"):
            return error(405, "MethodNotAllowed", "This store is read-only.")
        path, _, query = target.partition("?")
        bucket, _, key = unquote(path[1:]).partition("/")
        if not bucket:
            names = "".join(
                f"<Bucket><Name>{escape(name)}</Name><CreationDate>{_iso(0)}</CreationDate></Bucket>"
                for name in self._files
            )
            return _xml("ListAllMyBucketsResult", f"<Buckets>{names}</Buckets>")
        if bucket not in self._files:
            return error(404, "NoSuchBucket", "The specified bucket does not exist.")
        if not key:
            if method == "HEAD":
                return Answer(200, "x-amz-bucket-region: us-east-1\r\n")
            return self._list(bucket, dict(parse_qsl(query, keep_blank_values=True)))
        file = self._files[bucket].get(key)
        if file is None:
            return error(404, "NoSuchKey", "The specified key does not exist.")
        return _read(file, headers)

    def _list(self, bucket: str, query: Mapping[str, str]) -> Answer:
        if "location" in query:
            return _xml("LocationConstraint", "")
        v2 = query.get("list-type") == "2"
        prefix, delimiter = query.get("prefix", ""), query.get("delimiter", "")
        token = query.get("continuation-token", "")
        given = query.get("start-after" if v2 else "marker", "")
        try:
            limit = min(int(query.get("max-keys", PAGE_KEYS)), PAGE_KEYS)
            after = bytes.fromhex(token).decode() if token else given
        except ValueError:
            return error(400, "InvalidArgument", "max-keys or continuation-token is not valid.")
        encoded = query.get("encoding-type") == "url"
        text = quote if encoded else escape

        keys, files = self._keys[bucket], self._files[bucket]
        at = max(bisect_left(keys, prefix), bisect_right(keys, after))
        objects: list[str] = []
        folders: list[str] = []
        last, truncated = after, False
        while limit > 0 and at < len(keys) and keys[at].startswith(prefix):
            key = keys[at]
            cut = key.find(delimiter, len(prefix)) if delimiter else -1
            if cut >= 0:
                key = key[: cut + len(delimiter)]
                at = bisect_left(keys, key + "\U0010ffff")
                if key == after:
                    continue
            else:
                at += 1
            if len(objects) + len(folders) == limit:
                truncated = True
                break
            if cut >= 0:
                folders.append(f"<CommonPrefixes><Prefix>{text(key)}</Prefix></CommonPrefixes>")
            else:
                objects.append(f"<Contents><Key>{text(key)}</Key>{files[key].listed}</Contents>")
            last = key

        fields = {
            "Name": escape(bucket),
            "Prefix": text(prefix),
            "MaxKeys": limit,
            "IsTruncated": str(truncated).lower(),
            "Delimiter": text(delimiter) or None,
            "EncodingType": "url" if encoded else None,
        }
        if v2:
            fields["KeyCount"] = len(objects) + len(folders)
            fields["StartAfter"] = text(given) or None
            fields["ContinuationToken"] = escape(token) or None
            fields["NextContinuationToken"] = last.encode().hex() if truncated else None
        else:
            fields["Marker"] = text(given)
            fields["NextMarker"] = text(last) if truncated else None
        head = "".join(f"<{name}>{value}</{name}>" for name, value in fields.items() if value is not None)
        return _xml("ListBucketResult", head + "".join(objects) + "".join(folders))


def _read(file: _File, headers: Mapping[str, str]) -> Answer:
    tag = file.etag.strip('"')
    if headers.get("if-match", "*").strip('"') not in ("*", tag):
        return error(412, "PreconditionFailed", "The object's ETag is not the one in If-Match.")
    if headers.get("if-none-match", "").strip('"') in ("*", tag):
        return Answer(304, file.headers)
    asked = _RANGE.fullmatch(headers.get("range", ""))
    first, last = asked.groups() if asked else ("", "")
    if not (first or last) or (first and last and int(first) > int(last)):
        return Answer(200, file.headers, path=file.path, end=file.size)
    start = int(first) if first else max(0, file.size - int(last))
    end = min(int(last) + 1, file.size) if first and last else file.size
    if start >= end:
        return error(416, "InvalidRange", "The requested range is not satisfiable.")
    described = f"{file.headers}Content-Range: bytes {start}-{end - 1}/{file.size}\r\n"
    return Answer(206, described, path=file.path, start=start, end=end)


def _snapshot(bucket: Path) -> dict[str, _File]:
    files = {}
    for folder, _, names in os.walk(bucket):
        for name in names:
            path = os.path.join(folder, name)
            stat = os.stat(path)
            key = path[len(str(bucket)) + 1 :]
            digest = hashlib.sha256(f"{key} {stat.st_size} {stat.st_mtime_ns}".encode()).hexdigest()[:32]
            headers = (
                f'ETag: "{digest}"\r\nLast-Modified: {formatdate(int(stat.st_mtime), usegmt=True)}\r\n'
                "Content-Type: application/octet-stream\r\nAccept-Ranges: bytes\r\n"
            )
            listed = (
                f"<LastModified>{_iso(stat.st_mtime)}</LastModified><ETag>&quot;{digest}&quot;</ETag>"
                f"<Size>{stat.st_size}</Size><StorageClass>STANDARD</StorageClass>"
            )
            files[key] = _File(path, stat.st_size, f'"{digest}"', headers, listed)
    return files


def _iso(seconds: float) -> str:
    return time.strftime("%Y-%m-%dT%H:%M:%S.000Z", time.gmtime(int(seconds)))


def _xml(element: str, content: str) -> Answer:
    body = f"{_PROLOG}<{element} {_NAMESPACE}>{content}</{element}>"
    return Answer(200, "Content-Type: application/xml\r\n", body.encode(), listing=True)


def error(status: int, code: str, message: str) -> Answer:
    body = f"{_PROLOG}<Error><Code>{code}</Code><Message>{message}</Message></Error>"
    return Answer(status, "Content-Type: application/xml\r\n", body.encode())
