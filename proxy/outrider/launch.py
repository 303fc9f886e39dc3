"""A sidecar for one notebook or one command.

It runs as a child process, so it never competes with an engine for the GIL. The two share a socket: the
child writes its ports there once it is ready, and ends when the socket closes, however the parent died.
"""

import contextlib
import json
import socket
import subprocess
import sys
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from outrider.admin_client import AdminClient
from outrider.config import ConfigError, Settings, format_size, load
from outrider.words import counted

# Finding credentials can take several network timeouts.
START_TIMEOUT = 120.0
# The engine shares this container's memory limit, and needs most of it.
RAM_SHARE = 0.125
# Beyond the drain: the disk tier's last writes, and the parser's exit.
_CLOSE_SECONDS = 10.0


@dataclass(frozen=True, slots=True)
class RunningSidecar:
    """Where a sidecar listens, and the options that point each engine at it."""

    endpoint: str
    admin: AdminClient
    region: str
    access_key: str
    secret_key: str = field(repr=False)

    def status(self) -> dict[str, Any]:
        return dict(self.admin.call("GET", "/v1/status"))

    def summary(self) -> str:
        report = self.status()
        requests, origin, saved = report["requests"], report["origin"], report["saved"]
        reads = requests["hit"] + requests["miss"]
        if not reads:
            return f"no object was read through {self.endpoint}"
        return (
            f"{requests['hit']:,} of {counted(reads, 'read')} did not wait for the origin; "
            f"served {format_size(sum(report['sent_bytes'].values()))}, "
            f"fetched {format_size(origin['bytes'])} in {counted(origin['requests'], 'request')} "
            f"(saved {format_size(saved['bytes'])} and {counted(saved['requests'], 'request')})"
        )

    @property
    def boto3(self) -> dict[str, str]:
        """`boto3.client("s3", **s.boto3)`"""
        return {
            "endpoint_url": self.endpoint,
            "region_name": self.region,
            "aws_access_key_id": self.access_key,
            "aws_secret_access_key": self.secret_key,
        }

    @property
    def duckdb(self) -> str:
        """`connection.execute(s.duckdb)`"""
        scheme, _, host = self.endpoint.partition("://")
        options = {
            "endpoint": host,
            "region": self.region,
            "key_id": self.access_key,
            "secret": self.secret_key,
        }
        quoted = ", ".join(
            "{} '{}'".format(name, value.replace("'", "''")) for name, value in options.items()
        )
        tls = str(scheme == "https").lower()
        return f"CREATE OR REPLACE SECRET outrider (type s3, url_style 'path', use_ssl {tls}, {quoted})"

    @property
    def polars(self) -> dict[str, str]:
        """`polars.scan_parquet(url, storage_options=s.polars)`; also for deltalake."""
        return {
            "aws_endpoint_url": self.endpoint,
            "aws_region": self.region,
            "aws_access_key_id": self.access_key,
            "aws_secret_access_key": self.secret_key,
            "aws_allow_http": "true",
        }

    @property
    def datafusion(self) -> dict[str, Any]:
        """`datafusion.object_store.AmazonS3(bucket, **s.datafusion)`"""
        return {
            "endpoint": self.endpoint,
            "region": self.region,
            "access_key_id": self.access_key,
            "secret_access_key": self.secret_key,
            "allow_http": True,
        }

    @property
    def pyarrow(self) -> dict[str, str]:
        """`pyarrow.fs.S3FileSystem(**s.pyarrow)`"""
        return {
            "endpoint_override": self.endpoint,
            "region": self.region,
            "access_key": self.access_key,
            "secret_key": self.secret_key,
        }

    @property
    def pandas(self) -> dict[str, str]:
        """`pandas.read_parquet(url, storage_options=s.pandas)`; also `s3fs.S3FileSystem(**s.pandas)`."""
        return {"endpoint_url": self.endpoint, "key": self.access_key, "secret": self.secret_key}


@contextlib.contextmanager
def sidecar(*, config: str | Path | None = None, **settings: object) -> Iterator[RunningSidecar]:
    """Run a sidecar for the length of a `with` block: `with outrider.sidecar(ram="2GiB") as s: ...`

    Settings are spelled as in the TOML file, and override `config` and OUTRIDER_* variables. The ports are
    free ones unless `listen` or `admin_listen` is given here. Raises ConfigError if it cannot start.
    """
    file = Path(config).expanduser() if config else None
    given: dict[str, object] = {"listen": "127.0.0.1:0", "admin_listen": "127.0.0.1:0"}
    flags = given | {name: value for name, value in settings.items() if value is not None}
    checked = load(flags, file=file, ram_share=RAM_SHARE)
    flags |= {"ram": f"{checked.ram}B", "parser_memory": f"{checked.parser_memory}B"}
    if checked.log_level == Settings().log_level:
        flags.setdefault("log_level", "warning")
    with _child(flags, file, checked.drain_timeout + _CLOSE_SECONDS) as urls:
        # Without client keys any key will do, and giving one stops an engine from searching for its own.
        keys = next(iter(checked.client_keys.items()), ("outrider", "outrider"))
        admin = AdminClient(urls["admin"], checked.admin_token)
        yield RunningSidecar(urls["endpoint"], admin, checked.region or "us-east-1", *keys)


@contextlib.contextmanager
def _child(flags: Mapping[str, object], file: Path | None, patience: float) -> Iterator[dict[str, str]]:
    ours, theirs = socket.socketpair()
    with ours:
        with theirs:
            # -P: a job's folder may hold modules that would shadow ours.
            command = [sys.executable, "-P", "-m", "outrider", "serve", f"--parent-fd={theirs.fileno()}"]
            # Its own session, so that Ctrl-C in a terminal or a notebook interrupts the query alone.
            process = subprocess.Popen(
                [*command, *([f"--config={file}"] if file else [])],
                stdin=subprocess.DEVNULL,
                stdout=subprocess.DEVNULL,
                pass_fds=[theirs.fileno()],
                start_new_session=True,
            )
        try:
            yield _greet(ours, flags, process)
        finally:
            # Not a close: a worker forked meanwhile holds a copy of the socket.
            with contextlib.suppress(OSError):
                ours.shutdown(socket.SHUT_WR)
            try:
                process.wait(patience)
            except subprocess.TimeoutExpired:
                process.kill()
                process.wait()


def _greet(
    link: socket.socket, flags: Mapping[str, object], process: subprocess.Popen[bytes]
) -> dict[str, str]:
    """The settings go over the socket too, since a command line would show their secrets to `ps`."""
    link.settimeout(START_TIMEOUT)
    try:
        link.sendall(json.dumps(flags, default=_plain).encode() + b"\n")
        with link.makefile("rb") as stream:
            line = stream.readline()
    except TimeoutError:
        process.kill()
        raise ConfigError(
            f"the sidecar did not start within {START_TIMEOUT:g}s; try `outrider doctor`"
        ) from None
    except ConnectionError:
        line = b""
    if not line:
        raise ConfigError(f"the sidecar exited with status {process.wait()} while starting; see its log")
    reply: dict[str, str] = json.loads(line)
    if "error" in reply:
        raise ConfigError(reply["error"])
    return reply


def _plain(value: object) -> object:
    return dict(value) if isinstance(value, Mapping) else str(value)
