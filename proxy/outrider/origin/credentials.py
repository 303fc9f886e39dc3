"""The sidecar's own credentials, from the AWS chain, kept fresh without holding up requests."""

import asyncio
import math
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

import structlog

from outrider.s3.errors import S3Error

log = structlog.get_logger()

# Asking the chain costs more than a signature does, so its answer is reused for this long.
_FRESH = 1.0
# The chain renews ten minutes before expiry, so keys this old still sign while it is being asked.
_USABLE = 60.0
# A provider that hangs must not hang every request.
_DEADLINE = 20.0
# For this long after a change, a refusal may be of a request that was signed with the old keys.
_IN_FLIGHT = 5.0
# The longest pause between reloads on refusals that may have nothing to do with credentials.
_MAX_PAUSE = 300.0

_ADVICE = (
    "Give the sidecar AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, AWS_PROFILE or an IAM role, "
    "or pass --anonymous for public buckets."
)


@dataclass(frozen=True, slots=True)
class Keys:
    access_key: str
    secret: str = field(repr=False)
    token: str | None = field(repr=False)


class Credentials:
    """At most one look-up runs at a time, in a task of its own, so a cancelled caller harms no other."""

    def __init__(self, new_session: Callable[[], Any]) -> None:
        self._new_session = new_session
        self._source: Any = None
        self._keys: Keys | None = None
        self._problem = S3Error(403, "AccessDenied", f"Outrider found no credentials. {_ADVICE}")
        self._task: asyncio.Task[None] | None = None
        self._asked = self._confirmed = self._changed = self._reloaded = -math.inf
        self._pause = _FRESH

    def start(self) -> None:
        self._look_up()

    async def close(self) -> None:
        if self._task is not None:
            self._task.cancel()
            with suppress(asyncio.CancelledError):
                await self._task

    async def current(self) -> Keys:
        now = time.monotonic()
        if now - self._asked > _FRESH:
            task = self._look_up()
            if now - self._confirmed > _USABLE:
                await asyncio.shield(task)
        if self._keys is None:
            raise S3Error(*self._problem.args)
        return self._keys

    async def renew(self, certain: bool) -> bool:
        """After a refusal, walk the chain from its start. True if there are new keys to try.

        A HEAD's refusal names no cause, so it is not `certain`, and those reload ever more rarely.
        """
        if self._task is not None and not self._task.done():
            await asyncio.shield(self._task)
        since = time.monotonic() - self._reloaded
        if since > (_FRESH if certain else self._pause):
            self._pause = _FRESH if certain or since > 2 * _MAX_PAUSE else min(2 * self._pause, _MAX_PAUSE)
            self._reloaded = time.monotonic()
            self._source = None
        if self._source is None:
            await asyncio.shield(self._look_up())
        return time.monotonic() - self._changed < _IN_FLIGHT

    def _look_up(self) -> asyncio.Task[None]:
        if self._task is None or self._task.done():
            self._task = asyncio.create_task(self._ask())
        return self._task

    async def _ask(self) -> None:
        first = self._asked == -math.inf
        try:
            async with asyncio.timeout(_DEADLINE):
                source = self._source or await self._new_session().get_credentials()
                frozen = await source.get_frozen_credentials() if source else None
        except Exception as error:  # Providers raise anything, and their messages may quote secrets.
            message = f"Outrider could not load its credentials ({type(error).__name__}). {_ADVICE}"
            if first or message != self._problem.message:
                log.warning("cannot load credentials", cause=type(error).__name__, advice=_ADVICE)
            self._problem = S3Error(503, "ServiceUnavailable", message)
        else:
            if frozen is not None:
                self._source = source
                self._adopt(Keys(frozen.access_key, frozen.secret_key, frozen.token))
            elif first:
                log.warning("no credentials found", advice=_ADVICE)
        self._asked = time.monotonic()

    def _adopt(self, keys: Keys) -> None:
        self._confirmed = time.monotonic()
        if keys != self._keys:
            if self._keys is not None:
                self._changed = self._confirmed
            self._keys = keys
