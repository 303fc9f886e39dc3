"""The aws-chunked framing: taking it off a client's body, and putting it on for the origin.

    SIZE[;chunk-signature=HEX] CRLF  DATA CRLF   ...   0[;chunk-signature=HEX] CRLF  [TRAILERS]  CRLF

Neither direction holds a chunk: data passes through as it arrives, so a chunk may be any size, and
nothing that came out of the decoder is to be trusted until `finish` has returned.
"""

import re
from hashlib import sha256

from outrider.s3 import sigv4
from outrider.s3.authorization import Seed, signature_mismatch
from outrider.s3.errors import S3Error

# A signed chunk's header is under 100 bytes, and a SHA-512 trailer with its signature about 210.
MAX_HEADER = 256
MAX_TRAILERS = 1024
# botocore's chunk size. S3 wants at least 8 KiB, and MinIO at most 16 MiB.
FRAME = 1 << 20

_HEADER = re.compile(rb"([0-9A-Fa-f]{1,16})(?:;chunk-signature=([0-9A-Za-z]{1,128}))?\r\n")
_TRAILER_SIGNATURE = "x-amz-trailer-signature"


class ChunkDecoder:
    """With a `seed`, every chunk and the trailers must carry the next signature in its chain."""

    def __init__(self, seed: Seed | None) -> None:
        self._seed = seed
        self._previous = seed.signature if seed else ""
        self._claimed = ""
        self._hash = sha256()
        self._left = 0  # of the current chunk's data
        self._after_data = False  # the CRLF that ends a chunk comes next
        self._ended = False  # the empty chunk has passed, and the rest is trailers
        self._text = b""

    def feed(self, data: bytes) -> bytes:
        """The payload within these bytes."""
        view, at, pieces = memoryview(data), 0, []
        while at < len(data):
            if self._left:
                piece = view[at : at + self._left]
                at += len(piece)
                self._left -= len(piece)
                pieces.append(piece)
                if self._seed:
                    self._hash.update(piece)
            elif self._ended:
                self._keep(view[at:], MAX_TRAILERS)
                break
            else:
                end = data.find(b"\n", at, at + MAX_HEADER) + 1 or len(data)
                self._keep(view[at:end], MAX_HEADER)
                at = end
                if self._text.endswith(b"\n"):
                    self._take_line()
        return data if len(pieces) == 1 and len(pieces[0]) == len(data) else b"".join(pieces)

    def finish(self) -> dict[str, str]:
        """The trailers, by lower-case name, once the whole body has been fed."""
        if not self._ended or not self._text.endswith(b"\r\n"):
            raise _broken("it ends before its final chunk")
        trailers = {}
        # minio-go ends a trailer with LF and a blank line, and the AWS SDKs with CRLF.
        for line in filter(None, self._text.splitlines()):
            name, colon, value = line.decode("latin-1").partition(":")
            if not colon or name.lower() in trailers:
                raise S3Error(400, "MalformedTrailerError", "A trailer is repeated, or is not NAME:VALUE.")
            trailers[name.lower()] = value.strip()
        claimed = trailers.pop(_TRAILER_SIGNATURE, "")
        if self._seed and trailers:
            text = "".join(f"{name}:{value}\n" for name, value in sorted(trailers.items()))
            digest = sha256(text.encode("latin-1")).hexdigest()
            expected = self._seed.key.sign_trailer(self._seed.timestamp, self._previous, digest)
            if not sigv4.same_signature(expected, claimed):
                raise signature_mismatch("trailer")
        return trailers

    def _keep(self, text: memoryview, limit: int) -> None:
        if len(self._text) + len(text) > limit:
            raise _broken(f"a chunk header or the trailers are over {limit} bytes")
        self._text += text

    def _take_line(self) -> None:
        line, self._text = self._text, b""
        if self._after_data:
            if line != b"\r\n":
                raise _broken("a chunk is longer than its header says")
            self._after_data = False
            self._verify_chunk()
            return
        found = _HEADER.fullmatch(line)
        if found is None:
            raise _broken("a chunk header is not a hexadecimal size")
        self._left, self._claimed = int(found[1], 16), (found[2] or b"").decode()
        if self._left:
            self._after_data = True
        else:
            self._ended = True
            self._verify_chunk()

    def _verify_chunk(self) -> None:
        if self._seed:
            expected = self._seed.key.sign_chunk(self._seed.timestamp, self._previous, self._hash.hexdigest())
            if not sigv4.same_signature(expected, self._claimed):
                raise signature_mismatch("chunk")
            self._previous, self._hash = expected, sha256()


class ChunkEncoder:
    """Frames a payload of known length in unsigned chunks."""

    def __init__(self, length: int) -> None:
        self._unframed = length
        self._left = 0

    @staticmethod
    def framed_length(length: int, trailer: str) -> int:
        whole, rest = divmod(length, FRAME)
        framing = whole * len(b"%x\r\n\r\n" % FRAME) + (len(b"%x\r\n\r\n" % rest) if rest else 0)
        return length + framing + len(ChunkEncoder.ending(trailer))

    @staticmethod
    def ending(trailer: str) -> bytes:
        return f"0\r\n{trailer}\r\n\r\n".encode()

    def feed(self, data: bytes) -> bytes:
        if len(data) < self._left:
            self._left -= len(data)
            return data
        if len(data) > self._left + self._unframed:
            raise ValueError("more payload than was declared")
        view = memoryview(data)
        pieces: list[bytes | memoryview] = []
        while view:
            if not self._left:
                self._left = min(FRAME, self._unframed)
                self._unframed -= self._left
                pieces.append(b"%x\r\n" % self._left)
            piece, view = view[: self._left], view[self._left :]
            self._left -= len(piece)
            pieces += (piece, b"" if self._left else b"\r\n")
        return b"".join(pieces)


def _broken(reason: str) -> S3Error:
    return S3Error(400, "IncompleteBody", f"The aws-chunked body is not well formed: {reason}.")
