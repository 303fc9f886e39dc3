"""The disk tier of a real sidecar, across restarts, kills and damage."""

import http.client
import os
import random
import resource
import subprocess
import sys
import threading

import pytest

from tests.cache.disk.rig import directory_bytes
from tests.faults.objects import BUCKET, KIB, MIB, make_table, read, scan
from tests.support.environment import environment
from tests.support.waiting import PATIENCE, wait_until


@pytest.fixture
def folder(tmp_path):
    return tmp_path / "cache"


@pytest.fixture
def start(serve, origin, folder):
    """With no hedges, since these tests count the origin's bytes."""

    def start(*flags, ram="16MiB", disk="256MiB"):
        return serve(origin.url, "--ram", ram, "--disk-dir", folder, "--disk", disk, "--no-hedge", *flags)

    return start


def written(sidecar):
    wait_until(lambda: sidecar.metric("disk_queued_bytes") == 0)
    return sidecar.metric("disk_written_bytes_total")


def store(sidecar, table):
    """Read a table no faster than the disk takes it, however busy the machine."""
    for key, body in table.items():
        scan(sidecar, {key: body})
        written(sidecar)


@pytest.mark.parametrize("ending", ["stop", "kill"])
def test_a_table_four_times_the_ram_needs_no_origin_bytes_after_a_restart(start, origin, ending):
    table = make_table(origin, "table", 16, 4 * MIB)
    sidecar = start()
    store(sidecar, table)
    getattr(sidecar.process, ending)()
    origin.clear()
    sidecar = start()
    scan(sidecar, table)
    assert origin.bytes_sent == 0
    assert {seen.key for seen in origin.heads()} >= set(table), (
        "each version is confirmed before it is served"
    )
    assert sidecar.metric("disk_errors_total") == 0


def test_prefetch_lifts_extents_from_disk_ahead_of_a_reader(start, origin):
    table = make_table(origin, "table", 1, 48 * MIB)
    sidecar = start(ram="256MiB")
    scan(sidecar, table)
    assert written(sidecar) == 48 * MIB
    sidecar.process.kill()
    origin.clear()
    sidecar = start(ram="256MiB")
    scan(sidecar, table)
    assert origin.bytes_sent == 0
    assert sidecar.metric("cache_hits_total", tier="ram") > 24


def test_what_was_prefetched_and_never_read_is_never_written(start, origin, folder):
    [(key, body)] = make_table(origin, "table", 1, 48 * MIB).items()
    sidecar = start(ram="256MiB")
    scan(sidecar, {key: body[: 8 * MIB]})
    wait_until(lambda: origin.bytes_sent > 10 * MIB)
    sidecar.process.stop()
    assert 8 * MIB <= sum(path.stat().st_size for path in folder.glob("*.segment")) <= 9 * MIB


