"""Random reads for a fixed time, every byte checked, while everything that can go wrong does. Linux only.

Objects are overwritten through the sidecar and behind it; the origin fails, stalls and cuts bodies; clients
hang up; segments are flipped, truncated and deleted. The run fails on a wrong byte, a version older than a
finished write, more than one failed read in a thousand, a passed budget, or leaked descriptors or tasks.
"""

import argparse
import asyncio
import contextlib
import os
import random
import sys
import tempfile
import time
from collections import Counter
from pathlib import Path

import uvloop

from loadtests.harness.markdown import table
from loadtests.harness.processes import Failed, Sidecar
from loadtests.sidecar.synthetic import KIB, MIB, Client, Origin, WrongBytes, memory

KEYS = [f"{size}/{n}" for n in range(40) for size in (900, 70 * KIB + 1, MIB, 3 * MIB + 17, 11 * MIB)]
OVERHEAD = 150 * MIB
SAMPLES = 10
IN_FLIGHT = 'memory_bytes{state="filling"}', "disk_queued_bytes", "prefetch_held_bytes"
# Long enough for idle origin connections to be closed and for scans to end.
SETTLE_SECONDS = 45
# What may stay open at rest: segments that are kept for reading, and the one being written.
SPARE_DESCRIPTORS = 130


class Soak:
    def __init__(self, origin: Origin, sidecar: Sidecar, folder: Path) -> None:
        self.origin, self.sidecar, self.folder = origin, sidecar, folder
        self.counts: Counter[str] = Counter()
        self.written: Counter[str] = Counter()  # the newest version whose write through the sidecar ended
        self.peak_disk = 0
        self.running = True

    async def reader(self, chance: random.Random) -> None:
        with contextlib.closing(Client(self.sidecar.port)) as client:
            while self.running:
                key = KEYS[int(len(KEYS) * chance.random() ** 3)]
                size, kind = int(key.partition("/")[0]), chance.random()
                if kind < 0.1:
                    await self._read(client, key, None, chance.randrange(size) if kind < 0.03 else -1)
                elif kind < 0.13:  # in order, which starts read-ahead
                    for start in range(0, size, 512 * KIB):
                        await self._read(client, key, (start, min(size, start + 512 * KIB)))
                else:
                    start = chance.randrange(size)
                    await self._read(client, key, (start, min(size, start + int(2 ** chance.uniform(0, 22)))))

    async def _read(
        self, client: Client, key: str, span: tuple[int, int] | None, leave_after: int = -1
    ) -> None:
        oldest = self.written[key]
        async with asyncio.timeout(60):
            reading = await client.read(key, span, leave_after)
        self.counts.update(reads=1, bytes=reading.length)
        if reading.generation is None:
            self.counts["failed"] += 1
        elif reading.generation < oldest:
            raise WrongBytes(f"{key}: version {reading.generation} was served after {oldest} was written")
        elif not reading.whole and leave_after < 0:
            overwritten = reading.generation < self.origin.generations[key]
            self.counts["overwritten" if overwritten else "failed"] += 1

    async def writer(self, chance: random.Random) -> None:
        with contextlib.closing(Client(self.sidecar.port)) as client:
            while self.running:
                await asyncio.sleep(0.1)
                key = chance.choice(KEYS)
                self.counts["writes"] += 1
                if chance.random() < 0.5:
                    self.origin.generations[key] += 1
                    continue
                status, headers, _ = await client.request("PUT", f"/{key}", "Content-Length: 0\r\n")
                if status != 200:
                    raise Failed(f"a write to {key} was answered {status}")
                self.written[key] = int(headers["etag"].strip('"'))

    async def vandal(self, chance: random.Random) -> None:
        while self.running:
            await asyncio.sleep(0.1)
            with contextlib.suppress(FileNotFoundError):
                self.peak_disk = max(self.peak_disk, self._disk())
                segments = sorted(self.folder.glob("*.segment"))
                if segments and chance.random() < 0.1:
                    path, harm = chance.choice(segments), chance.random()
                    with path.open("r+b") as file:
                        file.seek(chance.randrange(path.stat().st_size + 1))
                        if harm < 0.6:
                            byte = file.read(1)
                            file.seek(-len(byte), os.SEEK_CUR)
                            file.write(bytes(value ^ 1 for value in byte))
                        elif harm < 0.8:
                            file.truncate()
                        else:
                            path.unlink()

    def _disk(self) -> int:
        return sum(path.stat().st_size for path in list(self.folder.iterdir()))

    async def sample(self) -> dict[str, float]:
        metrics = await asyncio.to_thread(self.sidecar.metrics)
        return {
            "reads": self.counts["reads"],
            "GiB checked": round(self.counts["bytes"] / 2**30, 1),
            "memory, MiB": memory(self.sidecar.pid) // MIB,
            "descriptors": len(os.listdir(f"/proc/{self.sidecar.pid}/fd")),
            "tasks": int(metrics["tasks"]),
            "in flight, KiB": int(sum(metrics.get(name, 0) for name in IN_FLIGHT)) // KIB,
            "disk, MiB": int(metrics.get("disk_bytes", 0)) // MIB,
            "disk faults": int(sum(value for name, value in metrics.items() if "disk_errors" in name)),
        }


