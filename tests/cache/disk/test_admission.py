from outrider.cache.disk.admission import RecentReads

MIB = 2**20


def test_a_disk_of_reads_is_remembered_and_three_are_not():
    recent = RecentReads(1024 * MIB)
    assert not any(recent.note(b"first %d" % n, MIB) for n in range(1024))
    assert all(recent.note(b"first %d" % n, MIB) for n in range(1024))
    for n in range(2049):
        recent.note(b"later %d" % n, MIB)
    assert not any(recent.note(b"first %d" % n, MIB) for n in range(1024))


def test_a_long_scan_of_small_extents_is_rarely_taken_for_a_second_read():
    recent = RecentReads(64 * MIB)
    assert sum(recent.note(b"%d" % n, 100) for n in range(50_000)) < 500
