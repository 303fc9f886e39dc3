import asyncio
import errno
import os
import random
import shutil
import threading

import pytest
from structlog.testing import capture_logs

from outrider.cache.disk import tier, writer
from tests.cache.disk.rig import KIB, MIB, pieces, version

FILES = [version(f"{n}") for n in range(8)]


async def fill(rig):
    """Two segments of four extents."""
    await rig.start()
    for file in FILES:
        await rig.put(file, 0, 256 * KIB)


async def hits(rig):
    count = sum([len(await rig.held(file)) for file in FILES])
    await rig.tier.flush()
    return count


def flip(path, offset, bit=0):
    with path.open("r+b") as file:
        byte = os.pread(file.fileno(), 1, offset)[0]
        os.pwrite(file.fileno(), bytes([byte ^ 1 << bit]), offset)


@pytest.mark.parametrize("restart", [False, True], ids=["running", "stopped"])
@pytest.mark.parametrize(
    ("kind", "damage", "left"),
    [
        ("checksum", lambda path: flip(path, 300 * KIB), 7),
        ("truncated", lambda path: os.truncate(path, 100), 4),
        ("missing", os.unlink, 4),
    ],
)
async def test_a_damaged_segment_is_a_miss_a_count_and_one_line(rig, kind, damage, left, restart):
    await fill(rig)
    with capture_logs() as lines:
        if restart:
            await rig.stop()
        damage(rig.segments()[0])
        if restart:
            await rig.start()
        assert await hits(rig) == left
        assert await hits(rig) == left
    assert rig.errors(kind=kind) == rig.errors() == 1
    assert [line["kind"] for line in lines] == [kind]
    for file in FILES:
        await rig.put(file, 0, 256 * KIB)
    assert await hits(rig) == 8


async def test_damage_is_caught_in_a_segment_that_is_already_open(rig):
    await fill(rig)
    assert await hits(rig) == 8
    flip(rig.segments()[1], 0)
    assert await hits(rig) == 7


@pytest.mark.parametrize(
    "ruin",
    [
        os.unlink,
        lambda path: os.truncate(path, 0),
        lambda path: os.truncate(path, 5000),
        lambda path: path.write_bytes(b"not a database" * 1000),
        lambda path: path.write_bytes(path.read_bytes()[:4096].ljust(path.stat().st_size, b"\xaa")),
    ],
    ids=["deleted", "emptied", "truncated", "overwritten", "pages overwritten"],
)
async def test_a_ruined_index_starts_again_empty(rig, ruin):
    await fill(rig)
    await rig.stop()
    ruin(rig.path / "outrider-index.sqlite")
    with capture_logs() as lines:
        await rig.start()
        assert await hits(rig) == 0
    assert rig.errors(kind="index") == len(lines) == 1
    assert rig.segments() == []
    await fill(rig)
    assert await hits(rig) == 8


async def test_no_flipped_bit_in_the_index_gives_a_wrong_byte_or_stops_the_tier(rig, tmp_path):
    await fill(rig)
    await rig.stop()
    sound = shutil.copytree(rig.path, tmp_path / "sound")
    used = [offset for offset, byte in enumerate((sound / "outrider-index.sqlite").read_bytes()) if byte]
    chance, noticed = random.Random(3), 0
    for _ in range(150):
        shutil.rmtree(rig.path)
        shutil.copytree(sound, rig.path)
        flip(rig.path / "outrider-index.sqlite", chance.choice(used), chance.randrange(8))
        await rig.start()
        noticed += await hits(rig) < 8  # `hits` checks every byte
        fresh = version("fresh")
        assert await rig.put(fresh) or await rig.put(fresh)
        await rig.stop()
    assert noticed > 50


async def test_a_directory_emptied_while_running_fills_again(rig):
    await fill(rig)
    for path in rig.path.iterdir():
        path.unlink()
    assert await hits(rig) == 0
    for file in FILES:
        await rig.put(file, 0, 256 * KIB)
    await rig.start()
    assert await hits(rig) == 8


@pytest.mark.parametrize(("code", "kind"), [(errno.ENOSPC, "full"), (errno.EROFS, "read_only")])
async def test_a_disk_that_refuses_writes_still_serves_and_later_recovers(rig, monkeypatch, code, kind):
    def refuse(*_):
        raise OSError(code, os.strerror(code))

    await fill(rig)
    monkeypatch.setattr(writer, "REST", 0)
    with monkeypatch.context() as patch, capture_logs() as lines:
        patch.setattr(os, "pwritev", refuse)
        assert [await rig.put(version(f"new/{n}")) for n in range(3)] == [None] * 3
        assert await hits(rig) == 8
    assert (rig.errors(kind=kind), len(lines), len(rig.segments())) == (3, 1, 2)
    assert await rig.put(version("new/0"))


async def test_a_disk_that_is_read_only_from_the_start_is_used_once_it_can_be(rig, monkeypatch):
    def refuse(*_):
        raise OSError(errno.EROFS, "Read-only file system")

    monkeypatch.setattr(writer, "REST", 0)
    with monkeypatch.context() as patch:
        patch.setattr(os, "mkdir", refuse)
        await rig.start()
        assert await hits(rig) == 0
        assert rig.errors(kind="read_only") == 1
    assert await rig.put(FILES[0])
    assert await hits(rig) == 1


@pytest.mark.parametrize("cancel", [False, True], ids=["timed out", "cancelled"])
async def test_a_read_that_hangs_is_given_up_and_never_touches_the_buffer(rig, monkeypatch, cancel):
    await rig.start()
    stored = await rig.put(FILES[0], 0, MIB)
    entered, release, finished, preadv = threading.Event(), threading.Event(), threading.Event(), os.preadv

    def hang(*arguments):
        entered.set()
        release.wait()
        count = preadv(*arguments)
        finished.set()
        return count

    monkeypatch.setattr(os, "preadv", hang)
    monkeypatch.setattr(tier, "PATIENCE", 60 if cancel else 0.05)
    buffer = bytearray(MIB)
    reading = asyncio.create_task(rig.tier.read(FILES[0], stored, pieces(buffer)))
    await asyncio.to_thread(entered.wait)
    if cancel:
        reading.cancel()
    await asyncio.wait([reading])
    release.set()
    await asyncio.to_thread(finished.wait)
    assert reading.cancelled() if cancel else reading.result() is False
    assert rig.errors(kind="slow") == (not cancel)
    assert buffer == bytes(MIB)
