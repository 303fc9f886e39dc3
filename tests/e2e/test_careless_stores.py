"""A store that ignores Range or If-Match, sends no ETag, or changes under a read, yields no wrong byte."""

import contextlib
import http.client
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.e2e.compare import MiB, noise
from tests.support.origin import FakeOrigin
from tests.support.sidecar import RunningSidecar

SIZE = 7 * MiB
OLD, NEW = noise(SIZE, "old"), noise(SIZE, "new")
HABITS = {
    "careful": {},
    "ignores-range": {"ignore_range": True},
    "ignores-if-match": {"ignore_if_match": True},
    "no-etag": {"send_etag": False},
    "all-three": {"ignore_range": True, "ignore_if_match": True, "send_etag": False},
}


@pytest.fixture(scope="module", params=HABITS.values(), ids=HABITS)
def pair(request, tmp_path_factory):
    folder = tmp_path_factory.mktemp("sidecar")
    with (
        FakeOrigin(**request.param) as origin,
        RunningSidecar(folder, origin.url, "--metadata-ttl", "1h", "--no-hedge") as sidecar,
    ):
        yield origin, sidecar


def source_of(reply) -> str:
    """Which body the reply's bytes come from, judged by the place that the reply itself claims for them."""
    start, end = 0, SIZE
    if reply.ok().status == 206:
        first, last = reply.headers["Content-Range"].split()[1].split("/")[0].split("-")
        start, end = int(first), int(last) + 1
    return {OLD[start:end]: "old", NEW[start:end]: "new"}.get(reply.body, "neither")


def test_ranges_hold_the_bytes_that_they_claim(pair):
    origin, sidecar = pair
    origin.put("bucket", "ranges", OLD)
    for asked in ("3000000-3000009", "-100", "0-9", "1000000-6000000", "3000000-3000009"):
        assert source_of(sidecar.get("bucket", "ranges", {"Range": f"bytes={asked}"})) == "old"
    assert source_of(sidecar.get("bucket", "ranges")) == "old"


@pytest.mark.parametrize("cached", ["0-999", "-1000"], ids=["head-cached", "tail-cached"])
def test_cached_bytes_are_never_joined_to_those_of_an_overwrite(pair, cached):
    origin, sidecar = pair
    origin.put("bucket", cached, OLD)
    sidecar.get("bucket", cached, {"Range": f"bytes={cached}"}).ok()
    origin.put("bucket", cached, NEW)
    with contextlib.suppress(http.client.IncompleteRead, ConnectionError):
        assert source_of(sidecar.get("bucket", cached)) in ("old", "new")
    assert source_of(sidecar.get("bucket", cached, {"Cache-Control": "no-cache"})) == "new"


def test_an_overwrite_in_the_middle_of_a_read_gives_one_version_or_a_broken_connection(pair):
    origin, sidecar = pair
    origin.put("bucket", "racing", OLD)
    first = origin.hold(at="answer", key="racing", times=1)
    with ThreadPoolExecutor() as pool:
        read = pool.submit(sidecar.get, "bucket", "racing")
        first.wait()
        origin.put("bucket", "racing", NEW)
        first.open()
        try:
            assert source_of(read.result()) in ("old", "new")
        except http.client.IncompleteRead as broken:
            assert OLD.startswith(broken.partial)
    assert source_of(sidecar.get("bucket", "racing", {"Cache-Control": "no-cache"})) == "new"


def test_a_body_that_breaks_off_is_not_resumed_from_an_overwrite(pair):
    origin, sidecar = pair
    origin.put("bucket", "resumed", OLD)
    gate = origin.hold(at="body", after=5000, key="resumed", times=1)
    origin.cut(after=5000, key="resumed")
    with ThreadPoolExecutor() as pool:
        read = pool.submit(sidecar.get, "bucket", "resumed", {"Range": "bytes=0-99999"})
        gate.wait()
        origin.put("bucket", "resumed", NEW)
        gate.open()
        try:
            assert source_of(read.result()) in ("old", "new")
        except http.client.IncompleteRead as broken:
            assert OLD.startswith(broken.partial)
