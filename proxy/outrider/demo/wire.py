"""One of the store's connections, with or without TLS. Calls raise BlockingIOError as a socket's do."""

import os
import socket
import ssl
from contextlib import suppress

_READ = 64 << 10
# Encrypted and sent at once, so that a client is not woken for each record.
_BATCH = 512 << 10


class Wire:
    def __init__(self, client: socket.socket) -> None:
        self.socket = client

    def receive(self) -> bytes:
        if not (data := self.socket.recv(_READ)):
            raise ConnectionResetError
        return data

    def send(self, data: bytes, more: bool) -> int:
        return self.socket.send(data, getattr(socket, "MSG_MORE", 0) if more else 0)

    def send_file(self, file: int, at: int, count: int) -> int:
        return os.sendfile(self.socket.fileno(), file, at, count)

    def flush(self) -> None:
        """Send what has been taken and not yet sent."""


class TlsWire(Wire):
    def __init__(self, client: socket.socket, context: ssl.SSLContext) -> None:
        super().__init__(client)
        self._incoming, self._outgoing = ssl.MemoryBIO(), ssl.MemoryBIO()
        self._tls = context.wrap_bio(self._incoming, self._outgoing, server_side=True)
        self._unsent = memoryview(b"")

    def receive(self) -> bytes:
        self._incoming.write(super().receive())
        data = b""
        with suppress(ssl.SSLWantReadError):
            while piece := self._tls.read(_READ):
                data += piece
        with suppress(BlockingIOError):
            self.flush()  # the handshake
        return data

    def send(self, data: bytes, more: bool) -> int:
        view = memoryview(data)
        while view:
            view = view[self._tls.write(view) :]
        return len(data)

    def send_file(self, file: int, at: int, count: int) -> int:
        if self._unsent or self._outgoing.pending >= _BATCH:
            self.flush()
        return self.send(os.pread(file, min(count, _BATCH), at), False)

    def flush(self) -> None:
        while self._unsent or self._outgoing.pending:
            self._unsent = self._unsent or memoryview(self._outgoing.read())
            self._unsent = self._unsent[self.socket.send(self._unsent) :]
