"""Sidecars that many tests share; a fresh bucket for each test keeps them apart.

Their metadata never expires, so that a missed invalidation shows as a stale read and is not hidden by
the clock.
"""

import contextlib

import pytest

from tests.support.relay import Relay
from tests.support.sidecar import RunningSidecar

pytest.register_assert_rewrite("tests.e2e.compare")

FLAGS = ("--ram", "256MiB", "--metadata-ttl", "1h", "--domains", "s3.localhost")


@contextlib.contextmanager
def _running(folder, upstream, *flags):
    with RunningSidecar(folder, upstream, *FLAGS, *flags) as sidecar:
        yield sidecar
    assert "Traceback" not in sidecar.process.log, sidecar.process.log


@pytest.fixture(scope="package")
def sidecar(minio, tmp_path_factory):
    """A sidecar straight in front of MinIO."""
    with _running(tmp_path_factory.mktemp("sidecar"), minio.url) as running:
        yield running


@pytest.fixture(scope="package")
def _relayed(minio, tmp_path_factory):
    # A hedge or a retry would go around a gate and repeat a request that a test is counting.
    flags = ("--no-hedge", "--origin-timeout", "2m")
    with (
        Relay(minio.url) as relay,
        _running(tmp_path_factory.mktemp("sidecar"), relay.url, *flags) as running,
    ):
        yield relay, running


@pytest.fixture
def wire(_relayed):
    """The Relay between `watched` and MinIO, with an empty log and no faults."""
    relay, _ = _relayed
    relay.clear()
    yield relay
    relay.heal()
    relay.latency = 0


@pytest.fixture
def watched(_relayed, wire):
    """A sidecar whose requests to MinIO pass through `wire`."""
    return _relayed[1]
