"""Which of the origin's refusals are worth another try, and how long to wait before it."""

import asyncio
import random

from outrider.s3.errors import error_code

# A wrong region and expired credentials may each cost one resend, and keys may expire again meanwhile.
MAX_RESENDS = 3
# About one round trip to S3 at first, and never so long that a client gives up.
FIRST_PAUSE, _LONGEST_PAUSE = 0.04, 1.0


def is_transient(status: int, body: bytes) -> bool:
    return status in (429, 500, 502, 503, 504) or error_code(body) in ("SlowDown", "RequestTimeout")


def is_throttling(status: int, body: bytes) -> bool:
    """A HEAD's refusal has no body to say why."""
    return status == 429 or error_code(body) == "SlowDown" or (status == 503 and not body)


async def back_off(failures: int) -> None:
    """Wait twice as long for each failure in a row, with jitter, so that a burst does not return as one."""
    if failures > 0:
        await asyncio.sleep(
            min(FIRST_PAUSE * 2 ** min(failures - 1, 16), _LONGEST_PAUSE) * random.uniform(0.25, 1)
        )
