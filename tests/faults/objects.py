"""Tables of random bytes in a FakeOrigin, and reading them back in full."""

import random

KIB = 1024
MIB = 1024 * KIB
BUCKET = "lake"


def make_table(origin, name, files, size):
    table = {f"{name}/{n:04}": random.Random(f"{name} {n}").randbytes(size) for n in range(files)}
    for key, body in table.items():
        origin.put(BUCKET, key, body)
    return table


def read(sidecar, key, body, start=0, end=None):
    """Read a range, and check it."""
    end = len(body) if end is None else min(end, len(body))
    reply = sidecar.get(BUCKET, key, {"Range": f"bytes={start}-{end - 1}"}).ok()
    same = reply.body == body[start:end]  # apart from the assertion, which would print megabytes
    assert same, f"wrong bytes in {key} from {start}"
    return reply


def scan(sidecar, table, step=MIB):
    return [
        read(sidecar, key, body, start, start + step)
        for key, body in table.items()
        for start in range(0, len(body), step)
    ]
