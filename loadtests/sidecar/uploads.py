"""What forwarding costs, against a real MinIO: upload speed, resident memory, and added latency.

    python -m loadtests.sidecar.uploads [--size MIB] [--rounds N] [CASE ...]

Direct and forwarded runs alternate, and each figure is a median. The exit status is 1 if a target is missed.
MinIO stores under TMPDIR: with /dev/shm, a slow disk cannot hide the sidecar's cost.
"""

import argparse
import base64
import contextlib
import hashlib
import http.client
import random
import re
import shutil
import sys
import tempfile
import time
import zlib
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from statistics import median

from loadtests.harness.markdown import table
from loadtests.harness.processes import cpu_seconds
from tests.support.endpoint import Endpoint, Reply
from tests.support.environment import ACCESS_KEY, SECRET_KEY, scrub
from tests.support.minio import Minio
from tests.support.sidecar import RunningSidecar

MIB = 1 << 20
LEAST_SPEED, MOST_RISE, MOST_ADDED = 0.8, 50 * MIB, 0.001
# boto3's defaults.
PART, PARTS_AT_ONCE = 8 * MIB, 10
REQUESTS = 1000
BLOCK = random.Random(0).randbytes(MIB)
UNSIGNED = {"x-amz-content-sha256": "UNSIGNED-PAYLOAD"}


def send(client: Endpoint, target: str, headers: dict[str, str], pieces: Iterator[bytes]) -> None:
    with contextlib.closing(client.begin("PUT", target, headers)) as connection:
        for piece in pieces:
            connection.send(piece)
        Reply.read(connection.getresponse()).ok()


def put_unsigned(client: Endpoint, bucket: str, blocks: int) -> None:
    """The hardest case: the client does no work at all, so the sidecar's has nothing to hide behind."""
    headers = UNSIGNED | {"Content-Length": str(blocks * MIB)}
    send(client, f"/{bucket}/object", headers, (BLOCK for _ in range(blocks)))


def put_chunked(client: Endpoint, bucket: str, blocks: int) -> None:
    """aws-chunked with a CRC32 trailer, as boto3 sends over TLS."""

    def pieces() -> Iterator[bytes]:
        crc, framed = 0, b"%x\r\n%b\r\n" % (MIB, BLOCK)
        for _ in range(blocks):
            crc = zlib.crc32(BLOCK, crc)
            yield framed
        yield b"0\r\nx-amz-checksum-crc32:%b\r\n\r\n" % base64.b64encode(crc.to_bytes(4))

    framing = blocks * len(b"%x\r\n\r\n" % MIB) + len(b"0\r\nx-amz-checksum-crc32:AAAAAA==\r\n\r\n")
    headers = {
        "x-amz-content-sha256": "STREAMING-UNSIGNED-PAYLOAD-TRAILER",
        "x-amz-decoded-content-length": str(blocks * MIB),
        "x-amz-trailer": "x-amz-checksum-crc32",
        "Content-Encoding": "aws-chunked",
        "Content-Length": str(blocks * MIB + framing),
    }
    send(client, f"/{bucket}/object", headers, pieces())


def put_signed(client: Endpoint, bucket: str, blocks: int) -> None:
    """The payload is hashed and then sent, as SDKs do over plain HTTP."""
    digest = hashlib.sha256()
    for _ in range(blocks):
        digest.update(BLOCK)
    headers = {"x-amz-content-sha256": digest.hexdigest(), "Content-Length": str(blocks * MIB)}
    send(client, f"/{bucket}/object", headers, (BLOCK for _ in range(blocks)))