async def run(options: argparse.Namespace, folder: Path) -> list[str]:
    """Prints the report, and returns what went wrong."""
    flags = ["--ram", f"{options.ram}MiB", "--disk", f"{options.disk}MiB", "--disk-dir", str(folder)]
    async with Origin(options.seed) as origin:
        origin.latency, origin.errors, origin.cuts, origin.slow = 0.005, 0.1, 0.05, 0.002
        with contextlib.closing(Sidecar(origin.url, *flags)) as sidecar:
            sidecar.wait_ready()
            soak = Soak(origin, sidecar, folder)
            samples = {"start": await soak.sample()}
            async with asyncio.TaskGroup() as group:
                for n, work in enumerate([soak.writer, soak.vandal, *[soak.reader] * options.clients]):
                    group.create_task(work(random.Random(f"{options.seed} {n}")))
                for step in range(1, SAMPLES + 1):
                    await asyncio.sleep(options.seconds / SAMPLES)
                    samples[f"{options.seconds * step / SAMPLES:.0f} s"] = await soak.sample()
                soak.running = False
            deadline = time.monotonic() + SETTLE_SECONDS
            while _leaks(samples["start"], rest := await soak.sample()) and time.monotonic() < deadline:
                await asyncio.sleep(1)
            samples["at rest"] = rest
            peak, log = memory(sidecar.pid, "VmHWM"), sidecar.log()

    counts = soak.counts
    print(table(["", *rest], ([when, *map("{:,}".format, row.values())] for when, row in samples.items())))
    print(
        f"{counts['writes']:,} overwrites; {counts['overwritten']:,} responses broken off as their object "
        f"changed; {counts['failed']:,} reads failed; peak memory {peak // MIB} MiB; "
        f"peak disk {soak.peak_disk / MIB:.1f} MiB."
    )
    checks = {
        "too many reads failed": counts["failed"] * 1000 > counts["reads"],
        "memory passed its budget": peak > options.ram * MIB + OVERHEAD,
        "the directory passed its cap": soak.peak_disk > options.disk * MIB,
        "descriptors, tasks or bytes in flight leaked": _leaks(samples["start"], rest),
        f"the sidecar logged an exception:\n{log}": "Traceback" in log,
    }
    return [problem for problem, happened in checks.items() if happened]


def _leaks(start: dict[str, float], rest: dict[str, float]) -> bool:
    spare = {"tasks": 0, "in flight, KiB": 0, "descriptors": SPARE_DESCRIPTORS}
    return any(rest[name] > start[name] + spare[name] for name in spare)


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m loadtests.sidecar.soak", description=__doc__)
    parser.add_argument("--seconds", type=float, default=300)
    parser.add_argument("--clients", type=int, default=32)
    parser.add_argument("--ram", type=int, default=64, help="MiB")
    parser.add_argument("--disk", type=int, default=256, help="MiB; the objects come to 600")
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory(prefix="outrider-soak-") as folder:
        problems = uvloop.run(run(options, Path(folder)))
    print("\n".join(f"Failed: {problem}" for problem in problems) or "Passed: no wrong byte.")
    return bool(problems)


if __name__ == "__main__":
    sys.exit(main())
