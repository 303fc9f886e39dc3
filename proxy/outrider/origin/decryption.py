"""Threads that read long TLS bodies, so that the event loop does not.

OpenSSL receives and decrypts without the GIL, straight into the cache's memory. A job has its socket to
itself until its last report. It reports as each buffer fills, and every few milliseconds if that is slow.
"""

import asyncio
import os
import threading
from collections.abc import Callable

import uvloop

from outrider.origin.tls import Scratch, Tls

# Each record of 16 KiB takes the GIL for a moment, so more threads would mostly wait for each other.
_MAX_THREADS = 2
# So that a slow body's progress is seen.
_REPORT_SECONDS = 0.025

Ending = OSError | EOFError | None
# Takes the bytes read since the last report, all into one buffer; whether it is the last; and why, if early.
Report = Callable[[int, bool, Ending], None]


class Job:
    """Only `cancel` is for the loop that made it. The rest runs on the thread."""

    def __init__(
        self, thread: asyncio.AbstractEventLoop, tls: Tls, spaces: list[memoryview], report: Report
    ) -> None:
        self._thread = thread
        self._home = asyncio.get_running_loop()
        self._tls, self._socket = tls, tls.socket
        self._spaces = spaces[::-1]
        self._report = report
        self._count = 0  # in the present buffer
        self._cancelled = False
        self._timer: asyncio.TimerHandle | None = None
        self._writing = threading.Lock()
        thread.call_soon_threadsafe(self._read)

    def cancel(self) -> None:
        """Wait until no buffer is being written, and have the socket closed."""
        self._cancelled = True
        with self._writing:
            self._thread.call_soon_threadsafe(self._close)

    def _read(self) -> None:
        try:
            while self._spaces and self._fill(self._spaces[-1]):
                self._spaces.pop()
                self._tell(None)
        except BlockingIOError:
            if self._timer is None:
                self._timer = self._thread.call_later(_REPORT_SECONDS, self._tick)
                self._thread.add_reader(self._socket.fileno(), self._read)
        except (OSError, EOFError) as error:
            self._spaces.clear()
            self._tell(error)

    def _fill(self, space: memoryview) -> bool:
        count, size = self._count, len(space)
        with self._writing:
            try:
                while count < size and not self._cancelled:
                    if not (more := self._tls.recv_into(space[count:])):
                        raise EOFError
                    count += more
            finally:
                self._count = count
        return count == size

    def _tick(self) -> None:
        self._timer = self._thread.call_later(_REPORT_SECONDS, self._tick)
        if self._count:
            self._spaces[-1] = self._spaces[-1][self._count :]
            self._tell(None)

    def _tell(self, ending: Ending) -> None:
        count, self._count = self._count, 0
        if not self._spaces:
            self._stop()
        if not self._cancelled:
            self._home.call_soon_threadsafe(self._report, count, not self._spaces, ending)

    def _stop(self) -> None:
        if self._timer is not None:
            self._timer.cancel()
            self._timer = None
            self._thread.remove_reader(self._socket.fileno())

    def _close(self) -> None:
        self._stop()
        self._socket.close()


class Decryption:
    """The threads start with the first job. Close every stream before this."""

    def __init__(self) -> None:
        self._threads: list[tuple[asyncio.AbstractEventLoop, threading.Thread]] = []
        self._jobs = 0
        self.scratch = Scratch()

    def start(self, tls: Tls, spaces: list[memoryview], report: Report) -> Job:
        for _ in range(0 if self._threads else min(_MAX_THREADS, max(1, (os.cpu_count() or 1) // 2))):
            loop: asyncio.AbstractEventLoop = uvloop.new_event_loop()
            self._threads.append((loop, threading.Thread(target=loop.run_forever, name="tls", daemon=True)))
            self._threads[-1][1].start()
        self._jobs += 1
        loop = self._threads[self._jobs % len(self._threads)][0]
        return Job(loop, tls, spaces, report)

    def close(self) -> None:
        while self._threads:
            loop, thread = self._threads.pop()
            loop.call_soon_threadsafe(loop.stop)
            thread.join()
            loop.close()
