"""A serial reader's latency when 2% of the origin's requests take a second, and the rest 30 ms.

The arms run side by side, each on an origin of its own. Every read is a miss, and prefetch is off.
"""

import argparse
import asyncio
import contextlib
import sys
import time
from statistics import quantiles

import uvloop

from loadtests.harness.markdown import table
from loadtests.harness.processes import Failed, Sidecar
from loadtests.sidecar.synthetic import KIB, Client, Origin

ARMS = {"direct": None, "sidecar, --no-hedge": ["--no-hedge"], "sidecar": []}
LEAST_GAIN = 5
MOST_REQUESTS = 1.06


async def _arm(origin: Origin, port: int, reads: int) -> tuple[list[float], float]:
    origin.latency, origin.slow = 0.03, 0.02
    seconds = []
    with contextlib.closing(Client(port)) as client:
        for n in range(reads):
            began = time.perf_counter()
            reading = await client.read(f"{64 * KIB}/{n}")
            seconds.append(time.perf_counter() - began)
            if reading.length != 64 * KIB:
                raise Failed(str(reading))
    return quantiles(seconds, n=100), origin.requests / reads


async def measure(reads: int, seed: int) -> list[tuple[list[float], float]]:
    async with contextlib.AsyncExitStack() as stack:
        targets = []
        for flags in ARMS.values():
            server = origin = await stack.enter_async_context(Origin(seed))
            if flags is not None:
                server = stack.enter_context(contextlib.closing(Sidecar(origin.url, "--no-prefetch", *flags)))
                server.wait_ready()
            targets.append((origin, server.port))
        return await asyncio.gather(*(_arm(origin, port, reads) for origin, port in targets))


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m loadtests.sidecar.hedging", description=__doc__)
    parser.add_argument("--reads", type=int, default=1500)
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    results = uvloop.run(measure(options.reads, options.seed))
    direct = results[0][0][98]
    lines = [
        [
            name,
            f"{cuts[49] * 1000:.0f}",
            f"{cuts[98] * 1000:.0f}",
            f"{direct / cuts[98]:.1f}",
            f"{requests:.3f}",
        ]
        for name, (cuts, requests) in zip(ARMS, results, strict=True)
    ]
    print(table(["", "p50, ms", "p99, ms", "p99 gain", "origin requests a read"], lines), end="")
    cuts, requests = results[-1]
    return direct / cuts[98] < LEAST_GAIN or requests > MOST_REQUESTS


if __name__ == "__main__":
    sys.exit(main())
