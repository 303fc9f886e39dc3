"""The store's process: an HTTP server that answers late and sends slowly, as S3 does.

It shares its cores with what is being measured, so it must cost little and keep time. Hence sendfile,
pieces of half a MiB, and a loop of its own: asyncio's and uvloop's timers round to a millisecond, which is
3% of the latency. Each piece is sent when its last byte would have arrived.
"""

import contextlib
import heapq
import itertools
import json
import math
import os
import random
import select
import selectors
import socket
import sys
import time
from dataclasses import dataclass
from http import HTTPStatus
from pathlib import Path
from typing import Any
from urllib.parse import parse_qsl, unquote

from outrider.demo.folder import Answer, Folder

FIRST_PIECE = 128 * 1024  # The headers go with it: 1.6 ms late at 80 MB/s, and one wake-up for a small read.
PIECE = 512 * 1024
MAX_HEAD = 64 * 1024  # Far above any SDK's request.
MAX_TRACE = 500_000  # Requests; about 100 MB.
CONTROL = "/_store/"  # No bucket's name starts with an underscore.
_Z99 = 2.326  # The standard normal's 99th percentile.


@dataclass(slots=True, eq=False)
class _Response:
    answer: Answer
    head: bytes
    file: int | None
    at: int
    allowed: int
    due: float
    bandwidth: float
    record: list[Any] | None


@dataclass(slots=True, eq=False)
class _Connection:
    socket: socket.socket
    received: bytes = b""
    response: _Response | None = None
    blocked: bool = False
    last: bool = False


