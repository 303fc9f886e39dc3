"""Clients that stall, or are too many, or bring files that are too much."""

import contextlib
import http.client
import io

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from tests.faults.objects import BUCKET, MIB, make_table, read, scan
from tests.support.endpoint import Reply, path_of
from tests.support.waiting import wait_until

BYPASS = "[[rules]]\nkey = 'large/*'\nbypass = true"


def stall(stack, sidecar, key):
    """Ask for an object, and read no more than the head of the answer."""
    connection = stack.enter_context(contextlib.closing(sidecar.begin("GET", path_of(BUCKET, key))))
    return stack.enter_context(connection.getresponse())


def test_stalled_clients_cannot_starve_the_rest(serve, origin):
    body = make_table(origin, "large", 1, 32 * MIB)["large/0000"]
    for n in range(40):
        origin.objects[BUCKET, f"large/{n}"] = origin.objects[BUCKET, "large/0000"]
    sidecar = serve(origin.url, "--ram", "8MiB", "--client-timeout", "1h")
    with contextlib.ExitStack() as stack:
        stalled = [stall(stack, sidecar, f"large/{n}") for n in range(40)]
        scan(sidecar, make_table(origin, "live", 4, 8 * MIB), step=8 * MIB)
        assert sidecar.metric("connections") >= 40
        assert sidecar.metric("memory_bytes") <= 8 * MIB
        resumed = stalled[0].read() == body
        assert resumed, "a client that was only slow gets the rest"


@pytest.mark.parametrize("config", [None, BYPASS], ids=["cached", "forwarded"])
def test_a_client_that_stops_reading_is_cut_off(serve, origin, config):
    make_table(origin, "large", 1, 48 * MIB)
    sidecar = serve(origin.url, "--ram", "16MiB", "--client-timeout", "300ms", config=config)
    with contextlib.ExitStack() as stack:
        response = stall(stack, sidecar, "large/0000")
        wait_until(lambda: sidecar.metric("connections") == 0 and origin.active == 0)
        with pytest.raises((http.client.IncompleteRead, ConnectionError)):
            response.read()


@pytest.mark.parametrize(
    "sent", [b"", b"GET /lake/key HTTP/1.1\r\nHost: 127.0"], ids=["nothing", "half a head"]
)
def test_a_client_that_stops_sending_is_cut_off(serve, origin, sent):
    sidecar = serve(origin.url, "--ram", "16MiB", "--client-timeout", "300ms", "--no-prefetch")
    with contextlib.closing(sidecar.connect()) as connection:
        connection.connect()
        connection.sock.sendall(sent)
        with contextlib.suppress(ConnectionResetError):
            while connection.sock.recv(4096):  # raises TimeoutError if the sidecar waits for ever
                pass
    assert sidecar.metric("connections") == 0


def test_an_upload_that_stalls_is_refused_and_stores_nothing(serve, origin):
    sidecar = serve(origin.url, "--ram", "16MiB", "--client-timeout", "300ms", "--no-prefetch")
    with contextlib.closing(sidecar.begin("PUT", path_of(BUCKET, "key"), body=b"two halves")) as connection:
        connection.send(b"two h")
        assert Reply.read(connection.getresponse()).code == "RequestTimeout"
    wait_until(lambda: origin.active == 0)
    assert origin.objects == {}


def test_past_the_connection_limit_the_answer_is_slow_down(serve, origin):
    [(key, body)] = make_table(origin, "table", 1, 1000).items()
    sidecar = serve(origin.url, "--ram", "16MiB", "--max-connections", "4", "--no-prefetch")
    gate = origin.hold()
    with contextlib.ExitStack() as stack:
        admitted = [
            stack.enter_context(contextlib.closing(sidecar.begin("GET", path_of(BUCKET, key))))
            for _ in range(4)
        ]
        gate.wait()
        wait_until(lambda: sidecar.metric("connections") == 4)
        for _ in range(20):  # answered while the four are still parked
            reply = sidecar.get(BUCKET, key)
            assert (reply.status, reply.code) == (503, "SlowDown")
        gate.open()
        assert [Reply.read(connection.getresponse()).body for connection in admitted] == [body] * 4
    wait_until(lambda: sidecar.metric("connections") == 0)
    read(sidecar, key, body)


def test_a_footer_past_the_limit_is_skipped_and_the_file_is_still_served(serve, origin):
    buffer = io.BytesIO()
    pq.write_table(pa.table({f"column_{n}": range(100) for n in range(300)}), buffer, row_group_size=10)
    body, footer = buffer.getvalue(), pq.read_metadata(buffer).serialized_size + 8
    assert footer > 128 * 1024
    origin.put(BUCKET, "table/wide.parquet", body)
    sidecar = serve(origin.url, "--ram", "16MiB", "--max-footer", "128KiB")
    for start, end in (len(body) - 8, None), (len(body) - footer, None), (4, 200), (20_000, 20_200):
        read(sidecar, "table/wide.parquet", body, start, end)
    wait_until(lambda: sidecar.metric("prefetch_files_skipped_total") == 1)