def test_kills_during_writes_lose_only_what_was_queued(start, origin, folder):
    chance, earlier = random.Random(4), {}
    sidecar = start("--no-prefetch")
    for round in range(5):
        table = make_table(origin, f"round-{round}", 24, chance.randrange(100 * KIB, MIB))

        def read_until_killed(sidecar, part):
            try:
                scan(sidecar, part)
            except (OSError, http.client.HTTPException):
                return

        parts = [dict(list(table.items())[n::4]) for n in range(4)]
        readers = [threading.Thread(target=read_until_killed, args=(sidecar, part)) for part in parts]
        total, before = sum(map(len, table.values())), written(sidecar)
        moment = directory_bytes(folder) + chance.randrange(total // 8, total // 2)
        for reader in readers:
            reader.start()
        while directory_bytes(folder) < moment and any(reader.is_alive() for reader in readers):
            pass  # no sleep: the kill should land while that write is under way
        confirmed = sidecar.metric("disk_written_bytes_total") - before if round % 2 else 0
        sidecar.process.kill()
        for reader in readers:
            reader.join()

        sidecar = start("--no-prefetch")
        origin.clear()
        scan(sidecar, earlier)
        assert origin.bytes_sent == 0
        store(sidecar, table)
        assert origin.bytes_sent <= total - confirmed
        assert sidecar.metric("disk_errors_total") == 0
        earlier |= table


def test_an_object_overwritten_while_the_sidecar_was_down_is_read_anew(start, origin):
    sidecar = start()
    store(sidecar, make_table(origin, "table", 1, 2 * MIB))
    sidecar.process.kill()
    changed = bytes(2 * MIB)
    origin.put(BUCKET, "table/0000", changed)
    scan(start(), {"table/0000": changed})


def flip_bits(folder):
    for path in folder.glob("*.segment"):
        data = bytearray(path.read_bytes())
        data[len(data) // 2] ^= 4
        path.write_bytes(data)


DAMAGE = {
    "checksum": flip_bits,
    "truncated": lambda folder: [os.truncate(path, 1000) for path in folder.glob("*.segment")],
    "missing": lambda folder: [path.unlink() for path in folder.glob("*.segment")],
    "index": lambda folder: [path.write_bytes(b"ruin" * 9999) for path in folder.glob("outrider-index*")],
}


@pytest.mark.parametrize("kind", DAMAGE)
def test_damage_is_a_miss_a_metric_and_one_log_line(start, origin, folder, kind):
    table = make_table(origin, "table", 8, 2 * MIB)
    sidecar = start("--no-prefetch")
    store(sidecar, table)
    sidecar.process.kill()
    DAMAGE[kind](folder)
    origin.clear()
    sidecar = start("--no-prefetch")
    store(sidecar, table)
    assert origin.bytes_sent >= 4 * MIB
    assert sidecar.metric("disk_errors_total", kind=kind) == sidecar.metric("disk_errors_total") > 0
    assert sidecar.process.log.count("disk fault") == 1

    sidecar.process.kill()
    origin.clear()
    scan(start("--no-prefetch"), table)
    assert origin.bytes_sent == 0, "what was fetched again was stored again"


@pytest.mark.skipif(sys.platform != "linux", reason="prlimit is Linux's")
def test_a_full_disk_costs_only_misses_and_is_used_again_once_there_is_room(start, origin):
    table = make_table(origin, "table", 24, MIB)
    sidecar = start("--no-prefetch")
    # The kernel now refuses to grow any of this process's files past 512 KiB.
    limits = resource.prlimit(sidecar.process.pid, resource.RLIMIT_FSIZE)
    resource.prlimit(sidecar.process.pid, resource.RLIMIT_FSIZE, (512 * KIB, limits[1]))
    scan(sidecar, table)
    assert written(sidecar) == 0
    assert sidecar.metric("disk_errors_total", kind="full") > 0
    assert sidecar.process.log.count("disk fault") == 1
    resource.prlimit(sidecar.process.pid, resource.RLIMIT_FSIZE, limits)
    wait_until(lambda: scan(sidecar, table) and written(sidecar))


def test_a_second_sidecar_on_the_directory_is_refused(start, origin, folder):
    start()
    with pytest.raises(AssertionError, match="in use by another Outrider") as refusal:
        start()
    assert "Traceback" not in str(refusal.value)


def test_the_directory_shrinks_with_its_setting(start, origin, folder):
    table = make_table(origin, "table", 12, 4 * MIB)
    sidecar = start()
    store(sidecar, table)
    sidecar.process.stop()
    assert directory_bytes(folder) > 48 * MIB
    sidecar = start(disk="16MiB")
    wait_until(lambda: directory_bytes(folder) <= 16 * MIB)
    for _ in range(2):
        scan(sidecar, table)
        written(sidecar)
        assert directory_bytes(folder) <= 16 * MIB


@pytest.mark.parametrize("source", ["disk", "origin"])
def test_the_warm_set_is_in_ram_before_anyone_asks(start, origin, folder, source):
    hot, cold = make_table(origin, "hot", 3, MIB), make_table(origin, "cold", 24, MIB)
    sidecar = start("--no-prefetch")
    for table in hot, hot, cold:
        store(sidecar, table)
    sidecar.process.stop()
    if source == "origin":
        DAMAGE["missing"](folder)
    origin.clear()
    sidecar = start("--no-prefetch")
    wait_until(lambda: sidecar.metric("warm_set_loaded_bytes_total") == 4 * MIB)  # a quarter of --ram
    scan(sidecar, hot)
    assert sidecar.metric("cache_bytes_total", tier="ram") == 3 * MIB
    assert origin.bytes_sent == (0 if source == "disk" else 4 * MIB)


def test_evict_removes_a_prefix_from_both_tiers(start, origin):
    gone, kept = make_table(origin, "gone", 2, MIB), make_table(origin, "gone-not", 2, MIB)
    sidecar = start("--no-prefetch")
    store(sidecar, gone | kept)

    def evict(prefix):
        command = [sys.executable, "-m", "outrider", "evict", prefix, "--admin", sidecar.admin_url]
        return subprocess.run(command, env=environment(), capture_output=True, text=True, timeout=PATIENCE)

    assert evict(f"s3://{BUCKET}/gone/").stdout == "Evicted 4 MiB.\n"
    origin.clear()
    scan(sidecar, gone | kept)
    assert {seen.key for seen in origin.gets()} == set(gone)
    refused = evict("gone/")
    assert refused.returncode != 0 and "s3://bucket/" in refused.stderr


@pytest.mark.parametrize("tier", ["ram", "disk"])
@pytest.mark.parametrize("prefetch", ["--prefetch", "--no-prefetch"])
def test_a_table_being_read_keeps_its_hits_through_a_scan_of_ten_times_the_cache(
    serve, start, origin, tier, prefetch
):
    if tier == "ram":
        sidecar = serve(origin.url, "--ram", "16MiB", "--no-hedge", prefetch)
    else:
        sidecar = start(prefetch, ram="4MiB", disk="16MiB")
    hot = make_table(origin, "hot", 32, 256 * KIB)
    for _ in range(2):
        (scan if tier == "ram" else store)(sidecar, hot)
    body = random.Random(5).randbytes(16 * MIB)
    origin.clear()
    for n in range(10):  # a plain LRU would lose the whole table between two of its passes
        origin.put(BUCKET, f"scan/{n}", body)
        scan(sidecar, {f"scan/{n}": body})
        for key in hot:
            read(sidecar, key, hot[key])
    assert sum(seen.key in hot for seen in origin.gets()) <= 0.1 * 10 * len(hot)
