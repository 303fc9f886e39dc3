"""A connected socket on the event loop, with or without TLS, that reads straight into a given buffer.

Under TLS a long read is decrypted on another thread. Once `close` has returned, no buffer is written again.
Every failure is an OSError.
"""

import asyncio
import socket
import ssl
from typing import Protocol, Self

from aiohappyeyeballs import start_connection

from outrider.origin.decryption import Decryption, Ending, Job
from outrider.origin.tls import Tls

# RFC 8305's pause before the next of a name's addresses is tried beside the last.
_NEXT_ADDRESS_SECONDS = 0.25
# Decrypting less than this costs the loop no more than handing it over.
_LONG_READ = 256 << 10
# Other sockets get a turn after this much has been read from one.
_BURST = 1 << 20


class Receiver(Protocol):
    def space(self) -> memoryview | None:
        """Where the next bytes go. None stops reading until `resume`."""

    def filled(self, count: int) -> None: ...

    def ended(self, error: OSError | None) -> None:
        """The peer has closed, or the socket has failed."""

    def drained(self) -> None:
        """All that was written has gone to the kernel, or never will."""

    def spaces(self, least: int) -> list[memoryview]:
        """The buffers that `space` will give in turn, if they are its own and hold at least so much."""


class Stream:
    def __init__(self, connected: socket.socket, tls: Tls | None, decryption: Decryption) -> None:
        self.closed = self.broken = False  # broken: it cannot be written, and may still have a reply to read
        self._socket = connected
        self._descriptor = connected.fileno()
        self._tls = tls
        self._decryption = decryption
        self._loop = asyncio.get_running_loop()
        self._reading = self._writing = False
        self._unsent = memoryview(b"")
        self._job: Job | None = None

    @classmethod
    async def open(
        cls,
        host: str,
        port: int,
        tls: ssl.SSLContext | None,
        session: ssl.SSLSession | None,
        pool: Decryption,
    ) -> Self:
        addresses = await asyncio.get_running_loop().getaddrinfo(host, port, type=socket.SOCK_STREAM)
        delay = _NEXT_ADDRESS_SECONDS if len(addresses) > 1 else None
        connected = await start_connection(addresses, happy_eyeballs_delay=delay)
        try:
            connected.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            secure = Tls(connected, tls, host, session, pool.scratch) if tls is not None else None
            if secure is not None:
                await secure.shake_hands()
        except BaseException:
            connected.close()
            raise
        return cls(connected, secure, pool)

    @property
    def session(self) -> ssl.SSLSession | None:
        """What lets the next connection skip most of its handshake, once a reply has come."""
        return self._tls.state.session if self._tls else None

    @property
    def handshake_cpu(self) -> float:
        return self._tls.handshake_cpu if self._tls else 0

    @property
    def resumed(self) -> bool:
        return bool(self._tls and self._tls.state.session_reused)

    @property
    def congested(self) -> bool:
        return bool(self._unsent)

    def start(self, receiver: Receiver) -> None:
        self._receiver = receiver
        self._watch(True)

    def resume(self) -> None:
        if not (self._reading or self.closed or self._job):
            self._watch(True)
            self._loop.call_soon(self._read)  # TLS may hold bytes that the socket no longer shows

    def write(self, data: bytes) -> None:
        if not (self.closed or self.broken):
            data = self._tls.encrypt(data) if self._tls else data
            self._unsent = memoryview(bytes(self._unsent) + data if self._unsent else data)
            self._write()

    def close(self) -> None:
        if not self.closed:
            self.closed, self._unsent = True, memoryview(b"")
            self._tls = None  # its buffers should not wait for the cycle collector
            self._watch(False)
            self._watch_writes(False)
            if self._job is not None:
                self._job.cancel()  # which closes the socket, on its own thread
            else:
                self._socket.close()

    def _watch(self, reading: bool) -> None:
        if reading != self._reading:
            self._reading = reading
            if reading:
                self._loop.add_reader(self._descriptor, self._read)
            else:
                self._loop.remove_reader(self._descriptor)

    def _watch_writes(self, writing: bool) -> None:
        if writing != self._writing:
            self._writing = writing
            if writing:
                self._loop.add_writer(self._descriptor, self._write)
            else:
                self._loop.remove_writer(self._descriptor)

    def _write(self) -> None:
        try:
            while self._unsent:
                self._unsent = self._unsent[self._socket.send(self._unsent) :]
        except BlockingIOError:
            return self._watch_writes(True)
        except OSError:
            self.broken, self._unsent = True, memoryview(b"")
        if self._writing:
            self._watch_writes(False)
            self._receiver.drained()

    def _read(self) -> None:
        receiver, budget = self._receiver, _BURST
        while not (self.closed or self._job):
            if (space := receiver.space()) is None:
                return self._watch(False)
            if self._tls and (spaces := receiver.spaces(_LONG_READ)):
                self._watch(False)
                self._job = self._decryption.start(self._tls, spaces, self._decrypted)
                return None
            self._watch(True)
            try:
                count = (self._tls or self._socket).recv_into(space)
            except BlockingIOError:
                return None
            except OSError as error:
                return self._end(error)
            if not count:
                return self._end(None)
            budget -= count
            receiver.filled(count)
            if not self._tls and (count < len(space) or budget <= 0):
                return None
            if budget <= 0:
                self._loop.call_soon(self._read)
                return None
        return None

    def _decrypted(self, count: int, last: bool, ending: Ending) -> None:
        if self.closed:
            return
        if last:
            self._job = None
        if count:
            self._receiver.filled(count)
        if ending is None:
            self._read()
        elif not self.closed:
            self._end(ending if isinstance(ending, OSError) else None)

    def _end(self, error: OSError | None) -> None:
        self.close()
        self._receiver.ended(error)
