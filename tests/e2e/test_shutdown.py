"""SIGTERM lets open requests finish, takes no new ones, and ends the process cleanly."""

import contextlib
import http.client
import socket
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.e2e.compare import MiB, noise
from tests.support.endpoint import Reply, path_of
from tests.support.waiting import PATIENCE, wait_until


def refuses_connections(sidecar) -> bool:
    try:
        socket.create_connection((sidecar.host, sidecar.port)).close()
    except ConnectionError:
        return True
    return False


def test_an_open_read_and_an_open_upload_finish(serve, relay, minio, bucket):
    body = noise(6 * MiB)
    minio.put(bucket, "read", body)
    sidecar = serve(relay.url)
    gate = relay.hold(at="body", after=1000, method="GET")
    upload = sidecar.begin("PUT", path_of(bucket, "written"), body=body)
    with ThreadPoolExecutor() as pool, contextlib.closing(upload):
        read = pool.submit(sidecar.get, bucket, "read")
        upload.send(body[:MiB])
        gate.wait()
        wait_until(lambda: any(seen.method == "PUT" for seen in relay.log))

        sidecar.process.popen.terminate()
        wait_until(lambda: refuses_connections(sidecar))
        gate.open()
        upload.send(body[MiB:])

        assert Reply.read(upload.getresponse()).status == 200
        assert read.result().body == body
    assert sidecar.process.popen.wait(PATIENCE) == 0
    assert minio.get(bucket, "written").body == body


def test_an_idle_connection_does_not_hold_up_the_exit(serve, minio, bucket):
    minio.put(bucket, "key", b"bytes")
    sidecar = serve(minio.url, "--drain-timeout", "1h", "--client-timeout", "1h")
    with contextlib.closing(sidecar.begin("GET", path_of(bucket, "key"))) as connection:
        assert connection.getresponse().read() == b"bytes"
        assert sidecar.process.stop() == 0


def test_a_read_that_outlasts_the_drain_is_broken_and_not_ended_short(serve, relay, minio, bucket):
    minio.put(bucket, "key", noise(6 * MiB))
    sidecar = serve(relay.url, "--drain-timeout", "100ms", "--origin-timeout", "1h")
    gate = relay.hold(at="body", after=1000, method="GET")
    with ThreadPoolExecutor() as pool:
        read = pool.submit(sidecar.get, bucket, "key")
        gate.wait()
        assert sidecar.process.stop() == 0
        with pytest.raises((http.client.IncompleteRead, ConnectionError)):
            read.result()