def multipart(client: Endpoint, bucket: str, blocks: int) -> None:
    s3, body = client.boto3(), BLOCK * (PART // MIB)
    upload = {"Bucket": bucket, "Key": "object"}
    upload["UploadId"] = s3.create_multipart_upload(**upload)["UploadId"]

    def part(number: int) -> dict:
        return {"PartNumber": number, "ETag": s3.upload_part(**upload, PartNumber=number, Body=body)["ETag"]}

    with ThreadPoolExecutor(PARTS_AT_ONCE) as threads:
        parts = list(threads.map(part, range(1, blocks * MIB // PART + 1)))
    s3.complete_multipart_upload(**upload, MultipartUpload={"Parts": parts})


UPLOADS = {
    "put": put_signed,
    "put-unsigned": put_unsigned,
    "put-chunked": put_chunked,
    "multipart": multipart,
}


def resident(pid: int, field: str) -> int:
    return int(re.search(rf"{field}:\s+(\d+) kB", Path(f"/proc/{pid}/status").read_text())[1]) << 10


def empty_trash(minio: Minio) -> None:
    """MinIO keeps deleted objects for minutes, which would fill the disk and slow the later rounds."""
    for entry in (minio.process.log_path.parent / "data/.minio.sys/tmp/.trash").iterdir():
        shutil.rmtree(entry, ignore_errors=True)


def measure_upload(upload: Callable, minio: Minio, sidecar: RunningSidecar, blocks: int, rounds: int):
    bucket, pid = minio.make_bucket(), sidecar.process.pid
    Path(f"/proc/{pid}/clear_refs").write_text("5")  # resets the peak
    before, cpu = resident(pid, "VmRSS"), cpu_seconds(pid)
    seconds: dict[Endpoint, list[float]] = {minio: [], sidecar: []}
    for turn in range(rounds):
        for client in (minio, sidecar) if turn % 2 else (sidecar, minio):
            began = time.perf_counter()
            upload(client, bucket, blocks)
            seconds[client].append(time.perf_counter() - began)
            stored = int(minio.head(bucket, "object").ok().headers["Content-Length"])
            if stored != blocks * MIB:
                raise SystemExit(f"{stored} bytes were stored of {blocks * MIB}")
            minio.delete(bucket, "object").ok()
            empty_trash(minio)
    direct, forwarded = (blocks / median(seconds[client]) for client in (minio, sidecar))
    rise, spent = resident(pid, "VmHWM") - before, (cpu_seconds(pid) - cpu) / (rounds * blocks / 1024)
    met = forwarded / direct >= LEAST_SPEED and rise < MOST_RISE
    return [
        f"{direct:.0f}",
        f"{forwarded:.0f}",
        f"{forwarded / direct:.2f}",
        f"{rise / MIB:.1f}",
        f"{spent:.2f}",
    ], met


def measure_latency(method: str, target: str, body: bytes, minio: Minio, sidecar: RunningSidecar):
    seconds: dict[Endpoint, list[float]] = {minio: [], sidecar: []}
    links: dict[Endpoint, http.client.HTTPConnection] = {client: client.connect() for client in seconds}
    signed = {client: client.sign(method, target, body=body) for client in seconds}
    for _ in range(REQUESTS):
        for client, link in links.items():
            began = time.perf_counter()
            link.request(method, target, body or None, signed[client])
            reply = link.getresponse()
            reply.read()
            seconds[client].append(time.perf_counter() - began)
            if reply.status != 200 or (client is sidecar and "bypass" not in reply.headers["Cache-Status"]):
                raise SystemExit(f"{method} {target} was not forwarded with success: {reply.status}")
    for link in links.values():
        link.close()
    direct, forwarded = median(seconds[minio]), median(seconds[sidecar])
    return [
        f"{1000 * each:.2f}" for each in (direct, forwarded, forwarded - direct)
    ], forwarded - direct < MOST_ADDED


def latencies(minio: Minio, sidecar: RunningSidecar) -> dict:
    bucket = minio.make_bucket()
    for number in range(10):
        minio.put(bucket, f"table/{number}", BLOCK[:4096])
    requests = {
        "GET, 4 KiB": ("GET", f"/{bucket}/table/0?response-content-type=text", b""),
        "PUT, 4 KiB": ("PUT", f"/{bucket}/small", BLOCK[:4096]),
        "list, 10 keys": ("GET", f"/{bucket}?list-type=2&prefix=table%2F", b""),
    }
    return {name: measure_latency(*request, minio, sidecar) for name, request in requests.items()}


def show(header: list[str], results: dict) -> bool:
    if results:
        lines = [[name, *cells, "met" if met else "**missed**"] for name, (cells, met) in results.items()]
        print(table([*header, "targets"], lines), flush=True)
    return all(met for _, met in results.values())


def main() -> None:
    known = [*UPLOADS, "latency"]
    parser = argparse.ArgumentParser(
        prog="python -m loadtests.sidecar.uploads", description=__doc__.splitlines()[0]
    )
    parser.add_argument("cases", nargs="*", metavar="CASE", help=f"any of {', '.join(known)}; default: all")
    parser.add_argument("--size", type=int, default=2048, help="MiB per upload, a multiple of 8")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--verify", action="store_true", help="give the sidecar client keys to verify")
    options = parser.parse_args()
    cases = options.cases or known
    if set(cases) - set(known) or options.size < 8 or options.size % 8 or options.rounds < 1:
        parser.error(f"cases are {', '.join(known)}; --size is a multiple of 8; --rounds is 1 or more")
    scrub()
    keys = {"OUTRIDER_CLIENT_KEYS": f"{ACCESS_KEY}:{SECRET_KEY}"} if options.verify else {}
    uploads, requests = {}, {}
    with tempfile.TemporaryDirectory(prefix="outrider-uploads-") as folder, Minio(Path(folder)) as minio:
        for case in cases:
            # A small cache, so that memory which the sidecar maps at its start is not counted as a rise.
            with RunningSidecar(Path(folder), minio.url, "--ram", "64MiB", env=keys) as sidecar:
                if case == "latency":
                    requests = latencies(minio, sidecar)
                else:
                    uploads[case] = measure_upload(
                        UPLOADS[case], minio, sidecar, options.size, options.rounds
                    )
    speeds = ["direct, MiB/s", "forwarded, MiB/s", "ratio", "memory rise, MiB", "sidecar CPU, s/GiB"]
    met = show([f"upload of {options.size} MiB", *speeds], uploads)
    met &= show(["request", "direct, ms", "forwarded, ms", "added, ms"], requests)
    sys.exit(not met)


if __name__ == "__main__":
    main()