class Server:
    def __init__(self, folder: Folder, listener: socket.socket) -> None:
        self._folder = folder
        self._listener = listener
        self._selector = selectors.DefaultSelector()
        self._timers: list[tuple[float, int, _Connection]] = []
        self._order = itertools.count()
        self._active = 0
        self._reset({})

    def run(self) -> None:
        """Serve until standard input closes, so that the store never outlives its parent."""
        self._listener.setblocking(False)
        self._selector.register(self._listener, selectors.EVENT_READ)
        self._selector.register(sys.stdin, selectors.EVENT_READ)
        while True:
            if self._timers:
                # Only select() takes a timeout finer than a millisecond.
                wait = max(0, self._timers[0][0] - time.monotonic())
                woken = select.select([self._selector], [], [], wait)[0]
                events = self._selector.select(0) if woken else []
            else:
                events = self._selector.select()
            for key, mask in events:
                if key.fileobj is sys.stdin:
                    return
                if key.fileobj is self._listener:
                    self._accept()
                elif mask & selectors.EVENT_WRITE:
                    self._send(key.data)
                else:
                    self._receive(key.data)
            while self._timers and self._timers[0][0] <= time.monotonic():
                self._send(heapq.heappop(self._timers)[2])

    def _reset(self, query: dict[str, str]) -> None:
        self._latency = float(query.get("latency", 0))
        self._bandwidth = float(query.get("bandwidth", 0))
        p99 = float(query.get("p99", 0))
        self._sigma = math.log(p99 / self._latency) / _Z99 if p99 > self._latency > 0 else 0
        self._random = random.Random(int(query.get("seed", 0)))
        self._trace: list[list[Any]] | None = [] if query.get("trace") == "True" else None
        self._counts = {"gets": 0, "heads": 0, "lists": 0, "bytes": 0}

    def _control(self, target: str) -> Answer:
        command, _, query = target.removeprefix(CONTROL).partition("?")
        if command == "reset":
            self._reset(dict(parse_qsl(query)))
        report = self._trace if command == "trace" else {**self._counts, "active": self._active}
        return Answer(200, body=json.dumps(report).encode())

    def _accept(self) -> None:
        with contextlib.suppress(BlockingIOError, ConnectionError):
            while True:
                client = self._listener.accept()[0]
                client.setblocking(False)
                client.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                self._selector.register(client, selectors.EVENT_READ, _Connection(client))

    def _receive(self, connection: _Connection) -> None:
        try:
            data = connection.socket.recv(MAX_HEAD)
        except BlockingIOError:
            return
        except OSError:
            data = b""
        connection.received += data
        if not data or len(connection.received) > MAX_HEAD:
            self._close(connection)
        elif connection.response is None:
            self._begin(connection)

    def _begin(self, connection: _Connection) -> None:
        head, complete, rest = connection.received.partition(b"\r\n\r\n")
        if not complete:
            return
        now = time.monotonic()
        connection.received = rest
        first, *lines = head.decode("latin-1").split("\r\n")
        if first.count(" ") != 2:
            self._close(connection)
            return
        method, target, version = first.split(" ")
        headers = {name.lower(): value.strip() for name, _, value in (line.partition(":") for line in lines)}
        # A write's body is never read, so its connection cannot be used again.
        connection.last = (
            method not in ("GET", "HEAD") or version != "HTTP/1.1" or headers.get("connection") == "close"
        )
        record = None
        if target.startswith(CONTROL):
            answer, delay, bandwidth = self._control(target), 0.0, 0.0
        else:
            answer, delay, bandwidth = (
                self._folder.answer(method, target, headers),
                self._latency,
                self._bandwidth,
            )
            if self._sigma:
                delay *= self._random.lognormvariate(0, self._sigma)
            self._counts["heads" if method == "HEAD" else "lists" if answer.listing else "gets"] += 1
            if self._trace is not None and len(self._trace) < MAX_TRACE:
                kind = "LIST" if answer.listing and method == "GET" else method
                name = unquote(target[1:] if answer.listing else target[1:].partition("?")[0])
                record = [now, now, kind, name, answer.status, answer.start, answer.end, 0]
                self._trace.append(record)

        length = len(answer.body) + answer.end - answer.start
        closing = "Connection: close\r\n" if connection.last else ""
        head = (
            f"HTTP/1.1 {answer.status} {HTTPStatus(answer.status).phrase}\r\n"
            f"{answer.headers}{closing}Content-Length: {length}\r\n\r\n"
        ).encode()
        file, allowed = None, answer.start
        if method != "HEAD":
            head += answer.body
            if answer.end > answer.start:
                file = os.open(answer.path, os.O_RDONLY)
                allowed = min(answer.end, answer.start + FIRST_PIECE) if bandwidth else answer.end
            if bandwidth:
                delay += (len(answer.body) + allowed - answer.start) / bandwidth
        connection.response = _Response(
            answer, head, file, answer.start, allowed, now + delay, bandwidth, record
        )
        self._active += 1
        heapq.heappush(self._timers, (now + delay, next(self._order), connection))

    def _send(self, connection: _Connection) -> None:
        response = connection.response
        if response is None:
            return
        try:
            self._write(connection.socket, response)
        except BlockingIOError:
            if not connection.blocked:
                connection.blocked = True
                self._selector.modify(connection.socket, selectors.EVENT_WRITE, connection)
            return
        except OSError:
            self._close(connection)
            return
        if connection.blocked:
            connection.blocked = False
            self._selector.modify(connection.socket, selectors.EVENT_READ, connection)
            if response.bandwidth:
                # A client that stopped reading has saved up no bandwidth.
                response.due = max(response.due, time.monotonic() - PIECE / response.bandwidth)
        if response.file is not None and response.at < response.answer.end:
            piece = min(PIECE, response.answer.end - response.at)
            response.allowed += piece
            response.due += piece / response.bandwidth
            heapq.heappush(self._timers, (response.due, next(self._order), connection))
        elif connection.last:
            self._close(connection)
        else:
            self._finish(connection)
            self._begin(connection)

    def _write(self, client: socket.socket, response: _Response) -> None:
        more = getattr(socket, "MSG_MORE", 0) if response.file is not None else 0
        while response.head:
            response.head = response.head[client.send(response.head, more) :]
        while response.file is not None and response.at < response.allowed:
            sent = os.sendfile(client.fileno(), response.file, response.at, response.allowed - response.at)
            if not sent:
                raise OSError(f"{response.answer.path} has shrunk")
            response.at += sent
            self._counts["bytes"] += sent

    def _finish(self, connection: _Connection) -> None:
        response, connection.response = connection.response, None
        if response is None:
            return
        self._active -= 1
        if response.file is not None:
            os.close(response.file)
        if response.record is not None:
            response.record[1] = time.monotonic()
            response.record[-1] = response.at - response.answer.start

    def _close(self, connection: _Connection) -> None:
        self._finish(connection)
        self._selector.unregister(connection.socket)
        connection.socket.close()


def main() -> None:
    folder = Folder(Path(sys.argv[1]))
    listener = socket.create_server(("127.0.0.1", int(sys.argv[2])), backlog=1024)
    print(listener.getsockname()[1], flush=True)
    with contextlib.suppress(KeyboardInterrupt):
        Server(folder, listener).run()


if __name__ == "__main__":
    main()
